//! Copies a target's auxiliary programs into its campaign: the reference of `--against`, and the builds of `--also`.

use crate::abi::parts::ARGUMENTS_MARK;
use crate::exec;
use crate::model::{Limits, TargetSpec};
use crate::triage::TWIN_SLOWDOWN;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

/// Auxiliary programs get this many times the target's memory limit. ThreadSanitizer's shadow memory alone is twice the
/// program's own.
const MEMORY_FACTOR: u64 = 4;

#[derive(Default)]
pub struct AuxiliaryPrograms {
    /// The reference program and its arguments.
    pub reference: Option<Vec<OsString>>,
    pub also: Vec<PathBuf>,
}

/// If the command is a script, puts the interpreter from its `#!` line in front.
fn with_interpreter(command: &[OsString]) -> Vec<OsString> {
    let path = which::which(&command[0]).unwrap_or_else(|_| command[0].clone().into());
    let line = std::fs::File::open(&path).ok().and_then(|file| BufReader::new(file.take(256)).lines().next()?.ok());
    match line.as_ref().and_then(|line| line.strip_prefix("#!")) {
        Some(line) => line
            .trim()
            .splitn(2, ' ')
            .map(|word| word.trim().into())
            .chain([path.into()])
            .chain(command[1..].iter().cloned())
            .collect(),
        None => command.into(),
    }
}

impl AuxiliaryPrograms {
    /// Installs the programs and records them in `spec`. Whatever the user has not given stays as it is in `spec`.
    pub(super) fn add_to(&self, spec: &mut TargetSpec, builds: &Path) -> Result<()> {
        let limits = Limits {
            timeout_ms: spec.limits.timeout_ms * u64::from(TWIN_SLOWDOWN),
            memory: spec.limits.memory.saturating_mul(MEMORY_FACTOR),
            ..spec.limits
        };
        let (feed, arguments) = (spec.feed.clone(), exec::own_arguments(spec));
        let install = |program: &Path, arguments: &[OsString]| -> Result<TargetSpec> {
            Ok(TargetSpec { feed: feed.clone(), ..exec::install(program, arguments, limits, builds, true)? })
        };
        if let Some(command) = &self.reference {
            ensure!(
                feed.endpoint.is_none(),
                "--against compares standard output, so it does not go with --serve or --connect"
            );
            ensure!(!feed.terminal, "--against compares standard output, so it does not go with --terminal");
            let has_mark = command.iter().any(|word| word == ARGUMENTS_MARK);
            ensure!(
                has_mark == feed.arguments,
                "{ARGUMENTS_MARK} has to be in the arguments of both the target and the reference, or of neither"
            );
            let command = with_interpreter(command);
            spec.reference =
                Some(Box::new(install(command[0].as_ref(), &command[1..]).context("cannot use the reference")?));
        }
        if !self.also.is_empty() {
            spec.also = self
                .also
                .iter()
                .map(|program| install(program, &arguments))
                .collect::<Result<_>>()
                .context("cannot use a build of --also")?;
            let names: HashSet<_> = spec.also.iter().map(TargetSpec::name).collect();
            ensure!(names.len() == spec.also.len(), "two builds of --also have the same file name. Rename one");
        }
        Ok(())
    }
}
