//! A command that takes longer than the user's deadline.

use super::{Context, Failure, Judgement, Oracle};
use crate::model::Kind;
use crate::triage::observe::command::{stress_of, with_script};
use crate::triage::observe::{Observation, Runs};
use anyhow::Result;
use std::time::Duration;

pub struct Deadline;

impl Oracle for Deadline {
    fn judge(&mut self, observation: &Observation, context: &mut Context) -> Result<Vec<Judgement>> {
        let (Runs::Plain(run) | Runs::Faulted(run, _)) = &observation.runs else { return Ok(Vec::new()) };
        let stress = stress_of(&observation.case)?;
        let is_missed = |deadline: &Duration| run.log.time > *deadline && !stress.trial.cuts_off();
        let Some(deadline) = stress.deadline_ms.map(Duration::from_millis).filter(is_missed) else {
            return Ok(Vec::new());
        };
        let (cause, title) = match &observation.injection {
            None => ("no fault", "late with no fault".into()),
            Some(injection) if injection.calls.is_empty() => {
                (&*injection.name, format!("late after {}", injection.name))
            }
            Some(injection) => (&*injection.name, "late".into()),
        };
        let took = if run.log.stuck.is_some() { run.complaint().how } else { format!("took {:.2?}", run.log.time) };
        let message = format!("the command {took}, and the deadline is {deadline:?}");
        let key = with_script(&format!("late {cause}"), stress);
        let diagnosis = context.diagnoser.diagnose_without_report(Kind::Late, "late", key, title, message, &[]);
        Ok(vec![Failure::attributed(observation.command_evidence(run, diagnosis, String::new())).into()])
    }
}
