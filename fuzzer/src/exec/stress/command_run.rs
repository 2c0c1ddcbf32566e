//! What the stress executor observes of one run of a command.

use super::load::LoadMeasurement;
use super::tracer::TraceLog;
use crate::abi::FATAL_SIGNALS;
use crate::abi::faults::{Digest, FileNote};
use crate::exec::Ending;
use crate::fault::loss::{Behaviour, COMPLAINT};
use crate::model::Word;
use nix::sys::signal::Signal;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub struct CommandRun {
    pub log: TraceLog,
    pub behaviour: Behaviour,
    /// The whole of standard output. It is kept only if there is a check to read it.
    pub output: Vec<u8>,
    /// The end of standard error.
    pub errors: Vec<u8>,
    /// The words in the command's arguments that may be the names of files.
    pub named: Vec<Word>,
    /// For a server: how it bore its crowd.
    pub load: Option<LoadMeasurement>,
    /// For a recorded run: the first file that the recording does not account for.
    pub unrecorded: Option<PathBuf>,
}

/// How a command or a check has failed.
pub struct Complaint {
    /// Such as `exited with 1`.
    pub how: String,
    pub printed: Vec<u8>,
}

impl CommandRun {
    pub fn complaint(&self) -> Complaint {
        Complaint::new(&self.log, self.errors.clone())
    }

    /// Whether SIGKILL ended the command. That is how Squall ends a server once it has been measured.
    pub fn was_killed(&self) -> bool {
        self.log.status == libc::SIGKILL
    }

    pub(super) fn ending(&self) -> Ending {
        match libc::WTERMSIG(self.log.status) {
            _ if self.log.stuck.is_some() => Ending::TimedOut,
            0 => Ending::Exited(libc::WEXITSTATUS(self.log.status) as u8),
            signal if FATAL_SIGNALS.iter().any(|(fatal, _)| *fatal == signal) => Ending::Crashed(signal as u8),
            signal => Ending::Killed(signal as u8),
        }
    }
}

impl Complaint {
    pub(super) fn new(log: &TraceLog, printed: Vec<u8>) -> Self {
        let how = match Signal::try_from(libc::WTERMSIG(log.status)) {
            _ if log.stuck.is_some() => format!("had not ended after {:.0?}", log.time),
            Ok(signal) => format!("was ended by {signal}"),
            Err(_) => format!("exited with {}", libc::WEXITSTATUS(log.status)),
        };
        Self { how, printed }
    }

    /// A colon, followed by the first line that reports an error, or else by the first line. Empty if nothing was printed.
    pub fn quote(&self) -> String {
        let printed = String::from_utf8_lossy(&self.printed);
        let lines = printed.lines().map(str::trim).filter(|line| !line.is_empty());
        lines.min_by_key(|line| !COMPLAINT.is_match(line)).map(|line| format!(": {line:.200}")).unwrap_or_default()
    }
}

impl std::fmt::Display for Complaint {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}{}", self.how, self.quote())
    }
}

/// Describes a file as the runtime would. A long path keeps only its end.
pub fn file_note(path: &Path, contents: Digest, fate: u64) -> FileNote {
    let mut note = FileNote { contents, fate, ..FileNote::default() };
    let end = tail(path.as_os_str().as_bytes(), note.name.len());
    note.name[..end.len()].copy_from_slice(end);
    note
}

pub(super) fn tail(bytes: &[u8], len: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(len)..]
}
