//! Tells whether an installed build is complete and undamaged.

use super::Build;
use crate::store::write_whole;
use crate::sys::elf;
use anyhow::Result;
use std::fs;
use std::path::{Path, PathBuf};

/// The file that is written last. It has a line for each other file, with its hash and its path.
const COMPLETE: &str = "complete";

impl Build {
    fn line_for(&self, file: &Path) -> Option<String> {
        Some(format!(
            "{:016x} {}",
            xxhash_rust::xxh3::xxh3_64(&elf::map(&self.folder().join(file)).ok()?),
            file.to_str()?
        ))
    }

    /// Records the hash of each file. Plug-ins are left out, with their twins among the libraries, because they can change
    /// without the program and are compared with their originals instead.
    pub fn seal(&self, is_durable: bool) -> Result<()> {
        let files = self.files().into_iter().filter(|file| file.iter().all(|part| part != "plugins"));
        let has_one_line = |line: &String| !line.contains(['\n', '\r']);
        let is_fixed = |file: &PathBuf| {
            !file.starts_with("twin/lib")
                || self.folder().join("fast/lib").join(file.file_name().unwrap_or_default()).exists()
        };
        let lines = Vec::from_iter(files.filter(is_fixed).filter_map(|file| self.line_for(&file)).filter(has_one_line));
        write_whole(&self.folder().join(COMPLETE), lines.join("\n").as_bytes(), 0o666, is_durable)
    }

    pub fn is_whole(&self) -> bool {
        let checks = |line: &str| {
            line.split_once(' ').is_some_and(|(_, file)| self.line_for(file.as_ref()).is_some_and(|now| now == line))
        };
        fs::read_to_string(self.folder().join(COMPLETE)).is_ok_and(|list| list.lines().all(checks))
    }
}
