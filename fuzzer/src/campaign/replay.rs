//! Runs findings and files again, and changes nothing that the campaign remembers.

use crate::model::{Case, Finding, Limits};
use crate::store::{Evidence, TargetFolder};
use crate::sys::Stop;
use crate::target::{self, Ending, Launch, Sandbox, Target};
use crate::triage::{Diagnoser, Examiner};
use anyhow::Result;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

/// A finding that does not fail every time gets this many tries.
const FLAKY_ATTEMPTS: usize = 10;

pub struct Replay {
    target: Target,
    examiner: Examiner,
    /// Holds the copy of a build that is not the campaign's.
    _builds: Option<tempfile::TempDir>,
}

pub struct Subject {
    /// A finding's id, or a file's path.
    pub name: String,
    pub case: Case,
    pub finding: Option<Finding>,
}

pub struct Verdict {
    /// The finding that was replayed, if it showed again.
    pub same: Option<Evidence>,
    pub others: Vec<Evidence>,
    pub ending: Ending,
}

impl Replay {
    pub fn of_saved(folder: &TargetFolder, sandbox: Sandbox, stop: &Stop) -> Result<Self> {
        Self::start(Launch::new(folder.spec()?, &folder.builds(), sandbox), None, stop)
    }

    pub fn of_command(
        program: &Path,
        arguments: &[OsString],
        limits: Limits,
        sandbox: Sandbox,
        stop: &Stop,
    ) -> Result<Self> {
        let builds = tempfile::Builder::new().prefix("squall-replay-").tempdir()?;
        let spec = target::install(program, arguments, limits, builds.path())?;
        Self::start(Launch::new(spec, builds.path(), sandbox), Some(builds), stop)
    }

    fn start(launch: Launch, builds: Option<tempfile::TempDir>, stop: &Stop) -> Result<Self> {
        let examiner = Examiner::new(Arc::new(Diagnoser::new(launch.build.clone())));
        Ok(Self { target: Target::start(Arc::new(launch), stop)?, examiner, _builds: builds })
    }

    pub fn run(&mut self, subject: &Subject) -> Result<Verdict> {
        let mut attempts =
            if subject.finding.as_ref().is_some_and(|finding| !finding.reproducible) { FLAKY_ATTEMPTS } else { 1 };
        loop {
            let examination = self.examiner.examine(&mut self.target, &subject.case)?;
            let ending = examination.ending;
            let (same, others) = match &subject.finding {
                Some(finding) => examination.split(finding),
                None => (None, examination.bugs),
            };
            attempts -= 1;
            if same.is_some() || attempts == 0 {
                return Ok(Verdict { same, others, ending });
            }
        }
    }
}
