//! The campaign's copy of the user's data, from which each run's private copy is made.
//!
//! Failures to set a file's mode or times are ignored, because the Landlock tier of the sandbox forbids those calls.

use anyhow::{Context, Result, ensure};
use std::fs::{self, File, FileTimes, Metadata};
use std::hash::Hasher;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub const MAX_BYTES: u64 = 512 << 20;
const MAX_FILES: usize = 100_000;
/// A copy holds the data in a folder, and the command's standard input in a file.
pub const FILES: &str = "files";
pub const INPUT: &str = "input";

/// Copies `data`, without the campaign if that is inside it, to a new folder in `copies`. Returns the folder's name,
/// which stays the same for as long as the data does.
pub fn copy(data: &Path, input: &[u8], copies: &Path, notes: &mut Vec<String>) -> Result<String> {
    let (mut entries, mut bytes, mut hash) = (Vec::<(PathBuf, Metadata)>::new(), 0, xxhash_rust::xxh3::Xxh3::new());
    let is_campaign =
        |entry: &walkdir::DirEntry| entry.file_type().is_dir() && crate::store::Campaign::is_in(entry.path());
    // The command may work on another campaign, so that is copied. A campaign that holds copies itself is not.
    let kept = |entry: &walkdir::DirEntry| !copies.starts_with(entry.path()) && entry.file_name() != "squall-out";
    let walk = walkdir::WalkDir::new(data).sort_by_file_name().into_iter();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_campaign(entry) || kept(entry)) {
        let entry = entry.context("cannot read the data")?;
        let (name, status) = (entry.path().strip_prefix(data)?.to_owned(), fs::symlink_metadata(entry.path())?);
        if !(status.is_file() || status.is_dir() || status.is_symlink()) {
            notes.push(format!("{} is a device, pipe or socket, and is left out of the copy", name.display()));
            continue;
        }
        bytes += status.len();
        ensure!(
            bytes <= MAX_BYTES && entries.len() < MAX_FILES,
            "{} holds more than 512 MiB or 100,000 files, and each run gets a copy. Name a smaller folder with --data",
            data.display()
        );
        hash.update(name.as_os_str().as_encoded_bytes());
        let changed = if status.is_dir() { [0; 2] } else { [status.ctime(), status.ctime_nsec()] };
        [status.len(), status.mode().into(), changed[0] as u64, changed[1] as u64]
            .into_iter()
            .for_each(|part| hash.write_u64(part));
        entries.push((name, status));
    }
    hash.update(input);
    let name = format!("{:016x}", hash.digest());
    if !copies.join(&name).exists() {
        fs::create_dir_all(copies)?;
        let partial = tempfile::tempdir_in(copies)?;
        let files = partial.path().join(FILES);
        for (name, status) in &entries {
            let from = data.join(name);
            copy_entry(&from, &files.join(name), status).with_context(|| format!("cannot copy {}", from.display()))?;
        }
        let mut folders = entries.iter().rev().filter(|(_, status)| status.is_dir());
        folders.try_for_each(|(name, status)| finish_folder(&files.join(name), status))?;
        fs::write(partial.path().join(INPUT), input)?;
        fs::rename(partial.keep(), copies.join(&name))?;
    }
    Ok(name)
}

fn times(status: &Metadata) -> std::io::Result<FileTimes> {
    Ok(FileTimes::new().set_accessed(status.modified()?).set_modified(status.modified()?))
}

/// Copies a file or a link. A folder is only created, and needs [`finish_folder`] once it has been filled.
pub fn copy_entry(from: &Path, to: &Path, status: &Metadata) -> std::io::Result<()> {
    if status.is_dir() {
        fs::create_dir_all(to)
    } else if status.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(from)?, to)?;
        let time = nix::sys::time::TimeSpec::new(status.mtime(), status.mtime_nsec());
        let itself = nix::sys::stat::UtimensatFlags::NoFollowSymlink;
        let _ = nix::sys::stat::utimensat(nix::fcntl::AT_FDCWD, to, &time, &time, itself);
        Ok(())
    } else {
        let mut file = create(to, status.mode())?;
        std::io::copy(&mut File::open(from)?, &mut file)?;
        let _ = file.set_times(times(status)?);
        Ok(())
    }
}

/// Creates a file with this mode, whatever the umask.
pub(super) fn create(path: &Path, mode: u32) -> std::io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    let file = File::options().write(true).create_new(true).mode(mode & 0o777).open(path)?;
    let _ = file.set_permissions(fs::Permissions::from_mode(mode & 0o777));
    Ok(file)
}

/// Gives a folder its original mode and times, except that its owner can always enter it and change it.
pub(super) fn finish_folder(path: &Path, status: &Metadata) -> std::io::Result<()> {
    let _ = fs::set_permissions(path, fs::Permissions::from_mode(status.mode() & 0o777 | 0o700));
    let _ = File::open(path)?.set_times(times(status)?);
    Ok(())
}
