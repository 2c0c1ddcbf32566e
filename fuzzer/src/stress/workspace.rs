//! A rig's private copy of the data: what a run has changed in it, and putting that back.

use super::data::{copy_entry, finish_folder};
use crate::abi::faults::Digest;
use anyhow::{Context, Result};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Some file systems give a new file the inode of one that has just gone.
pub type Identity = (u64, Option<SystemTime>);

pub fn identity(status: &Metadata) -> Identity {
    (status.ino(), status.created().ok())
}

pub fn digest(contents: &[u8]) -> Digest {
    Digest { hash: xxhash_rust::xxh3::xxh3_64(contents), len: contents.len() as u64 }
}

/// By their paths below the root, parents first.
pub type Listing = BTreeMap<PathBuf, Metadata>;

pub struct Workspace {
    pub root: PathBuf,
    /// The campaign's copy.
    pub from: PathBuf,
    pub device: u64,
    originals: Listing,
    /// As they were put into the root.
    placed: Listing,
    paths: HashMap<Identity, PathBuf>,
}

/// The command may have locked its owner out of a folder.
pub fn list(root: &Path) -> Listing {
    let mut listing = Listing::from_iter(fs::metadata(root).map(|status| (PathBuf::new(), status)));
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        if listing.get(&folder).is_some_and(|status| status.mode() & 0o700 != 0o700) {
            let _ = fs::set_permissions(root.join(&folder), fs::Permissions::from_mode(0o700));
        }
        for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
            let (name, Ok(status)) = (folder.join(entry.file_name()), entry.metadata()) else { continue };
            folders.extend(status.is_dir().then(|| name.clone()));
            listing.insert(name, status);
        }
    }
    listing
}

pub fn remove(path: &Path) {
    if fs::remove_file(path).is_err() {
        crate::exec::sandbox::remove(path);
    }
}

impl Workspace {
    pub fn new(root: PathBuf, from: PathBuf) -> Result<Self> {
        let (device, originals) = (fs::metadata(&root)?.dev(), list(&from));
        anyhow::ensure!(
            !originals.is_empty(),
            "the campaign has lost its copy of the data. Name the command after `--`"
        );
        Ok(Self { root, from, device, originals, placed: Listing::new(), paths: HashMap::new() })
    }

    /// Where a file was before the run, if it was there.
    pub fn origin(&self, status: &Metadata) -> Option<&PathBuf> {
        self.paths.get(&identity(status)).filter(|_| status.dev() == self.device)
    }

    pub fn placed(&self) -> &Listing {
        &self.placed
    }

    /// Whether it is the file that was put at this path, as it was.
    pub fn is_intact(&self, path: &Path, now: &Metadata) -> bool {
        let times = |status: &Metadata| [status.mtime(), status.mtime_nsec(), status.ctime(), status.ctime_nsec()];
        self.placed.get(path).is_some_and(|then| {
            identity(then) == identity(now)
                && then.is_dir() == now.is_dir()
                && (now.is_dir() || (then.len(), then.mode(), times(then)) == (now.len(), now.mode(), times(now)))
        })
    }

    /// Costs a look at each file, and a copy of those that have changed.
    pub fn restore(&mut self) -> Result<()> {
        let mut now = list(&self.root);
        for (path, _) in now.extract_if(.., |path, status| path.parent().is_some() && !self.is_intact(path, status)) {
            remove(&self.root.join(path));
        }
        let kept = |path: &Path| path.ancestors().all(|path| now.contains_key(path));
        let refilled =
            BTreeSet::from_iter(self.originals.keys().filter(|path| !kept(path)).filter_map(|path| path.parent()));
        let aside = self.root.join(".squall-aside");
        for (path, original) in &self.originals {
            let to = self.root.join(path);
            if !kept(path) {
                copy_entry(&self.from.join(path), &to, original)
                    .with_context(|| format!("cannot copy {}", path.display()))?;
            } else if path.parent().is_some_and(|folder| refilled.contains(folder)) {
                // A folder in memory lists its files in the order in which they came, and that has to be the same each time.
                fs::rename(&to, &aside).and_then(|()| fs::rename(&aside, &to))?;
            } else if self.placed.contains_key(path) {
                continue;
            }
            let status = fs::symlink_metadata(&to)?;
            self.placed.insert(path.clone(), status.clone()).map(|old| self.paths.remove(&identity(&old)));
            self.paths.insert(identity(&status), path.clone());
        }
        for (path, original) in self.originals.iter().filter(|(_, status)| status.is_dir()) {
            let is_as_it_was = |status: Metadata| {
                (status.modified().ok(), status.mode()) == (original.modified().ok(), original.mode())
            };
            if !fs::metadata(self.root.join(path)).is_ok_and(is_as_it_was) {
                finish_folder(&self.root.join(path), original)?;
            }
        }
        Ok(())
    }
}
