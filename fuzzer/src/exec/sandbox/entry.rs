//! Takes a process into the sandbox: a supervisor's child, or the calling process itself.

use super::{Invocation, SCRATCH_BYTES, Sandbox, WORK, filter, mounts, scratch};
use crate::sys::spawn::{self, Preparation};
use crate::sys::{confine, descriptor};
use anyhow::{Context, Result};
use nix::sys::personality::{self, Persona};
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::process::{Child, Command};

/// Whether the program gets a process list of its own, in a new PID namespace.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ProcessList {
    Own,
    Shared,
}

/// Sets up the sandbox's folders, and starts the program in it as a child. In the Landlock tier, this also returns the
/// descriptor on which the program's signals to other processes wait to be judged.
pub(super) fn start(invocation: &Invocation) -> Result<(Child, Option<OwnedFd>)> {
    if invocation.sandbox == Sandbox::Namespaces {
        mounts::enter(invocation, ProcessList::Own)?;
    }
    scratch::fill(invocation)?;
    let (mut command, confine) = (invocation.command()?, confinement(invocation, ProcessList::Own));
    command.current_dir(invocation.scratch.join(WORK));
    let started = match invocation.sandbox {
        // A seccomp filter belongs to one thread and its children, so the calling thread can still signal freely.
        Sandbox::Landlock => spawn::prepared_on_thread(command, filter::hold_signals, confine),
        _ => spawn::prepared(command, confine).map(|child| (child, None)),
    };
    started.with_context(|| format!("cannot run {}", invocation.program.display()))
}

/// Gives this very process the sandbox's folders, without changing its id. [`exec`] has to follow.
pub fn enter(invocation: &Invocation) -> Result<()> {
    descriptor::pass_only(invocation.shared_descriptor)?;
    if invocation.sandbox == Sandbox::Namespaces {
        mounts::enter(invocation, ProcessList::Shared)?;
    } else {
        scratch::remove(&invocation.scratch);
        std::fs::DirBuilder::new().mode(0o700).create(&invocation.scratch)?;
    }
    scratch::fill(invocation)
}

/// Confines this process, and replaces it with the program. It returns only with an error.
pub fn exec(invocation: &Invocation, mut command: Command) -> anyhow::Error {
    command.current_dir(invocation.scratch.join(WORK));
    let error = spawn::exec_prepared(command, confinement(invocation, ProcessList::Shared));
    anyhow::Error::from(error).context(format!("cannot run {}", invocation.program.display()))
}

/// What a process does to itself just before it becomes the program.
fn confinement(invocation: &Invocation, process_list: ProcessList) -> impl Preparation + use<> {
    let covered = invocation.cover.iter().map(|cover| cover.at.clone());
    let writable = Vec::from_iter(covered.chain([invocation.scratch.clone()]));
    let Invocation { sandbox, serves_unix, .. } = *invocation;
    move || {
        SigSet::empty().thread_set_mask()?;
        // The kernel ignores a limit of 0 when it pipes cores to a helper. At 1 it makes no core in either case.
        setrlimit(Resource::RLIMIT_CORE, 1, 1).or_else(|_| setrlimit(Resource::RLIMIT_CORE, 0, 0))?;
        // Fixed addresses make runs repeatable. A container may forbid them, which only makes runs less repeatable.
        let _ = personality::set(Persona::ADDR_NO_RANDOMIZE);
        match sandbox {
            Sandbox::Namespaces if process_list == ProcessList::Own => mounts::mount_proc()?,
            Sandbox::Landlock => {
                confine::ignore_file_size_signal();
                // This fails only if the limit is lower already.
                let _ = setrlimit(Resource::RLIMIT_FSIZE, SCRATCH_BYTES, SCRATCH_BYTES);
            }
            _ => {}
        }
        if sandbox != Sandbox::None {
            confine::drop_capabilities().context("cannot drop capabilities")?;
            filter::restrict(sandbox, &writable, serves_unix)?;
        }
        Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
    }
}
