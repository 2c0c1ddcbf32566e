//! Works out what the files hold in a state of the disk, and writes that into the private copy.

use super::recording::{Change, Name, ROOT, Recording};
use super::states::{DiskState, SECTOR};
use crate::exec::stress::workspace::{self, Workspace, digest_of};
use anyhow::Result;
use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// The files of the data as they are in one state of the disk.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub recording: &'a Recording,
    pub state: &'a DiskState,
}

impl Snapshot<'_> {
    fn names(&self) -> BTreeMap<&Name, usize> {
        let mut names = BTreeMap::from_iter(self.recording.before.iter().map(|(name, node)| (name, *node)));
        for (_, operation) in self.recording.operations[..self.state.moment]
            .iter()
            .enumerate()
            .filter(|(index, operation)| operation.change.file().is_none() && self.state.has(*index))
        {
            match &operation.change {
                Change::Create(name, node) => _ = names.insert(name, *node),
                Change::Remove(name, _) => _ = names.remove(name),
                Change::Rename { from, to, node, replaced, swaps } => {
                    names.remove(from);
                    names.extend(replaced.filter(|_| *swaps).map(|other| (from, other)));
                    names.insert(to, *node);
                }
                _ => {}
            }
        }
        names
    }

    /// Each node that can be reached, by its path.
    pub fn paths(&self) -> BTreeMap<PathBuf, usize> {
        let (names, mut paths, mut folders) = (self.names(), BTreeMap::new(), vec![(PathBuf::new(), ROOT)]);
        while let Some((path, folder)) = folders.pop() {
            let first: Name = (folder, Default::default());
            for ((_, name), &node) in names.range::<&Name, _>(&first..).take_while(|((other, _), _)| *other == folder) {
                // Renames that are lost one by one could put a folder inside itself.
                if self.recording.nodes[node].status.is_dir() && path.iter().count() < 256 {
                    folders.push((path.join(name), node));
                }
                paths.insert(path.join(name), node);
            }
        }
        paths
    }

    pub fn contents(&self, node: usize) -> Vec<u8> {
        let original = self.recording.nodes[node]
            .origin
            .as_ref()
            .and_then(|path| fs::read(self.recording.originals.join(path)).ok());
        let mut contents = original.unwrap_or_default();
        for &index in self.recording.nodes[node]
            .changes
            .iter()
            .filter(|&&index| self.state.has(index) || self.state.torn == Some(index))
        {
            match &self.recording.operations[index].change {
                Change::Resize { len, .. } => contents.resize(*len as usize, 0),
                Change::Write { offset, bytes, .. } => {
                    let (start, middle) = (*offset as usize, offset + bytes.len() as u64 / 2);
                    let first_sectors = (middle / SECTOR).max(offset / SECTOR + 1) * SECTOR - offset;
                    let len = if self.state.has(index) { bytes.len() } else { first_sectors as usize };
                    contents.resize(contents.len().max(start + bytes.len()), 0);
                    contents[start..start + len].copy_from_slice(&bytes[..len]);
                }
                _ => {}
            }
        }
        contents
    }

    /// Changes a private copy that has just been restored into this snapshot.
    pub fn write_to(&self, workspace: &Workspace) -> Result<()> {
        let (before, after) = (Snapshot { state: &DiskState::default(), ..*self }.paths(), self.paths());
        let stays = |path: &PathBuf, node: usize| {
            after.get(path) == Some(&node)
                && !self.recording.nodes[node].changes.iter().any(|&index| index < self.state.moment)
        };
        before
            .iter()
            .filter(|(path, node)| !stays(path, **node))
            .for_each(|(path, _)| workspace::remove(&workspace.root.join(path)));
        for (path, &node) in &after {
            let (path, about) = (workspace.root.join(path), &self.recording.nodes[node]);
            match &about.leads_to {
                _ if path.symlink_metadata().is_ok() => {}
                Some(target) => std::os::unix::fs::symlink(target, path)?,
                None if about.status.is_dir() => fs::create_dir(path)?,
                None => crate::exec::stress::data::create(&path, about.status.mode() | 0o600)?
                    .write_all(&self.contents(node))?,
            }
        }
        Ok(())
    }
}

/// Compares the private copy, as the run has left it, with what the whole recording gives. Returns the first file that
/// differs.
pub fn first_unrecorded(recording: &Recording, workspace: &mut Workspace) -> Result<Option<PathBuf>> {
    let look = |workspace: &Workspace| {
        let contents = |path: &PathBuf, status: fs::Metadata| {
            let is_changed = status.is_file() && !workspace.is_intact(path, &status);
            let digest = is_changed.then(|| digest_of(&workspace.root.join(path)));
            digest.filter(|digest| {
                !workspace.from.join(path).is_file() || *digest != digest_of(&workspace.from.join(path))
            })
        };
        let all = workspace::list(&workspace.root)
            .into_iter()
            .filter(|(_, status)| status.is_file() || status.is_dir() || status.is_symlink());
        BTreeMap::from_iter(all.map(|(path, status)| (path.clone(), contents(&path, status))))
    };
    let real = look(workspace);
    workspace.restore()?;
    Snapshot { recording, state: &DiskState::at(recording.operations.len()) }.write_to(workspace)?;
    let built = look(workspace);
    Ok(real.keys().chain(built.keys()).find(|path| real.get(*path) != built.get(*path)).cloned())
}
