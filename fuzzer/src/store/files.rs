//! Lists folders, and reads and writes whole files. A crash never leaves a file half written.

use super::full_disk;
use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The prefix of the name of a file that is still being written.
pub(super) const PARTIAL: &str = ".partial";

pub(super) fn is_partial(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PARTIAL.as_bytes())
}

/// The names in a folder, sorted. A missing folder has none.
pub fn names(folder: &Path) -> Result<Vec<OsString>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// Reads a file that need not exist. A missing file reads as empty, and any other failure is an error.
pub(super) fn read_or_empty(path: &Path) -> Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Removes a file that need not exist.
pub fn remove_if_present(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(crate::sys::without_bom(&text)).with_context(|| format!("{} is damaged", path.display()))
}

pub(super) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_durably(path, &[serde_json::to_vec(value)?, vec![b'\n']].concat(), 0o666)
}

/// Replaces a file, so that after a crash or a power loss it is either unchanged or complete.
pub fn write_durably(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    write_whole(path, contents, mode, true)
}

/// Replaces a file, so that after a crash it is either unchanged or complete. With `is_durable`, the same holds after a
/// power loss.
pub fn write_whole(path: &Path, contents: &[u8], mode: u32, is_durable: bool) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let write = || -> Result<()> {
        fs::create_dir_all(folder)?;
        let permissions = fs::Permissions::from_mode(mode);
        let mut file = tempfile::Builder::new().prefix(PARTIAL).permissions(permissions).tempfile_in(folder)?;
        file.write_all(contents)?;
        if !is_durable {
            return Ok(file.persist(path).map(drop)?);
        }
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(File::open(folder)?.sync_all()?)
    };
    full_disk::retrying(write).with_context(|| format!("cannot write {}", path.display()))
}
