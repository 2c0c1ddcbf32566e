//! The scratch folder, which is the only place where a target may write.

use super::Invocation;
use crate::model::Placed;
use anyhow::{Context, Result};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The target's working folder, inside the scratch folder.
pub const WORK: &str = "squall-work";
/// How much a target may write, not counting its input file.
pub const SCRATCH_BYTES: u64 = 256 << 20;

/// Makes the working folder, and the folders and links that the target's arguments need. Copies of files are left to
/// the runtime, because it has to restore them between runs anyway.
pub(super) fn fill(invocation: &Invocation) -> Result<()> {
    let fill = || {
        fs::create_dir_all(invocation.scratch.join(WORK))?;
        for placement in &invocation.placements {
            let path = invocation.scratch.join(&placement.at);
            let folder = if placement.what == Placed::Folder { &path } else { path.parent().unwrap_or(&path) };
            fs::create_dir_all(folder)?;
            if let Placed::Link(target) = &placement.what {
                std::os::unix::fs::symlink(target, &path)?;
            }
        }
        std::io::Result::Ok(())
    };
    fill().context("cannot fill the scratch folder")
}

/// Removes a folder in which a target may have changed permissions.
pub fn remove(folder: &Path) {
    if fs::remove_dir_all(folder).is_err() {
        for entry in walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_dir()) {
            let _ = fs::set_permissions(entry.path(), fs::Permissions::from_mode(0o700));
        }
        let _ = fs::remove_dir_all(folder);
    }
}
