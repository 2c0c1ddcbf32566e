//! One target's folder in a campaign, and the path of each file in it.

use super::files::{PARTIAL, is_partial, names, read_json, write_json, write_whole};
use super::log::Log;
use super::{Corpus, Findings, Inbox};
use crate::model::{Progress, TargetSpec};
use anyhow::{Context, Result, bail};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

pub(super) const SPEC: &str = "target.json";
pub(super) const SPEC_COPY: &str = "target.copy.json";

#[derive(Clone)]
pub struct TargetFolder {
    pub(super) path: PathBuf,
    pub(super) name: OsString,
}

impl TargetFolder {
    pub fn name(&self) -> String {
        self.name.to_string_lossy().into()
    }

    pub fn file_name(&self) -> &OsStr {
        &self.name
    }

    pub fn exists(&self) -> bool {
        [SPEC, SPEC_COPY].iter().any(|name| self.path.join(name).exists())
    }

    /// Fails if the folder holds files that Squall did not write. Seeds that the user has put in `corpus/` are allowed.
    pub fn check_is_ours(&self) -> Result<()> {
        let is_expected = |name: &OsString| {
            is_partial(name) || ["builds", "corpus", "data", "tokens.json", "pulled.log"].iter().any(|own| name == own)
        };
        let was_ours = self.exists() || self.path.join(SPEC).with_added_extension("damaged").exists();
        if !was_ours && (self.path.is_file() || !names(&self.path)?.iter().all(is_expected)) {
            bail!(
                "{} is in the way of this target, and is not Squall's. Move it, or name another folder with -C",
                self.path.display()
            );
        }
        Ok(())
    }

    pub fn spec(&self) -> Result<TargetSpec> {
        read_json(&self.path.join(SPEC)).or_else(|error| read_json(&self.path.join(SPEC_COPY)).or(Err(error)))
    }

    pub fn save_spec(&self, spec: &TargetSpec) -> Result<()> {
        write_json(&self.path.join(SPEC), spec)?;
        write_whole(&self.path.join(SPEC_COPY), &serde_json::to_vec(spec)?, 0o666, false)
    }

    /// The folder with the copies of the data that findings of `squall stress` need.
    pub fn data_folder(&self) -> PathBuf {
        self.path.join("data")
    }

    pub fn builds(&self) -> PathBuf {
        self.path.join("builds")
    }

    /// Removes every build that the saved target does not use, and the target's folder too if that leaves it empty.
    /// This only frees space, so a failure is ignored.
    pub(super) fn remove_unused_builds(&self) {
        let used = self.spec();
        if used.is_err() && self.exists() || self.check_is_ours().is_err() {
            return;
        }
        for name in names(&self.builds()).unwrap_or_default() {
            let is_build = name.len() == 16 && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit);
            if is_build && !used.as_ref().is_ok_and(|used| used.builds().iter().any(|build| name == *build)) {
                let _ = fs::remove_dir_all(self.builds().join(name));
            }
        }
        let _ = fs::remove_dir(self.builds()).and_then(|()| fs::remove_dir(&self.path));
    }

    /// The dictionary tokens that earlier runs were given.
    pub fn tokens(&self) -> Result<Vec<Vec<u8>>> {
        let path = self.path.join("tokens.json");
        if path.exists() { read_json(&path) } else { Ok(Vec::new()) }
    }

    pub fn save_tokens(&self, tokens: &[Vec<u8>]) -> Result<()> {
        write_json(&self.path.join("tokens.json"), &tokens)
    }

    pub fn progress(&self) -> Result<Progress> {
        Ok(self.progress_log().last()?.unwrap_or_default())
    }

    /// Appends a record to the progress log. A log that has grown long is first thinned out, evenly over time.
    pub fn log_progress(&self, progress: &Progress, is_durable: bool) -> Result<()> {
        const LONG: u64 = 4 << 20;
        let log = self.progress_log();
        if log.len() > LONG {
            let mut records = log.read()?;
            let (step, mut due) = (4.0 * progress.elapsed_seconds / records.len() as f64, 0.0);
            records.retain(|record| {
                record.elapsed_seconds >= due && {
                    due = record.elapsed_seconds + step;
                    true
                }
            });
            log.replace(&records[..records.len().min(LONG as usize / 2 / serde_json::to_vec(progress)?.len())])?;
        }
        log.append(std::slice::from_ref(progress), is_durable)
    }

    pub fn progress_log(&self) -> Log<Progress> {
        Log::at(self.path.join("progress.log"))
    }

    pub fn findings(&self) -> Result<Findings> {
        Findings::load(self.name(), &self.path)
    }

    pub fn inbox(&self) -> Inbox {
        Inbox(self.path.join("inbox"))
    }

    /// The folder to which `corpus minimize` moves the inputs that it takes out of the corpus.
    pub fn retired_folder(&self) -> PathBuf {
        self.path.join("retired")
    }

    /// The folder with an empty file for each pinned input. Pruning keeps a pinned input even if it adds no edge.
    pub fn pinned_folder(&self) -> PathBuf {
        self.path.join("pinned")
    }

    /// The folder with the inputs that the last automatic pruning took out of the corpus.
    pub fn superseded_folder(&self) -> PathBuf {
        self.path.join("superseded")
    }

    /// The folder with a file for each finding on which the `--on-finding` command has yet to run.
    pub fn unannounced_folder(&self) -> PathBuf {
        self.path.join("unannounced")
    }

    /// The names of the packs that have been read from a farm's store. The log exists only if the target itself came
    /// from the store.
    pub fn pulled_log(&self) -> Log<String> {
        Log::at(self.path.join("pulled.log"))
    }

    /// A file that exists from when a new build arrives from a store until the findings are rechecked on it.
    pub fn unchecked_mark(&self) -> PathBuf {
        self.path.join("unchecked")
    }

    pub fn corpus_folder(&self) -> PathBuf {
        self.path.join("corpus")
    }

    pub fn corpus_files(&self) -> Result<Vec<PathBuf>> {
        Ok(names(&self.corpus_folder())?.iter().map(|name| self.corpus_folder().join(name)).collect())
    }

    pub fn corpus_size(&self) -> Result<usize> {
        match fs::read_dir(self.corpus_folder()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            entries => Ok(entries.with_context(|| format!("cannot list {}", self.corpus_folder().display()))?.count()),
        }
    }

    pub fn corpus(&self) -> Result<Corpus> {
        Corpus::open(self.corpus_folder(), self.partial_file())
    }

    pub(super) fn partial_file(&self) -> PathBuf {
        self.path.join(format!("{PARTIAL}-{}", std::process::id()))
    }
}
