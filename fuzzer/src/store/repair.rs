//! Sets aside the damaged files of a campaign folder, and removes the temporary files that a killed Squall has left.

use super::campaign::{FORMAT, MARKER, Marker};
use super::files::{is_partial, names, read_json, write_json};
use super::target::{SPEC, SPEC_COPY};
use super::{Campaign, TargetFolder, log};
use crate::model::{TargetSpec, content_name};
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

/// Renames a damaged file or folder to `NAME.damaged`, and returns a note for the user. `then` is the note's last
/// sentence, and says what happens next.
pub fn set_aside(path: &Path, then: &str) -> Result<String> {
    let aside = path.with_added_extension("damaged");
    // A rename replaces an older file, but not an older folder. If this removal fails, the rename reports the error.
    let _ = fs::remove_dir_all(&aside);
    fs::rename(path, &aside).with_context(|| format!("cannot move {} aside", path.display()))?;
    Ok(format!(
        "{} was damaged, and is set aside as {}. {then}",
        path.display(),
        aside.file_name().unwrap_or_default().display()
    ))
}

fn is_damaged<T: serde::de::DeserializeOwned>(path: &Path) -> bool {
    read_json::<T>(path).is_err_and(|error| error.is::<serde_json::Error>())
}

impl Campaign {
    /// Repairs every target, and adds a note for each damaged file. The caller has to hold the lock.
    pub fn repair(&self, notes: &mut Vec<String>) -> Result<()> {
        let marker = self.path().join(MARKER);
        if is_damaged::<Marker>(&marker) {
            notes.push(set_aside(&marker, "A new one is written")?);
            write_json(&marker, &Marker { format: FORMAT })?;
        }
        remove_partial_files(self.path())?;
        self.targets()?.iter().try_for_each(|folder| folder.repair(notes))
    }
}

fn remove_partial_files(folder: &Path) -> Result<()> {
    // `corpus import` writes without the lock, and ends its temporary file's name with its process id. Such a file is
    // left alone while that process exists.
    let is_in_use = |name: &str| name.rsplit_once('-').is_some_and(|(_, pid)| Path::new("/proc").join(pid).exists());
    let partial = names(folder)?.into_iter().filter(|name| is_partial(name) && !is_in_use(&name.to_string_lossy()));
    // A leftover that cannot be removed is never read, so it does not stop the campaign.
    partial.for_each(|name| _ = fs::remove_file(folder.join(name)));
    Ok(())
}

impl TargetFolder {
    fn repair(&self, notes: &mut Vec<String>) -> Result<()> {
        remove_partial_files(&self.path)?;
        let spec = self.spec().ok();
        for path in
            [SPEC, SPEC_COPY].map(|name| self.path.join(name)).iter().filter(|path| is_damaged::<TargetSpec>(path))
        {
            notes.push(set_aside(
                path,
                if spec.is_some() { "Its backup copy is used instead" } else { "Name the target's command again" },
            )?);
            spec.iter().try_for_each(|spec| write_json(path, spec))?;
        }
        let tokens = self.path.join("tokens.json");
        if is_damaged::<Vec<Vec<u8>>>(&tokens) {
            notes.push(set_aside(&tokens, "Give the dictionary again")?);
        }
        for path in ["findings", "progress", "faults", "remarks"].map(|name| self.path.join(name).with_extension("log"))
        {
            if let count @ 1.. = log::set_aside_damage(&path)? {
                notes.push(format!(
                    "{} had {count} damaged or unfinished line(s), which are set aside in {0}.damaged",
                    path.display()
                ));
            }
        }
        let findings = self.findings()?;
        for finding in findings.all() {
            remove_partial_files(&self.path.join("findings").join(&finding.id))?;
            for file in findings.case_files(&finding.id) {
                if fs::read(&file).is_ok_and(|input| !file.ends_with(content_name(&input))) {
                    notes.push(set_aside(&file, "The finding stays, and gets a new input when it is next seen")?);
                }
            }
        }
        Ok(())
    }

    /// The input files under `findings/` that belong to no finding in the log, because the record was damaged or never
    /// written. Running these inputs as seeds recreates their findings.
    pub fn orphaned_inputs(&self) -> Result<Vec<PathBuf>> {
        let (findings, all, mut inputs) = (self.findings()?, self.path.join("findings"), Vec::new());
        for id in names(&all)?.iter().filter(|id| findings.get(&id.to_string_lossy()).is_none()) {
            let files = names(&all.join(id)).unwrap_or_default().into_iter().map(|name| all.join(id).join(name));
            inputs.extend(files.filter(|file| fs::read(file).is_ok_and(|input| file.ends_with(content_name(&input)))));
        }
        Ok(inputs)
    }
}
