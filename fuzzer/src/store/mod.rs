//! The campaign folder, which is Squall's only state. `docs/campaign-folder.md` describes the format.

mod assessments;
mod corpus;
mod faults;
mod findings;
mod inbox;
mod log;
mod repair;
pub mod room;

pub use corpus::Corpus;
pub use faults::FaultCorpus;
pub use findings::{Evidence, Findings, read_case, revision};
pub use inbox::{Inbox, Request};
pub use repair::set_aside;

use crate::model::{Progress, TargetSpec};
use anyhow::{Context, Result, bail};
use log::Log;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const FORMAT: u32 = 1;
const MARKER: &str = "squall.json";
const SPEC: &str = "target.json";
const SPEC_COPY: &str = "target.copy.json";
/// Starts the name of a file that is still being written.
const PARTIAL: &str = ".partial";

#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
}

pub struct Campaign {
    path: PathBuf,
    /// Held by the one process that may write.
    lock: Option<File>,
}

impl Campaign {
    pub fn is_in(path: &Path) -> bool {
        path.join(MARKER).exists()
    }

    /// For reading, whether or not the campaign is running.
    pub fn open(path: &Path) -> Result<Self> {
        if !Self::is_in(path) {
            bail!("{} holds no campaign. Start one with `squall run`, or name its folder with -C", path.display());
        }
        // Where it is damaged, the next run says so.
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

    /// For writing. Makes the campaign if the folder is missing or empty.
    pub fn take(path: &Path) -> Result<Self> {
        fs::create_dir_all(path).with_context(|| format!("cannot make the campaign folder {}", path.display()))?;
        // Other commands hold the lock for a moment, to see whether it is free or to carry out a request.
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

    /// For writing, unless another process is.
    pub fn try_take(&self) -> Result<Option<Self>> {
        Ok(lock(&self.path)?.map(|lock| Self { path: self.path.clone(), lock: Some(lock) }))
    }

    /// Removes a campaign in which no target ever started.
    pub fn remove_if_empty(&self, keep_folder: bool) {
        if self.lock.is_some() && names(&self.path).is_ok_and(|names| names == [MARKER]) {
            let _ = fs::remove_file(self.path.join(MARKER));
            if !keep_folder {
                let _ = fs::remove_dir(&self.path);
            }
        }
    }

    /// Clears away the builds that have been replaced, and those that never started.
    pub fn remove_unused_builds(&self) {
        names(&self.path).unwrap_or_default().iter().for_each(|name| self.target(name).remove_unused_builds());
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn target(&self, name: &OsStr) -> TargetFolder {
        TargetFolder { path: self.path.join(name), name: name.into() }
    }

    /// In order of name.
    pub fn targets(&self) -> Result<Vec<TargetFolder>> {
        Ok(names(&self.path)?.iter().map(|name| self.target(name)).filter(TargetFolder::exists).collect())
    }
}

#[derive(Clone)]
pub struct TargetFolder {
    path: PathBuf,
    name: OsString,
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

    /// Fails if someone else has put files where this target would go. Seeds in its corpus folder are welcome.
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

    /// Holds the copies of the data that `stress` has findings on.
    pub fn data_folder(&self) -> PathBuf {
        self.path.join("data")
    }

    pub fn builds(&self) -> PathBuf {
        self.path.join("builds")
    }

    /// Removes every build but the one that the saved target uses, and the folder itself if that leaves it empty.
    fn remove_unused_builds(&self) {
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

    /// A log that has grown long loses most of its records, evenly.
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

    /// Where inputs go that have been taken out of the corpus.
    pub fn retired_folder(&self) -> PathBuf {
        self.path.join("retired")
    }

    /// Has an empty file for each input of the corpus that is there for something other than its edges.
    pub fn pinned_folder(&self) -> PathBuf {
        self.path.join("pinned")
    }

    /// Holds what the corpus was last pruned of.
    pub fn superseded_folder(&self) -> PathBuf {
        self.path.join("superseded")
    }

    /// Has a file for each finding that `--on-finding` has yet to be told of.
    pub fn unannounced_folder(&self) -> PathBuf {
        self.path.join("unannounced")
    }

    /// For a target that follows a farm's: the names of the packs that it has taken in.
    pub fn pulled_log(&self) -> Log<String> {
        Log::at(self.path.join("pulled.log"))
    }

    /// Is there while the build is one from a store on which the findings have not been tried.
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

    fn partial_file(&self) -> PathBuf {
        self.path.join(format!("{PARTIAL}-{}", std::process::id()))
    }
}

fn lock(folder: &Path) -> Result<Option<File>> {
    let lock = File::open(folder).with_context(|| format!("cannot open {}", folder.display()))?;
    Ok((!matches!(lock.try_lock(), Err(TryLockError::WouldBlock))).then_some(lock))
}

fn is_partial(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PARTIAL.as_bytes())
}

pub fn names(folder: &Path) -> Result<Vec<OsString>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list {}", folder.display()))?,
    };
    let mut names = entries.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(crate::sys::without_bom(&text)).with_context(|| format!("{} is damaged", path.display()))
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_durably(path, &[serde_json::to_vec(value)?, vec![b'\n']].concat(), 0o666)
}

/// After a crash or power loss the file is either as it was or complete.
pub fn write_durably(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    write_whole(path, contents, mode, true)
}

/// Unless it `is_durable`, that holds only for a crash.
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
    room::patiently(write).with_context(|| format!("cannot write {}", path.display()))
}
