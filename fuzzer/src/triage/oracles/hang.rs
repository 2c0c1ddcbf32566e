//! Runs that had to be stopped, because they took too long or used too much memory.

use super::{Context, Failure, Judgement, Oracle};
use crate::abi::faults::trace;
use crate::exec::Ending;
use crate::exec::stress::SERVER_PATIENCE;
use crate::model::{Case, Kind, Verdict};
use crate::triage::diagnosis::report::Source;
use crate::triage::diagnosis::story;
use crate::triage::observe::command::{stress_of, with_script};
use crate::triage::observe::input::Run;
use crate::triage::observe::{Observation, Runs};
use crate::triage::rules::HANG_MARGIN;
use anyhow::Result;
use bytesize::ByteSize;

pub struct Hang;

impl Oracle for Hang {
    fn judge(&mut self, observation: &Observation, context: &mut Context) -> Result<Vec<Judgement>> {
        if let Some(runs) = observation.input_runs() {
            let failure = runs.fast.as_ref().and_then(|fast| in_input(context, fast, &observation.case));
            return Ok(Vec::from_iter(failure.map(Into::into)));
        }
        let (stress, diagnoser) = (stress_of(&observation.case)?, context.diagnoser);
        let (run, diagnosis) = match &observation.runs {
            // Without varied values, a command that never ends cannot be stressed at all. With a deadline, it is late.
            Runs::Plain(run)
                if let Some(stuck) = &run.log.stuck
                    && !stress.values.is_empty()
                    && stress.deadline_ms.is_none() =>
            {
                (run, diagnoser.diagnose_stuck(format!("the command {}", run.complaint().how), &stuck.samples))
            }
            Runs::Faulted(run, _) if let Some(stuck) = &run.log.stuck => {
                if stuck.is_excused {
                    let what = "the command was still waiting, with a limit of its own or for a peer".into();
                    return Ok(vec![Judgement::Remark { verdict: Verdict::Waits, key: "waits".into(), what }]);
                }
                let state = if stuck.spins { "running" } else { "blocked" };
                let mut diagnosis = diagnoser
                    .diagnose_stuck(format!("it was still {state} after {:.1?}", run.log.time), &stuck.samples);
                diagnosis.key = with_script(&diagnosis.key, stress);
                (run, diagnosis)
            }
            Runs::Loaded(run)
                if let Some(load) = &run.load
                    && !load.answers_again
                    && run.was_killed() =>
            {
                let title = format!("hang after {}", load.crowd.label());
                let message = format!("it gave no answer for {SERVER_PATIENCE:?} after they had gone");
                let key = with_script(&title, stress);
                (run, diagnoser.diagnose_without_report(Kind::Hang, "hang", key, title, message, &[]))
            }
            _ => return Ok(Vec::new()),
        };
        Ok(vec![Failure::attributed(observation.command_evidence(run, diagnosis, String::new())).into()])
    }
}

/// Only the fast variant counts, because the twin is slower and larger.
fn in_input(context: &Context, fast: &Run, case: &Case) -> Option<Failure> {
    let limits = context.target.launch.spec.limits;
    let (kind, message) = match fast.ending {
        Ending::TimedOut => {
            (Kind::Hang, format!("still running after {}", humantime::format_duration(limits.timeout() * HANG_MARGIN)))
        }
        Ending::OverMemory => (Kind::OutOfMemory, format!("used more than {}", ByteSize(limits.memory))),
        _ => return None,
    };
    let diagnosis = context.diagnoser.diagnose_stopped(kind, message, &fast.reports);
    // A run that spins is sampled many times, and a run that is blocked at most twice.
    let is_blocked = fast.reports.iter().filter(|report| report.source == Source::Sample).count() <= 2;
    let is_in_timed_wait = kind == Kind::Hang && is_blocked && fast.trace.flags & trace::WAITING != 0;
    let excuse = is_in_timed_wait.then(|| (Verdict::Waits, story::wait(&diagnosis)));
    Some(Failure { excuse, ..Failure::seen(fast.evidence(context.diagnoser, diagnosis, case)) })
}
