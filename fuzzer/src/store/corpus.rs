//! The corpus folder: plain files, named by their contents.

use crate::model::content_name;
use anyhow::{Context, Result};
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;

/// A corpus folder that is open for adding inputs.
///
/// Each file is written under a temporary name and then renamed, so killing Squall loses no input that was added. Only
/// [`Corpus::sync`] protects the inputs against a power loss.
pub struct Corpus {
    folder: PathBuf,
    partial: PathBuf,
    names: HashSet<OsString>,
    unsynced: Vec<PathBuf>,
}

impl Corpus {
    pub(super) fn open(folder: PathBuf, partial: PathBuf) -> Result<Self> {
        super::full_disk::retrying(|| Ok(fs::create_dir_all(&folder)?))
            .with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Self { names: super::names(&folder)?.into_iter().collect(), folder, partial, unsynced: Vec::new() })
    }

    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn add(&mut self, input: &[u8]) -> Result<()> {
        let name = content_name(input);
        let path = self.folder.join(&name);
        // A power loss can leave a file with the right name and the wrong length. Such a file is written again.
        if self.names.insert(name.into()) || !fs::metadata(&path).is_ok_and(|file| file.len() == input.len() as u64) {
            super::full_disk::retrying(|| {
                Ok(fs::write(&self.partial, input).and_then(|()| fs::rename(&self.partial, &path))?)
            })
            .with_context(|| format!("cannot write {}", path.display()))?;
            self.unsynced.push(path);
        }
        Ok(())
    }

    /// Syncs the added files to the disk one at a time, until `go_on` returns false. Any files that remain are left to
    /// the kernel's write-back, or to the next call.
    pub fn sync(&mut self, go_on: impl Fn() -> bool) -> Result<()> {
        if self.unsynced.is_empty() {
            return Ok(());
        }
        while let Some(path) = self.unsynced.pop_if(|_| go_on()) {
            // The file may be gone, because another thread or the user may be pruning the folder.
            if let Ok(file) = File::open(&path) {
                super::full_disk::retrying(|| Ok(file.sync_data()?))
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        File::open(&self.folder)
            .and_then(|folder| folder.sync_all())
            .with_context(|| format!("cannot write {}", self.folder.display()))
    }
}
