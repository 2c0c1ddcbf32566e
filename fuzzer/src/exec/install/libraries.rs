//! Finds the shared libraries that a program loads, by asking its dynamic loader.

use super::Build;
use crate::abi::TWIN_SECTION;
use crate::model::{Recipe, Variant};
use crate::sys::elf;
use anyhow::{Context, Result, bail};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];

impl Build {
    /// The name and path of each system library that has to go with this build for it to run on another machine. The C
    /// library is left out, because it has to match that machine's loader.
    pub fn needed_from_system(&self, variant: Variant) -> Result<Vec<(OsString, PathBuf)>> {
        const C_LIBRARY: [&str; 8] =
            ["libc.", "libm.", "libdl.", "librt.", "libpthread.", "libresolv.", "libutil.", "ld-linux"];
        let program = self.program(variant);
        let mut all =
            loaded(&program, &elf::map(&program)?, vec![self.libraries(variant), self.system_libraries(variant)])?;
        all.retain(|(name, path)| {
            path.is_file()
                && !path.starts_with(self.folder())
                && !C_LIBRARY.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
        });
        Ok(all)
    }
}

/// The name and contents of each library that has to be copied with the program. Those in the system's folders are left
/// out unless they are instrumented. The loader looks in `folders` first.
pub(super) fn to_copy(
    program: &Path,
    contents: &[u8],
    folders: Vec<PathBuf>,
) -> Result<Vec<(OsString, memmap2::Mmap)>> {
    let own = |(name, path): (OsString, PathBuf)| {
        let (contents, is_the_systems) =
            (elf::map(&path).ok()?, SYSTEM_FOLDERS.iter().any(|system| path.starts_with(system)));
        (elf::section(&contents, TWIN_SECTION).is_some() || !is_the_systems).then_some((name, contents))
    };
    Ok(loaded(program, contents, folders)?.into_iter().filter_map(own).collect())
}

/// The name and path of each library that the loader would give the program.
fn loaded(program: &Path, contents: &[u8], mut folders: Vec<PathBuf>) -> Result<Vec<(OsString, PathBuf)>> {
    let Some(loader) = elf::interpreter(contents) else { return Ok(Vec::new()) };
    folders.extend(env::var_os("LD_LIBRARY_PATH").iter().flat_map(env::split_paths));
    // A program that has not been installed would get the system's copy of its own library, which has no counters.
    let link = elf::section(contents, Recipe::SECTION).and_then(Recipe::of_link);
    folders.extend(link.iter().flat_map(Recipe::library_folders).filter(|folder| has_instrumented_library(folder)));
    folders.retain(|folder| !folder.as_os_str().as_bytes().contains(&b':'));
    let listing = Command::new(loader)
        .arg("--list")
        .arg(program.canonicalize()?)
        .env("LD_LIBRARY_PATH", env::join_paths(folders)?)
        .output()
        .with_context(|| format!("cannot run the target's loader, {}", loader.display()))?;
    if !listing.status.success() {
        bail!("the target cannot start: {}", String::from_utf8_lossy(&listing.stderr).trim());
    }
    let mut libraries = Vec::new();
    // Each line is `NAME => PATH (ADDRESS)`, or `PATH (ADDRESS)`.
    for line in listing.stdout.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        let line = &line[..memchr::memmem::rfind(line, b" (0x").unwrap_or(0)];
        let (name, path) =
            memchr::memmem::find(line, b" => ").map_or((line, line), |at| (&line[..at], &line[at + 4..]));
        let (name, path) = (Path::new(OsStr::from_bytes(name)), Path::new(OsStr::from_bytes(path)));
        libraries.extend(name.file_name().map(|name| (name.into(), path.into())));
    }
    Ok(libraries)
}

fn has_instrumented_library(folder: &Path) -> bool {
    let mut paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    !SYSTEM_FOLDERS.iter().any(|system| folder.starts_with(system))
        && paths.any(|path| path.extension().is_some_and(|extension| extension == "so") && is_instrumented(&path))
}

pub(super) fn is_instrumented(path: &Path) -> bool {
    elf::map(path).is_ok_and(|contents| elf::section(&contents, TWIN_SECTION).is_some())
}
