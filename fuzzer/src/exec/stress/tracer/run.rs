//! What a traced run is given, what it gives back, and the state that the parts of the tracer share while it lasts.

use super::stuck::Stuck;
use super::tasks::Tasks;
use crate::abi::faults::Function;
use crate::exec::stress::power::Recording;
use crate::exec::stress::sites::{Site, Sites};
use crate::exec::stress::survey::Survey;
use crate::exec::stress::workspace::{Identity, Workspace};
use crate::model::{Fault, Stress, Trial};
use nix::unistd::Pid;
use rustc_hash::FxHashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The time for which a slow link holds threads back does not count against the timeout, up to this total.
const MAX_HELD: Duration = Duration::from_secs(600);
/// A lasting fault shortens only this many transfers, so that a large transfer still ends.
const MAX_SHORTENED: u32 = 2000;

/// What stays the same from run to run.
pub struct Environment {
    pub workspace: Workspace,
    pub sites: Sites,
    /// The device and inode of standard input, standard output and standard error.
    pub streams: [(u64, u64); 3],
    /// The words in the command's arguments that may be the names of files.
    pub named: FxHashSet<String>,
}

/// What is to happen in one run.
pub struct RunSpec<'a> {
    pub stress: &'a Stress,
    pub fault: Option<&'a Fault>,
    /// Whether to list the calls at which a fault could be injected.
    pub surveys: bool,
    pub timeout: Duration,
}

/// What the tracer saw of one run.
#[derive(Default)]
pub struct TraceLog {
    /// The command's wait status.
    pub status: i32,
    /// How long the command took, without the time for which it was suspended.
    pub time: Duration,
    /// Set if the command had to be stopped.
    pub stuck: Option<Stuck>,
    pub fired: Option<(Fault, Arc<Site>)>,
    /// The program at whose system call the process fault struck.
    pub struck: Option<Arc<str>>,
    pub has_used_network: bool,
    /// A report for each process that died of a fatal signal, with whether that process was the command itself.
    pub crashes: Vec<(String, bool)>,
    /// A report on the last fatal signal that a process handled before it exited with a failure.
    pub handled_crash: Option<String>,
    pub has_broken_pipe: bool,
    /// The programs that closed a descriptor that was not open. Each has a report if it had closed that descriptor
    /// itself before.
    pub bad_closes: Vec<(Arc<str>, Option<String>)>,
    /// The files of the data that the command opened for reading.
    pub read: FxHashSet<PathBuf>,
    /// The files of the data that the command emptied in order to write them again.
    pub overwritten: FxHashSet<PathBuf>,
    /// The files whose data never reached the disk, according to a failed sync or close.
    pub unsaved: FxHashSet<Identity>,
    pub is_output_unsaved: bool,
    pub survey: Option<Survey>,
    pub recording: Option<Recording>,
}

/// A run in progress.
pub(super) struct Run<'a> {
    pub environment: &'a mut Environment,
    pub spec: &'a RunSpec<'a>,
    pub log: TraceLog,
    pub tasks: Tasks,
    pub deadline: Instant,
    /// The process that got the fault.
    pub faulted: Option<Pid>,
    /// The command has a server, or may have lost a datagram. It can then be right to wait for ever.
    pub may_wait_for_peer: bool,
    pub is_over: bool,
    held: Duration,
    shortened: u32,
}

impl RunSpec<'_> {
    /// The system calls at which the command has to stop. Each stop costs time, so a run gets no more than it needs.
    pub(super) fn stops(&self) -> Vec<i64> {
        use super::syscalls::*;
        let function = self.fault.and_then(|fault| Function::named(&fault.call));
        let all = vec![PLAIN, CHANGING, READING, NETWORKING, SPAWNING, MAPPING];
        let is_on_disk =
            self.fault.is_some_and(|fault| ["ENOSPC", "EDQUOT", "EIO", "EACCES", "EROFS"].contains(&&*fault.result));
        let groups = match (&self.stress.trial, function) {
            _ if self.surveys => [all, vec![ASKING]].concat(),
            (Trial::Crowd(_), _) => Vec::new(),
            (Trial::Power(_), _) => vec![PLAIN, CHANGING, MAPPING],
            (Trial::ProcessFault { .. } | Trial::Link(_), _) => all,
            (_, None) => vec![PLAIN],
            (_, Some(function)) if function.allocates() || function == Function::GetAddrInfo => vec![PLAIN, ASKING],
            (_, Some(Function::Mmap)) => vec![PLAIN, MAPPING],
            (_, Some(Function::Fork)) => vec![PLAIN, SPAWNING],
            (_, Some(Function::Read | Function::Pread | Function::Readv | Function::Preadv)) if is_on_disk => {
                vec![PLAIN, READING]
            }
            _ if is_on_disk => vec![PLAIN, CHANGING],
            _ => all,
        };
        groups.concat()
    }
}

impl<'a> Run<'a> {
    pub fn new(environment: &'a mut Environment, spec: &'a RunSpec, root: Pid, start: Instant) -> Self {
        let log = TraceLog {
            survey: spec.surveys.then(Survey::default),
            recording: matches!(spec.stress.trial, Trial::Power(_)).then(|| Recording::new(&environment.workspace)),
            ..TraceLog::default()
        };
        Self {
            environment,
            spec,
            log,
            tasks: Tasks::new(root),
            deadline: start + spec.timeout,
            faulted: None,
            may_wait_for_peer: false,
            is_over: false,
            held: Duration::ZERO,
            shortened: 0,
        }
    }

    /// Delays the system call at which a thread has stopped.
    pub fn hold(&mut self, thread: Pid, time: Duration) {
        self.held += time;
        self.deadline += if self.held < MAX_HELD { time } else { Duration::ZERO };
        self.tasks.thread(thread).held_until = Some(Instant::now() + time);
    }

    /// Counts a transfer that a lasting fault would shorten, and returns whether it may.
    pub fn may_shorten(&mut self) -> bool {
        self.shortened += 1;
        self.shortened < MAX_SHORTENED
    }
}
