//! Keeps the scratch folder as the first run found it.

use crate::exec::sandbox;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

pub struct Scratch {
    pub folder: PathBuf,
    /// What was there before any run.
    original: HashSet<PathBuf>,
}

impl Scratch {
    pub fn new(folder: &Path) -> Self {
        let mut scratch = Self { folder: folder.into(), original: HashSet::new() };
        scratch.original = scratch.entries().map(DirEntry::into_path).collect();
        scratch
    }

    /// Lists what is in the scratch folder, but not what is in the user's own folders that are mounted there.
    pub fn entries(&self) -> impl Iterator<Item = DirEntry> + use<> {
        WalkDir::new(&self.folder).same_file_system(true).into_iter().flatten()
    }

    /// Removes what runs have left.
    pub fn clean(&self) {
        for entry in Vec::from_iter(self.entries().filter(|entry| !self.original.contains(entry.path()))) {
            match entry.file_type().is_dir() {
                true => sandbox::remove(entry.path()),
                // The file has gone already if its folder was new too.
                false => _ = std::fs::remove_file(entry.path()),
            }
        }
    }
}
