//! Puts an input where an external binary will look for it, as the runtime does for a program that Squall built.

use crate::abi::Shared;
use crate::exec::sandbox::Invocation;
use crate::exec::{Launch, with_input_file};
use crate::model::{Feed, Word};
use crate::sys::shared::append;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

/// The files that each run needs in its scratch folder.
#[derive(Serialize, Deserialize)]
pub struct InputFiles {
    input: Word,
    is_standard_input: bool,
    /// The files that a run may overwrite, each with the original from which it is restored.
    copies: Vec<(Word, Word)>,
    pub(super) feed: Feed,
    /// This file is refilled and never replaced, because a template or an AFL++ fork server keeps it open.
    #[serde(skip)]
    standard_input: Option<File>,
}

impl InputFiles {
    pub fn of(launch: &Launch, scratch: &Path) -> Self {
        let feed = launch.spec.feed.clone();
        Self {
            input: with_input_file(&launch.spec.arguments, scratch).0.into(),
            is_standard_input: launch.reads_standard_input() && !feed.terminal,
            copies: launch.copies(scratch).map(|(copy, original)| (copy.into(), original.into())).collect(),
            feed,
            standard_input: None,
        }
    }

    /// Writes the files for a run on this input.
    pub(super) fn write(&mut self, input: &[u8]) -> Result<()> {
        for (copy, original) in &self.copies {
            fs::write(copy, fs::read(original)?)?;
        }
        let contents = self.feed.split(input).rest;
        if !self.is_standard_input {
            return fs::write(&self.input, contents).context("cannot write the input file");
        }
        let open = || File::options().read(true).write(true).create(true).truncate(true).open(&self.input);
        let file = self.standard_input.take().map_or_else(open, Ok)?;
        let file = self.standard_input.insert(file);
        file.set_len(0)?;
        file.rewind()?;
        file.write_all(contents)?;
        Ok(file.rewind()?)
    }

    /// Writes the files for a run, and returns a command with the input's arguments, variables and standard input.
    pub fn command(&mut self, mut program: Invocation, input: &[u8]) -> Result<Command> {
        self.write(input)?;
        let parts = self.feed.split(input);
        program.arguments = parts.among(&program.arguments);
        let mut command = program.command()?;
        self.feed.variables.iter().for_each(|name| _ = command.env_remove(name));
        command.envs(parts.variables);
        if self.feed.terminal {
            command.stdin(std::io::stdout()).stderr(std::io::stdout());
        }
        if let Some(file) = &self.standard_input {
            command.stdin(file.try_clone()?);
        }
        Ok(command)
    }
}

/// Replaces the contents of `input` with the input of one slot.
pub fn read_slot(shared: &Shared, slot: usize, input: &mut Vec<u8>) {
    input.clear();
    append(&shared.inputs, shared.requests.get(slot).unwrap_or_default().input.range(), input);
}
