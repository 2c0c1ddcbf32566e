//! What the engine tells a proxy.

use super::InputFiles;
use crate::abi::DESCRIPTOR_VARIABLE;
use crate::exec::sandbox::Invocation;
use crate::exec::sanitizers;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// The first argument that makes `squall` a proxy. The second is a [`Config`] as JSON.
pub const COMMAND: &str = "__proxy";

/// What the tracer has to allow for in a program.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Quirks {
    None,
    /// The program is a harness with libFuzzer's `main`, which can run many files in one process and check for leaks.
    LibFuzzerDriver,
    /// A panic ends the program with an ordinary exit, so the tracer has to watch for the panic's message.
    RustPanics,
}

#[derive(Serialize, Deserialize)]
pub struct Config {
    pub program: Invocation,
    pub files: InputFiles,
    pub quirks: Quirks,
    /// The program has an AFL++ fork server, which runs every batch whose output is not wanted.
    pub has_afl_server: bool,
}

impl Config {
    /// Starts a proxy with this configuration, in the sandbox that the program was to have.
    pub fn invocation(self) -> Result<Invocation> {
        let Invocation { program, arguments, environment, .. } = Invocation::of_squall(
            self.program.sandbox,
            self.program.scratch.clone(),
            &[COMMAND, &serde_json::to_string(&self)?],
        );
        Ok(Invocation { program, arguments, environment, ..self.program })
    }

    /// Lays an input out, and returns the command that runs `program` on it in a process group of its own.
    pub(super) fn command(
        &mut self,
        mut program: Invocation,
        input: &[u8],
        sanitizer_options: &str,
    ) -> Result<Command> {
        sanitizers::add_options(&mut program, sanitizer_options);
        let mut command = self.files.command(program, input)?;
        match self.files.feed.terminal {
            true => crate::sys::terminal::give_control(&mut command),
            false => _ = command.process_group(0),
        }
        command.env_remove(DESCRIPTOR_VARIABLE);
        Ok(command)
    }
}
