//! Becomes a target that runs one case in this very process, so that a debugger which started Squall sees the run as
//! the engine did: in the sandbox, with the same arguments, clock and random sources.

use super::{Launch, Sandbox, backend, fork_server, sandbox, sanitizers};
use crate::model::{Case, TargetSpec, Variant, Word};
use crate::sys::shared::SharedMemory;
use anyhow::Result;
use nix::sys::resource::{Resource, setrlimit};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The first argument that makes `squall` a debuggee. The second is a file with a [`Debuggee`] as JSON.
pub const COMMAND: &str = "__debuggee";

#[derive(Serialize, Deserialize)]
pub struct Debuggee {
    pub spec: TargetSpec,
    pub builds: Word,
    pub sandbox: Sandbox,
    /// The path that [`Sandbox::scratch_folder`] gave.
    pub scratch: Word,
    pub variant: Variant,
    pub case: Case,
    /// The call sites that the case's faults need, each with its context.
    pub sites: Vec<[u64; 2]>,
    pub sanitizer_options: String,
    /// A run that would not end gets SIGALRM after this many seconds, and no more memory than its limit.
    pub alarm: Option<u32>,
}

/// The debuggee's `main`. It returns only with an error.
pub fn become_target(file: &std::ffi::OsStr) -> Result<std::convert::Infallible> {
    let debuggee: Debuggee = serde_json::from_slice(&std::fs::read(file)?)?;
    let (launch, variant) =
        (Arc::new(Launch::new(debuggee.spec, &debuggee.builds, debuggee.sandbox)), debuggee.variant);
    let (backend, shared) = (backend::choose(&launch, variant), SharedMemory::new()?);
    let mut program = launch.invocation(variant, &*backend, shared.pass_to_self()?, &debuggee.scratch)?;
    sanitizers::add_options(&mut program, &debuggee.sanitizer_options);
    shared.paths.write(0, &launch.runtime_paths(variant, &program)?);
    fork_server::prepare_single_run(&shared, &launch, variant, &debuggee.case, &debuggee.sites);

    // The parent holds a lock on the file until it has its sockets in the sandbox's network.
    let gate = std::fs::File::open(file)?;
    sandbox::enter(&program)?;
    gate.lock_shared()?;
    let command = backend.direct_command(&program, &debuggee.case.input)?;
    if let Some(seconds) = debuggee.alarm {
        nix::unistd::alarm::set(seconds);
        // A sanitizer reserves terabytes, and limits the size of its blocks itself.
        if !backend.may_have_sanitizer() {
            setrlimit(Resource::RLIMIT_DATA, launch.spec.limits.memory + (256 << 20), libc::RLIM_INFINITY)?;
        }
    }
    Err(sandbox::exec(&program, command))
}
