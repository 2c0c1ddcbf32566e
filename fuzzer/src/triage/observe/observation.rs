//! Everything that was seen of one case.

use super::Injection;
use super::command::Baseline;
use super::input::InputRuns;
use crate::exec::Ending;
use crate::exec::stress::CommandRun;
use crate::model::{Case, Diagnosis, Evidence};
use std::sync::Arc;

pub struct Observation {
    /// The case as it ran. It has only the faults that fired.
    pub case: Case,
    /// What was made to go wrong, if anything.
    pub injection: Option<Injection>,
    pub ending: Ending,
    pub runs: Runs,
}

/// The runs that a case needs depend on what the case is.
pub enum Runs {
    /// An input, on the two variants of a target.
    Input(Box<InputRuns>),
    /// A command with nothing going wrong.
    Plain(Box<CommandRun>),
    /// A command with a failed call, a process fault or a poor link.
    Faulted(Box<CommandRun>, Arc<Baseline>),
    /// A command whose file operations were recorded, to find what a power loss could leave.
    Recorded(Box<CommandRun>, Arc<Baseline>),
    /// A server that met a crowd of connections.
    Loaded(Box<CommandRun>),
}

impl Observation {
    pub fn input_runs(&self) -> Option<&InputRuns> {
        if let Runs::Input(runs) = &self.runs { Some(runs) } else { None }
    }

    /// The evidence for a failure of a command. `log` is the report that tells of the failure, if there is one.
    pub fn command_evidence(&self, run: &CommandRun, mut diagnosis: Diagnosis, log: String) -> Evidence {
        if let Some(stress) = &self.case.stress {
            diagnosis.narrow(stress);
        }
        if let Some(load) = &run.load {
            diagnosis.story = Some(format!("the server met {} {}", load.connections, load.crowd.label()));
        }
        Evidence::of_one_run(diagnosis, self.case.clone(), run.behaviour.printed.clone(), log)
    }
}
