//! The back end for an external binary that has no counters. The [`proxy`] runs the binary under ptrace.

use super::Backend;
use crate::exec::proxy::{self, InputFiles, Quirks};
use crate::exec::sandbox::Invocation;
use crate::exec::{Capability, Launch};
use crate::model::Mode;
use anyhow::Result;
use std::cell::OnceCell;
use std::process::Command;
use std::sync::Arc;

pub struct Ptrace {
    launch: Arc<Launch>,
    quirks: Quirks,
    /// Finding this out takes a search of the whole program.
    has_sanitizer: OnceCell<bool>,
}

impl Ptrace {
    pub fn new(launch: Arc<Launch>, quirks: Quirks) -> Self {
        Self { launch, quirks, has_sanitizer: OnceCell::new() }
    }

    /// The proxy's configuration for running every input under ptrace.
    pub fn config(&self, program: Invocation) -> proxy::Config {
        let files = InputFiles::of(&self.launch, &program.scratch);
        proxy::Config { program, files, quirks: self.quirks, has_afl_server: false }
    }
}

impl Backend for Ptrace {
    fn has(&self, capability: Capability, _traits: u32) -> bool {
        match capability {
            Capability::UnaskedFork => true,
            Capability::Sanitizer => *self.has_sanitizer.get_or_init(|| self.launch.build.mentions_sanitizer()),
            Capability::LeakCheck | Capability::ProcessReuse => self.quirks == Quirks::LibFuzzerDriver,
            _ => false,
        }
    }

    fn fixed_mode(&self) -> Option<Mode> {
        Some(Mode::Exec)
    }

    fn may_have_sanitizer(&self) -> bool {
        true
    }

    fn server(&self, program: Invocation) -> Result<Invocation> {
        self.config(program).invocation()
    }

    fn direct_command(&self, program: &Invocation, input: &[u8]) -> Result<Command> {
        InputFiles::of(&self.launch, &program.scratch).command(program.clone(), input)
    }
}
