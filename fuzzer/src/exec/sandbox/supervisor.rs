//! The supervisor: the process that starts a target in its sandbox, and kills it when the engine has gone.

use super::{Invocation, Sandbox, entry, scratch};
use crate::sys::{confine, descriptor, process};
use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::{prctl, wait};
use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, Stdio};

/// The first argument that makes `squall` a supervisor.
pub const SUPERVISOR_COMMAND: &str = "__supervisor";
/// The supervisor's exit status when it could not set up the sandbox.
const SETUP_FAILED: u8 = 125;

/// The command that starts a supervisor. The caller adds an [`Invocation`], as JSON, for the last argument.
pub fn supervisor_command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("squall").arg(SUPERVISOR_COMMAND).stdin(Stdio::piped());
    // The target must not see the address of a farm's store, or the keys to it.
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"AWS_")) {
        command.env_remove(name);
    }
    command
}

/// The supervisor's `main`. It exits with the target's status, or with 128 plus the signal that killed the target.
pub fn supervise(invocation: &OsStr) -> ExitCode {
    let run = || -> Result<u8> {
        let invocation: Invocation = serde_json::from_slice(invocation.as_encoded_bytes())?;
        let status = run(&invocation);
        end_descendants();
        if invocation.sandbox != Sandbox::Namespaces {
            scratch::remove(&invocation.scratch);
        }
        status
    };
    ExitCode::from(run().unwrap_or_else(|error| {
        eprintln!("{error:#}");
        SETUP_FAILED
    }))
}

fn run(invocation: &Invocation) -> Result<u8> {
    // A session of its own keeps the user's terminal from the target, and the user's Ctrl-C too.
    nix::unistd::setsid()?;
    prctl::set_child_subreaper(true)?;
    descriptor::pass_only(invocation.shared_descriptor)?;
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;
    let (target, listener) = entry::start(invocation)?;
    watch(target, &signals, listener)
}

/// Waits until the target ends, the engine closes standard input, or a signal asks this process to end.
fn watch(mut target: Child, signals: &SignalFd, listener: Option<OwnedFd>) -> Result<u8> {
    let lifeline = std::io::stdin();
    loop {
        let watched = [lifeline.as_fd(), signals.as_fd()].into_iter().chain(listener.as_ref().map(AsFd::as_fd));
        let mut watched: Vec<_> = watched.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)).collect();
        let _ = poll(&mut watched, PollTimeout::NONE);
        let ready = |index: usize| watched[index].any() == Some(true);
        if ready(0)
            || ready(1) && signals.read_signal()?.is_some_and(|signal| signal.ssi_signo != Signal::SIGCHLD as u32)
        {
            return Ok(0);
        }
        if let Some(status) = target.try_wait()? {
            return Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8);
        }
        if let Some(listener) = listener.as_ref().filter(|_| ready(2)) {
            confine::judge_call(listener.as_fd(), may_signal);
        }
    }
}

/// Whether a sandboxed process may act on `target`, which has the meaning that `kill` gives it: a process, a negated
/// group, 0 for the caller's group, or -1 for everything.
fn may_signal(caller: i32, target: i32) -> bool {
    let supervisor = std::process::id() as i32;
    // No outside process can join the supervisor's session, so none can be in a group of that session.
    let is_own_group = |group| {
        group != supervisor
            && process::descendants(supervisor).into_iter().any(|pid| process::group_leader(pid) == Some(group))
    };
    match target {
        -1 | i32::MIN => false,
        0 => process::group_leader(caller).is_some_and(is_own_group),
        ..0 => is_own_group(-target),
        _ => process::is_descendant(target, supervisor),
    }
}

fn end_descendants() {
    loop {
        for pid in process::descendants(std::process::id() as i32) {
            process::signal(pid, libc::SIGKILL);
        }
        if wait::wait() == Err(nix::Error::ECHILD) {
            return;
        }
    }
}
