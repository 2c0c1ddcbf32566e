//! A stress worker's private copy of the data: finding what a run has changed in it, and putting that back.

use super::data::{copy_entry, finish_folder};
use crate::abi::faults::Digest;
use anyhow::{Context, Result};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A file's inode and time of birth. The inode is not enough, because some file systems give a new file the inode of a
/// file that has just been deleted.
pub type Identity = (u64, Option<SystemTime>);

pub fn identity(status: &Metadata) -> Identity {
    (status.ino(), status.created().ok())
}

pub fn digest(contents: &[u8]) -> Digest {
    Digest { hash: xxhash_rust::xxh3::xxh3_64(contents), len: contents.len() as u64 }
}

pub fn digest_of(path: &Path) -> Digest {
    digest(&fs::read(path).unwrap_or_default())
}

/// Files and folders by their paths below the root. A folder comes before its contents.
pub type Listing = BTreeMap<PathBuf, Metadata>;

pub struct Workspace {
    pub root: PathBuf,
    /// The campaign's copy of the data, from which the private copy is made.
    pub from: PathBuf,
    pub device: u64,
    originals: Listing,
    /// The files as they were when they were put into the root.
    placed: Listing,
    paths: HashMap<Identity, PathBuf>,
}

/// Lists a tree. A folder that the command has closed to its owner is opened again first.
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

    /// The path that a file had before the run, if it existed then.
    pub fn origin(&self, status: &Metadata) -> Option<&PathBuf> {
        self.paths.get(&identity(status)).filter(|_| status.dev() == self.device)
    }

    pub fn placed(&self) -> &Listing {
        &self.placed
    }

    /// Whether this is still the file that was put at this path, unchanged.
    pub fn is_intact(&self, path: &Path, now: &Metadata) -> bool {
        let times = |status: &Metadata| [status.mtime(), status.mtime_nsec(), status.ctime(), status.ctime_nsec()];
        self.placed.get(path).is_some_and(|then| {
            identity(then) == identity(now)
                && then.is_dir() == now.is_dir()
                && (now.is_dir() || (then.len(), then.mode(), times(then)) == (now.len(), now.mode(), times(now)))
        })
    }

    /// Makes the private copy the same as the campaign's. This looks at every file, but copies only those that have
    /// changed.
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
                // A folder in tmpfs lists its files in the order in which they were added, and every run has to see the
                // same order. Renaming a file away and back moves it to the end.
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
