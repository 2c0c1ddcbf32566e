//! The process between the engine and a target.

use super::{KEEPER_FAILED, Plan, SCRATCH_BYTES, Sandbox, WORK, filter, mounts};
use crate::model::Placed;
use crate::sys::{confine, process};
use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::personality::{self, Persona};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::{prctl, wait};
use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::mpsc;

/// Exits as the target did, with 128 plus the signal if one killed it.
pub fn keep(plan: &OsStr) -> ExitCode {
    let run = || -> Result<u8> {
        let plan: Plan = serde_json::from_slice(plan.as_encoded_bytes())?;
        let status = run(&plan);
        end_descendants();
        if plan.sandbox != Sandbox::Namespaces {
            remove(&plan.scratch);
        }
        status
    };
    ExitCode::from(run().unwrap_or_else(|error| {
        eprintln!("{error:#}");
        KEEPER_FAILED
    }))
}

fn run(plan: &Plan) -> Result<u8> {
    // Out of reach of the terminal, and of its Ctrl-C.
    nix::unistd::setsid()?;
    prctl::set_child_subreaper(true)?;
    confine::inherit_only(plan.shared_descriptor)?;
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block()?;
    let signals = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;

    if plan.sandbox == Sandbox::Namespaces {
        mounts::enter(plan, true)?;
    }
    furnish(plan).context("cannot fill the scratch folder")?;
    if plan.sandbox != Sandbox::Landlock {
        return supervise(start(plan)?, &signals, None);
    }
    // A filter belongs to one thread and its children, so this thread can still signal and judge freely. The other has
    // to outlive the target, which the kernel kills when the thread that started it ends.
    std::thread::scope(|scope| {
        let ((started, outcome), (_finished, finish)) = (mpsc::channel(), mpsc::channel::<()>());
        scope.spawn(move || {
            let _ = started.send(filter::hold_signals().and_then(|listener| Ok((start(plan)?, listener))));
            let _ = finish.recv();
        });
        let (target, listener) = outcome.recv()??;
        supervise(target, &signals, listener)
    })
}

/// Copies are the runtime's to make, since it restores them between runs.
fn furnish(plan: &Plan) -> std::io::Result<()> {
    fs::create_dir_all(plan.scratch.join(WORK))?;
    for placement in &plan.placements {
        let path = plan.scratch.join(&placement.at);
        let folder = if placement.what == Placed::Folder { &path } else { path.parent().unwrap_or(&path) };
        fs::create_dir_all(folder)?;
        if let Placed::Link(target) = &placement.what {
            std::os::unix::fs::symlink(target, &path)?;
        }
    }
    Ok(())
}

/// Moves this very process into the sandbox, where it keeps its id, and returns the command for it to become.
pub fn enter(plan: &Plan) -> Result<Command> {
    confine::inherit_only(plan.shared_descriptor)?;
    if plan.sandbox == Sandbox::Namespaces {
        mounts::enter(plan, false)?;
    } else {
        remove(&plan.scratch);
        fs::DirBuilder::new().mode(0o700).create(&plan.scratch)?;
    }
    furnish(plan).context("cannot fill the scratch folder")?;
    command(plan, false)
}

fn start(plan: &Plan) -> Result<Child> {
    command(plan, true)?.spawn().with_context(|| format!("cannot run {}", plan.program.display()))
}

fn command(plan: &Plan, has_own_processes: bool) -> Result<Command> {
    let (name, arguments) = plan.arguments.split_first().context("the program has no name")?;
    let mut command = Command::new(&plan.program);
    command
        .arg0(name)
        .args(arguments)
        .envs(plan.environment.iter().cloned())
        .current_dir(plan.scratch.join(WORK))
        .stdin(Stdio::null());
    let covered = plan.cover.iter().map(|cover| cover.at.clone());
    let (sandbox, writable) = (plan.sandbox, Vec::from_iter(covered.chain([plan.scratch.clone()])));
    let serves_unix = plan.serves_unix;
    confine::before_exec(&mut command, move || {
        SigSet::empty().thread_set_mask()?;
        // The kernel ignores a limit of 0 when it pipes cores to a helper. At 1 it makes none either way.
        setrlimit(Resource::RLIMIT_CORE, 1, 1).or_else(|_| setrlimit(Resource::RLIMIT_CORE, 0, 0))?;
        // Fixed addresses make runs repeat. Containers may forbid it, and then they only repeat less.
        let _ = personality::set(Persona::ADDR_NO_RANDOMIZE);
        match sandbox {
            Sandbox::Namespaces if has_own_processes => mounts::mount_proc()?,
            Sandbox::Landlock => {
                confine::ignore_file_size_signal();
                let _ = setrlimit(Resource::RLIMIT_FSIZE, SCRATCH_BYTES, SCRATCH_BYTES);
            }
            _ => {}
        }
        if sandbox != Sandbox::None {
            confine::drop_capabilities().context("cannot drop capabilities")?;
            filter::restrict(sandbox, &writable, serves_unix)?;
        }
        Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
    });
    Ok(command)
}

/// Waits until the target ends or the engine lets go.
fn supervise(mut target: Child, signals: &SignalFd, listener: Option<OwnedFd>) -> Result<u8> {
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

/// `target` is as for `kill`: a process, a negated group, 0 for the caller's group, or -1 for everything.
fn may_signal(caller: i32, target: i32) -> bool {
    let keeper = std::process::id() as i32;
    // No process outside can join the keeper's session, and so none of the groups in it.
    let is_own_group = |group| {
        group != keeper && process::descendants(keeper).into_iter().any(|pid| process::group_leader(pid) == Some(group))
    };
    match target {
        -1 | i32::MIN => false,
        0 => process::group_leader(caller).is_some_and(is_own_group),
        ..0 => is_own_group(-target),
        _ => process::is_descendant(target, keeper),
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

/// Removes a folder in which a target may have changed permissions.
pub fn remove(folder: &Path) {
    if fs::remove_dir_all(folder).is_err() {
        for entry in walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_dir()) {
            let _ = fs::set_permissions(entry.path(), fs::Permissions::from_mode(0o700));
        }
        let _ = fs::remove_dir_all(folder);
    }
}
