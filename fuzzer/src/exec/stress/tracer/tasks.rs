//! The processes and threads of the traced command.

use super::call::Pending;
use crate::sys::process;
use nix::unistd::Pid;
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

#[derive(Default)]
pub struct Process {
    /// How many processes were started before this one.
    pub number: u32,
    pub program: Arc<str>,
    /// How many system calls it has stopped at.
    pub calls: u32,
    /// The last fatal signal that it was sent, with a report.
    pub crash: Option<(i32, String)>,
    /// The descriptors that it has closed.
    pub closed: FxHashSet<i32>,
    /// The descriptors that it has written to, each with its inode.
    pub written: FxHashMap<i32, u64>,
}

pub struct Thread {
    pub process: Pid,
    /// Set if the thread has to stop again when its system call returns.
    pub pending: Option<Pending>,
    /// The thread is stopped, and the tracer will resume it at `held_until`.
    pub is_held: bool,
    pub held_until: Option<Instant>,
}

pub struct Tasks {
    /// The command's first process.
    pub root: Pid,
    pub processes: FxHashMap<Pid, Process>,
    pub threads: FxHashMap<Pid, Thread>,
    /// How many processes have been seen.
    pub births: u32,
}

pub fn program_of(thread: Pid) -> Arc<str> {
    let path = std::fs::read_link(format!("/proc/{thread}/exe")).unwrap_or_default();
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

impl Tasks {
    pub fn new(root: Pid) -> Self {
        Self { root, processes: FxHashMap::default(), threads: FxHashMap::default(), births: 0 }
    }

    /// Adds a thread unless it is known already. A new thread may stop before its parent reports having made it.
    pub fn add(&mut self, thread: Pid) {
        if self.threads.contains_key(&thread) {
            return;
        }
        let is_own = |process: &&Pid| Path::new(&format!("/proc/{process}/task/{thread}")).exists();
        let process = self.processes.keys().find(is_own).copied().unwrap_or(thread);
        self.threads.insert(thread, Thread { process, pending: None, is_held: false, held_until: None });
        if process == thread {
            let born = Process { number: self.births, program: program_of(thread), ..Process::default() };
            self.processes.insert(thread, born);
            self.births += 1;
        }
    }

    /// Removes a thread that has ended. Returns its process, if the process has ended with it.
    pub fn remove(&mut self, thread: Pid) -> Option<Process> {
        self.threads.remove(&thread);
        let process = self.processes.remove(&thread)?;
        self.threads.retain(|_, state| state.process != thread);
        Some(process)
    }

    pub fn thread(&mut self, thread: Pid) -> &mut Thread {
        self.threads.get_mut(&thread).expect("a thread is added when it first stops")
    }

    pub fn process(&mut self, thread: Pid) -> &mut Process {
        self.processes.get_mut(&self.threads[&thread].process).expect("a process outlives its threads")
    }

    pub fn signal_all(&self, signal: i32) {
        self.processes.keys().for_each(|pid| process::signal(pid.as_raw(), signal));
    }
}
