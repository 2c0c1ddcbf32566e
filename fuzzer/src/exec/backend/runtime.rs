//! The back end for a program that Squall built. The runtime is linked into the program, which is its own server.

use super::Backend;
use crate::abi::traits;
use crate::exec::Capability;
use crate::exec::sandbox::Invocation;
use crate::model::{Mode, Variant};
use anyhow::Result;
use std::process::Command;

pub struct LinkedRuntime {
    pub variant: Variant,
}

impl Backend for LinkedRuntime {
    fn has(&self, capability: Capability, traits: u32) -> bool {
        let announced = |wanted| traits & wanted == wanted;
        match capability {
            Capability::Coverage | Capability::ComparisonLog | Capability::ReadCheck | Capability::AllocationCount => {
                true
            }
            Capability::SeparateBuild => self.variant == Variant::Twin,
            Capability::LeakCheck => announced(traits::HARNESS | traits::LEAK_SANITIZER),
            Capability::Sanitizer => announced(traits::SANITIZER),
            Capability::Faults => announced(traits::FAULTS),
            Capability::Persistent => announced(traits::HARNESS),
            Capability::CustomMutator => announced(traits::CUSTOM_MUTATOR),
            Capability::CustomCrossover => announced(traits::CUSTOM_CROSSOVER),
            _ => false,
        }
    }

    fn fixed_mode(&self) -> Option<Mode> {
        None
    }

    fn may_have_sanitizer(&self) -> bool {
        self.variant == Variant::Twin
    }

    fn server(&self, program: Invocation) -> Result<Invocation> {
        Ok(program)
    }

    fn direct_command(&self, program: &Invocation, _input: &[u8]) -> Result<Command> {
        program.command()
    }
}
