//! Runs a project's own build with Squall as its compiler.

use super::driver::COMPILER_NAMES;
use crate::sys::elf;
use anyhow::{Context, Result, bail};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// This environment variable names a file, to which each link appends the path of the program that it has made.
const LIST_VARIABLE: &str = "SQUALL_BUILD_LIST";

pub struct Built {
    pub path: PathBuf,
    pub is_harness: bool,
}

impl Built {
    pub(super) fn at(path: PathBuf) -> Option<Self> {
        Some(Self { is_harness: elf::defines(&elf::map(&path).ok()?, "__squall_harness_main"), path })
    }
}

/// Runs a build command, and returns the programs that it linked and did not remove again.
pub fn build(program: &OsStr, arguments: &[OsString]) -> Result<Vec<Built>> {
    super::Clang::find()?;
    let compilers = compiler_links()?;
    let list = tempfile::NamedTempFile::new()?;
    let path = env::var_os("PATH").unwrap_or_default();
    let mut command = Command::new(program);
    let output = super::oss_fuzz::prepare(command.args(arguments))?;
    let status = command
        .env("CC", compilers.join("squall-cc"))
        .env("CXX", compilers.join("squall-c++"))
        .env("PATH", env::join_paths([compilers.clone()].into_iter().chain(env::split_paths(&path)))?)
        .env(LIST_VARIABLE, list.path())
        .status()
        .with_context(|| format!("cannot run {}", program.display()))?;
    if !status.success() {
        bail!("the build failed: {} ended with {status}", program.display());
    }
    let list = fs::read(list)?;
    let paths: BTreeSet<_> = list.split(|&byte| byte == 0).map(|path| PathBuf::from(OsStr::from_bytes(path))).collect();
    // CMake and Meson keep the programs with which they tested the compiler, and those are not targets.
    let wanted =
        paths.into_iter().filter(|path| !path.iter().any(|part| part == "CMakeFiles" || part == "meson-private"));
    // An OSS-Fuzz script may copy a program to `$OUT`. The copy is preferred, because its dictionary and seeds are there.
    let delivered = |path: PathBuf| {
        output
            .as_ref()
            .zip(path.file_name())
            .map(|(folder, name)| folder.join(name))
            .filter(|copy| copy.is_file())
            .unwrap_or(path)
    };
    Ok(BTreeSet::from_iter(wanted.map(delivered)).into_iter().filter_map(Built::at).collect())
}

/// Tells the `squall build` that started this compiler, if there is one, that a program has been linked.
pub(super) fn record(program: &Path) -> Result<()> {
    if let Some(mut list) = env::var_os(LIST_VARIABLE).and_then(|list| fs::File::options().append(true).open(list).ok())
    {
        list.write_all(&[program.canonicalize()?.as_os_str().as_bytes(), b"\0"].concat())?;
    }
    Ok(())
}

/// Makes a folder in which each compiler's name is a link to this binary. The folder is kept in the cache, because a
/// configured build remembers its compiler's path.
fn compiler_links() -> Result<PathBuf> {
    let squall = env::current_exe()?;
    let folder = cache_folder(&format!("compilers-{:08x}", crc32fast::hash(squall.as_os_str().as_bytes())))?;
    COMPILER_NAMES.iter().try_for_each(|(name, _)| link_to_self(&folder, name).map(drop))?;
    Ok(folder)
}

/// Makes `squall-cc` and `squall-c++` beside an installed `squall`. The links are relative, so the folder can be moved.
pub fn link_compilers_beside(squall: &Path) -> Result<()> {
    let (folder, file) = squall.parent().zip(squall.file_name()).context("squall is in no folder")?;
    let mut own_names = COMPILER_NAMES.iter().filter(|(name, _)| name.starts_with("squall-"));
    own_names.try_for_each(|(name, _)| link(folder, name, file.as_ref()).map(drop))
}

pub(super) fn link_to_self(folder: &Path, name: &str) -> Result<PathBuf> {
    link(folder, name, &env::current_exe()?)
}

fn link(folder: &Path, name: &str, squall: &Path) -> Result<PathBuf> {
    let link = folder.join(name);
    if fs::read_link(&link).is_ok_and(|target| target != squall) {
        let _ = fs::remove_file(&link);
    }
    match std::os::unix::fs::symlink(squall, &link) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            Err(error).with_context(|| format!("cannot write to {}", folder.display()))
        }
        _ => Ok(link),
    }
}

/// Makes a folder of Squall's in the user's cache.
pub fn cache_folder(name: &str) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|cache| cache.is_absolute());
    let make =
        |cache: PathBuf| Some(cache.join("squall").join(name)).filter(|folder| fs::create_dir_all(folder).is_ok());
    // A service account may have no home to write to.
    let in_temporary_folder =
        || Ok(tempfile::Builder::new().prefix("squall-").tempdir().context("cannot make a temporary folder")?.keep());
    cache.or_else(|| Some(env::home_dir()?.join(".cache"))).and_then(make).map_or_else(in_temporary_folder, Ok)
}
