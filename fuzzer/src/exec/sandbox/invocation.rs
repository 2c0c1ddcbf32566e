//! Describes a program to run, and the sandbox to run it in.

use super::Sandbox;
use crate::model::{Placement, Word};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

/// Where [`Cover::kept`] appears inside the sandbox.
pub const UNCOVERED: &str = "/dev/squall";

/// What a supervisor is to run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invocation {
    pub sandbox: Sandbox,
    /// The path that [`Sandbox::scratch_folder`] gave.
    pub scratch: Word,
    pub placements: Vec<Placement>,
    /// The user's own files in the temporary folders that the program may read.
    pub visible: Vec<Word>,
    pub program: Word,
    /// The first argument is the program's name.
    pub arguments: Vec<Word>,
    /// These variables are added to the supervisor's own.
    pub environment: Vec<(String, Word)>,
    /// The only descriptor above standard error that the program inherits.
    pub shared_descriptor: Option<i32>,
    pub cover: Option<Cover>,
    /// The program may listen on Unix sockets. In return, it may not make any connection.
    pub serves_unix: bool,
}

/// An empty, writable folder that is mounted over one of the user's folders. This needs namespaces.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cover {
    pub at: Word,
    pub bytes: u64,
    /// A folder that the program can still read, as [`UNCOVERED`].
    pub kept: Word,
}

impl Invocation {
    /// Runs `squall` itself with these arguments.
    pub fn of_squall(sandbox: Sandbox, scratch: Word, arguments: &[&str]) -> Self {
        Self {
            sandbox,
            scratch,
            placements: Vec::new(),
            visible: Vec::new(),
            program: PathBuf::from("/proc/self/exe").into(),
            arguments: ["squall"].iter().chain(arguments).map(|word| Word(word.into())).collect(),
            environment: Vec::new(),
            shared_descriptor: None,
            cover: None,
            serves_unix: false,
        }
    }

    /// The program with its arguments and variables, and with nothing on its standard input. It is not confined.
    pub fn command(&self) -> Result<Command> {
        let (name, arguments) = self.arguments.split_first().context("the program has no name")?;
        let mut command = Command::new(&self.program);
        command.arg0(name).args(arguments).envs(self.environment.iter().cloned()).stdin(Stdio::null());
        Ok(command)
    }
}
