//! Lists the inputs under the paths that a user names, without the bookkeeping files that other fuzzers keep beside
//! them.

use crate::abi::MAX_INPUT;
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

/// At most this many skipped files or bad lines are named in notes. The rest are only counted.
const MAX_NAMED: usize = 10;

/// Which files to take from an AFL++ output folder: its queue, or its crashes and hangs.
#[derive(Clone, Copy)]
pub enum Want {
    Corpus,
    Failures,
}

pub struct Input {
    pub path: PathBuf,
    pub len: u64,
}

impl Input {
    pub fn read(&self) -> Result<Vec<u8>> {
        crate::sys::read_file(&self.path, MAX_INPUT as u64)
            .with_context(|| format!("cannot read {}", self.path.display()))
    }
}

/// Every file under these paths, shortest first.
pub fn list(roots: &[PathBuf], want: Want, notes: &mut Vec<String>) -> Result<Vec<Input>> {
    let (noun, mut files, mut skipped) =
        (if let Want::Corpus = want { "seed" } else { "input" }, Vec::new(), Vec::new());
    for root in roots {
        fs::metadata(root).with_context(|| format!("cannot read the {noun}s in {}", root.display()))?;
        let mut instances = Vec::new();
        for entry in WalkDir::new(root)
            .follow_links(true)
            .into_iter()
            .filter_entry(|entry| is_wanted(entry, want, &mut instances))
        {
            let (path, file) = match entry {
                Err(error) if error.loop_ancestor().is_some() => continue,
                Err(error) => {
                    (error.path().unwrap_or(root).into(), Err(error.into_io_error().unwrap_or(ErrorKind::Other.into())))
                }
                Ok(entry) if entry.file_type().is_dir() => continue,
                Ok(entry) if !entry.file_type().is_file() => {
                    skipped.push(format!("skipped the {noun} {}: it is not a regular file", entry.path().display()));
                    continue;
                }
                Ok(entry) => (entry.path().to_path_buf(), File::open(entry.path()).and_then(|file| file.metadata())),
            };
            match (file, want) {
                (Ok(file), _) => files.push(Input { path, len: file.len() }),
                // One unreadable file must not stop the triage of thousands of others.
                (Err(error), Want::Failures) => skipped.push(format!("skipped the {noun} {}: {error}", path.display())),
                (Err(error), Want::Corpus) => {
                    return Err(error).context(format!("cannot read the {noun} {}", path.display()));
                }
            }
        }
    }
    name_some(skipped, &format!("{noun}s"), notes);
    files.sort_by(|a, b| (a.len, &a.path).cmp(&(b.len, &b.path)));
    files.dedup_by(|a, b| a.path == b.path);
    Ok(files)
}

/// Whether to list a file or enter a folder. `instances` collects the folders of AFL++ instances as the walk finds
/// them.
fn is_wanted(entry: &DirEntry, want: Want, instances: &mut Vec<PathBuf>) -> bool {
    let (path, name) = (entry.path(), entry.file_name());
    let is_failures = |path: &Path| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name.starts_with(b"crashes") || name.starts_with(b"hangs")
    };
    if entry.file_type().is_dir()
        && (path.join("fuzzer_stats").is_file() || path.join("queue").is_dir() && path.join("crashes").is_dir())
    {
        instances.push(path.into());
    }
    let Some(folder) = path.parent().filter(|_| entry.depth() > 0) else { return true };
    match want {
        _ if name == ".state" || name == "HONGGFUZZ.REPORT.TXT" => false,
        _ if name == "README.txt" && is_failures(&folder.canonicalize().unwrap_or_default()) => false,
        _ if !instances.iter().any(|instance| instance == folder) => true,
        Want::Corpus => name == "queue",
        Want::Failures => is_failures(path),
    }
}

pub(super) fn name_some(mut skipped: Vec<String>, noun: &str, notes: &mut Vec<String>) {
    let rest = skipped.len().saturating_sub(MAX_NAMED);
    skipped.truncate(MAX_NAMED);
    notes.extend(skipped.into_iter().chain((rest > 0).then(|| format!("skipped {rest} more {noun}"))));
}
