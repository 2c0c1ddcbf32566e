//! The top of the campaign folder: its format marker, its lock, and the list of its targets.

use super::TargetFolder;
use super::files::{is_partial, names, read_json, write_json};
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(super) const FORMAT: u32 = 1;
pub(super) const MARKER: &str = "squall.json";

#[derive(Serialize, Deserialize)]
pub(super) struct Marker {
    pub format: u32,
}

pub struct Campaign {
    path: PathBuf,
    /// The lock on the folder, if this process holds it. Only the holder may change the campaign.
    lock: Option<File>,
}

impl Campaign {
    pub fn is_in(path: &Path) -> bool {
        path.join(MARKER).exists()
    }

    /// Opens a campaign for reading, whether or not it is running.
    pub fn open(path: &Path) -> Result<Self> {
        if !Self::is_in(path) {
            bail!("{} holds no campaign. Start one with `squall run`, or name its folder with -C", path.display());
        }
        // A damaged marker is taken for the current format. The next `squall run` reports and replaces it.
        let marker = match read_json(&path.join(MARKER)) {
            Err(error) if error.is::<serde_json::Error>() => Marker { format: FORMAT },
            marker => marker?,
        };
        if marker.format != FORMAT {
            bail!(
                "{} has format {}, and this Squall reads format {FORMAT}: upgrade Squall",
                path.display(),
                marker.format
            );
        }
        Ok(Self { path: path.canonicalize()?, lock: None })
    }

    /// Opens a campaign for writing and takes its lock. Creates the campaign if the folder is missing or empty.
    pub fn take(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).with_context(|| format!("cannot make the campaign folder {}", path.display()))?;
        // The lock is tried several times, because other commands take it briefly to see whether the campaign is
        // running or to carry out a request from the inbox.
        let mut attempts = (0..20).map(|attempt| {
            std::thread::sleep(Duration::from_millis(attempt * 2));
            lock(path).transpose()
        });
        let Some(lock) = attempts.find_map(|lock| lock).transpose()? else {
            bail!("another squall is running in {}. Stop it, or name another folder with -C", path.display());
        };
        if !Self::is_in(path) {
            if let Some(other) = names(path)?.iter().find(|name| !is_partial(name) && *name != "lost+found") {
                bail!(
                    "{} is not a Squall campaign, and holds other files, such as {}. Name a new or empty folder with -C",
                    path.display(),
                    other.display()
                );
            }
            write_json(&path.join(MARKER), &Marker { format: FORMAT })?;
        }
        Ok(Self { lock: Some(lock), ..Self::open(path)? })
    }

    /// Takes the lock, or returns `None` if another process holds it.
    pub fn try_take(&self) -> Result<Option<Self>> {
        Ok(lock(&self.path)?.map(|lock| Self { path: self.path.clone(), lock: Some(lock) }))
    }

    /// Removes a campaign in which no target ever started. This is only tidying, so a failure is ignored.
    pub fn remove_if_empty(&self, keep_folder: bool) {
        if self.lock.is_some() && names(&self.path).is_ok_and(|names| names == [MARKER]) {
            let _ = fs::remove_file(self.path.join(MARKER));
            if !keep_folder {
                let _ = fs::remove_dir(&self.path);
            }
        }
    }

    /// Removes the builds that have been replaced, and the builds that never started.
    pub fn remove_unused_builds(&self) {
        names(&self.path).unwrap_or_default().iter().for_each(|name| self.target(name).remove_unused_builds());
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn target(&self, name: &OsStr) -> TargetFolder {
        TargetFolder { path: self.path.join(name), name: name.into() }
    }

    /// The campaign's targets, sorted by name.
    pub fn targets(&self) -> Result<Vec<TargetFolder>> {
        Ok(names(&self.path)?.iter().map(|name| self.target(name)).filter(TargetFolder::exists).collect())
    }
}

/// Returns `None` if another process holds the lock. On a file system that has no locks, the lock counts as taken.
fn lock(folder: &Path) -> Result<Option<File>> {
    let lock = File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
    Ok((!matches!(lock.try_lock(), Err(TryLockError::WouldBlock))).then_some(lock))
}
