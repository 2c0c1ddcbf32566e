//! The back end for a program that AFL++ built. The [`proxy`] drives the program's own fork server and reads its
//! counters. Only the runs whose output or stack is wanted go under ptrace.

use super::Backend;
use super::ptrace::Ptrace;
use crate::exec::sandbox::Invocation;
use crate::exec::{Capability, proxy};
use crate::model::Mode;
use anyhow::Result;
use std::process::Command;

pub struct AflForkServer {
    pub traced: Ptrace,
}

impl Backend for AflForkServer {
    fn has(&self, capability: Capability, traits: u32) -> bool {
        capability == Capability::Coverage || self.traced.has(capability, traits)
    }

    fn fixed_mode(&self) -> Option<Mode> {
        Some(Mode::Fork)
    }

    fn may_have_sanitizer(&self) -> bool {
        true
    }

    fn server(&self, program: Invocation) -> Result<Invocation> {
        proxy::Config { has_afl_server: true, ..self.traced.config(program) }.invocation()
    }

    fn direct_command(&self, program: &Invocation, input: &[u8]) -> Result<Command> {
        self.traced.direct_command(program, input)
    }
}
