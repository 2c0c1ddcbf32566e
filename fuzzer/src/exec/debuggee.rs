//! Becomes a target that runs one case in this very process, so that a debugger which started Squall sees the run as
//! the engine did: in the sandbox, with the same arguments, clock and random sources.

use super::sites::{self, Sites};
use super::{Batch, Launch, Sandbox, sandbox};
use crate::abi::{self, batch, setup};
use crate::model::{BuildKind, Case, TargetSpec, Variant, Word};
use crate::sys::shared::SharedMemory;
use anyhow::Result;
use nix::sys::resource::{Resource, setrlimit};
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Relaxed;

/// The first argument that makes `squall` a debuggee. The second is a file with a [`Debuggee`] as JSON.
pub const COMMAND: &str = "__debuggee";

#[derive(Serialize, Deserialize)]
pub struct Debuggee {
    pub spec: TargetSpec,
    pub builds: Word,
    pub sandbox: Sandbox,
    /// From [`Sandbox::scratch_folder`].
    pub scratch: Word,
    pub variant: Variant,
    pub case: Case,
    /// Those that its faults need, each with its context.
    pub sites: Vec<[u64; 2]>,
    pub sanitizer_options: String,
    /// For a run that would not end: it gets SIGALRM after this many seconds, and no more memory than its limit.
    pub alarm: Option<u32>,
}

/// Returns only with an error.
pub fn become_target(file: &std::ffi::OsStr) -> Result<std::convert::Infallible> {
    let debuggee: Debuggee = serde_json::from_slice(&std::fs::read(file)?)?;
    let launch = Launch::new(debuggee.spec, &debuggee.builds, debuggee.sandbox);
    let shared = SharedMemory::new()?;
    let (mut plan, paths) = launch.plan(debuggee.variant, shared.pass_to_self()?, &debuggee.scratch)?;
    plan.add_sanitizer_options(&debuggee.sanitizer_options);

    let inputs = Batch::of_bound(&debuggee.case);
    Sites::prepare(&launch, debuggee.variant, &shared.faults);
    debuggee.sites.into_iter().for_each(|site| sites::publish(&shared.faults, site));
    shared.faults.plans.write(0, &inputs.faults);
    shared.paths.write(0, &paths);
    shared.inputs.write(0, &inputs.bytes);
    shared.requests.write(0, &inputs.requests);
    let header = &shared.header;
    header.engine_version.store(abi::VERSION, Relaxed);
    header.setup.store(launch.setup() & !setup::FORK_EARLY | setup::ONCE, Relaxed);
    header.batch.store(batch::CAPTURE | batch::TIDY | if inputs.is_armed { batch::FAULTS } else { 0 }, Relaxed);
    header.end.store(inputs.len() as u32, Relaxed);
    header.memory_limit.store(u64::MAX, Relaxed);

    if launch.is_foreign() {
        plan.arguments = launch.spec.feed.split(&debuggee.case.input).among(&plan.arguments);
    }
    let (gate, mut command) = (std::fs::File::open(file)?, sandbox::enter(&plan)?);
    gate.lock_shared()?;
    if launch.is_foreign() {
        launch.files(&plan.scratch).lay_out(
            inputs.inputs().last().unwrap_or_default(),
            &mut None,
            Some(&mut command),
        )?;
    }
    if let Some(seconds) = debuggee.alarm {
        nix::unistd::alarm::set(seconds);
        // A sanitizer reserves terabytes, and limits its blocks itself.
        if launch.spec.kind == BuildKind::Squall {
            setrlimit(Resource::RLIMIT_DATA, launch.spec.limits.memory + (256 << 20), libc::RLIM_INFINITY)?;
        }
    }
    Err(sandbox::exec(&plan, command))
}
