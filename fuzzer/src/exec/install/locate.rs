//! Finds the ELF file behind the name that the user gave.

use crate::sys::elf;
use anyhow::{Context, Result, bail};
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Returns the program's absolute path, the ELF file behind that path, and the folders that the program expects on its
/// library path. The two paths differ for a libtool wrapper script.
pub(super) fn locate(program: &Path) -> Result<(PathBuf, PathBuf, Vec<PathBuf>)> {
    let on_path = || which::which(program).ok().filter(|_| program.parent() == Some(Path::new("")));
    let found = if program.exists() { Some(program.into()) } else { on_path() };
    let origin =
        std::path::absolute(found.with_context(|| format!("the target {} does not exist", program.display()))?)?;
    if !origin.is_file() {
        bail!("the target {} is not a file", program.display());
    }
    let contents = elf::map(&origin).with_context(|| format!("cannot read the target {}", program.display()))?;
    let (Some(folder), Some(name)) = (origin.parent(), origin.file_name()) else { bail!("the target has no name") };
    if !contents.starts_with(b"#!") || memchr::memmem::find(&contents, b"temporary wrapper script for").is_none() {
        return Ok((origin.clone(), origin, Vec::new()));
    }
    // libtool keeps the real program in `.libs`, and its script lists the libraries that are not installed yet.
    let value = |start: &[u8], end: u8| {
        let rest = &contents[memchr::memmem::find(&contents, start)? + start.len()..];
        Some(&rest[..memchr::memchr(end, rest)?])
    };
    let archives = value(b"notinst_deplibs='", b'\'')
        .unwrap_or_default()
        .split(|&byte| byte == b' ')
        .filter(|word| !word.is_empty());
    let beside_archives = archives.map(|archive| folder.join(OsStr::from_bytes(archive)).with_file_name(".libs"));
    let exported = env::split_paths(OsStr::from_bytes(value(b"LD_LIBRARY_PATH=\"", b'$').unwrap_or_default()));
    let library_path = exported.filter(|folder| folder.is_absolute()).chain(beside_archives).collect();
    let real = folder.join(".libs").join(name);
    Ok((origin, real, library_path))
}
