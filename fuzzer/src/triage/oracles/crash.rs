//! Crashes: a sanitizer's error, a data race, or a fatal signal.

use super::{Context, Failure, Judgement, Oracle};
use crate::exec::Ending;
use crate::model::{Case, Evidence, Variant, Verdict};
use crate::triage::diagnosis::report::{self, Source};
use crate::triage::diagnosis::{Diagnoser, story};
use crate::triage::observe::input::InputRuns;
use crate::triage::observe::{Observation, Runs, command};
use crate::triage::rules;
use anyhow::Result;
use nix::sys::signal::Signal;

pub struct Crash;

impl Oracle for Crash {
    fn judge(&mut self, observation: &Observation, context: &mut Context) -> Result<Vec<Judgement>> {
        let in_command = |run, usual: &[String]| {
            let unusual =
                command::crashes(context.diagnoser, run).into_iter().filter(|(bug, _)| !usual.contains(&bug.key));
            unusual.map(|(bug, log)| Failure::attributed(observation.command_evidence(run, bug, log))).collect()
        };
        let failures: Vec<_> = match &observation.runs {
            Runs::Input(runs) => {
                let crash = in_twin(context.diagnoser, runs, &observation.case)
                    .or_else(|| in_fast(context.diagnoser, runs, &observation.case));
                crash.into_iter().map(Failure::seen).collect()
            }
            // A command may succeed without a child that crashes.
            Runs::Plain(run) if run.behaviour.has_succeeded && !run.log.crashes.iter().any(|(_, is_root)| *is_root) => {
                Vec::new()
            }
            Runs::Plain(run) | Runs::Loaded(run) => in_command(run, &[]),
            Runs::Faulted(run, baseline) => in_command(run, &baseline.usual_crashes),
            Runs::Recorded(..) => Vec::new(),
        };
        let with_excuse = |failure: Failure| {
            let diagnosis = &failure.evidence.diagnosis;
            let excuse = rules::is_deliberate(diagnosis).then(|| (Verdict::Stops, story::stop(diagnosis)));
            Failure { excuse, ..failure }.into()
        };
        Ok(failures.into_iter().map(with_excuse).collect())
    }
}

/// The twin has larger stack frames than the fast variant, and a limit of its own on allocations. A crash that either
/// could explain counts only if the fast variant crashes too.
fn in_twin(diagnoser: &Diagnoser, runs: &InputRuns, case: &Case) -> Option<Evidence> {
    let twin = runs.twin.as_ref()?;
    let report = twin.fatal_report().filter(|report| !report.is_refused_allocation())?;
    let may_be_its_limit = report.is_stack_overflow() || report.source == Source::Signal && twin.was_refused_memory();
    (runs.has_fast_crashed() || !may_be_its_limit)
        .then(|| twin.evidence(diagnoser, diagnoser.diagnose(report, Variant::Twin, &twin.output), case))
}

fn in_fast(diagnoser: &Diagnoser, runs: &InputRuns, case: &Case) -> Option<Evidence> {
    let fast = runs.fast.as_ref()?;
    let Ending::Crashed(signal) = fast.ending else { return None };
    // A run can die without a report, as a thread does whose stack has run out. It then gets a report with no stack.
    let name = Signal::try_from(i32::from(signal)).map_or("", |signal| &signal.as_str()["SIG".len()..]);
    let bare = report::parse(&format!("ERROR: Signal: {name}"));
    let report = fast.first(&[Source::Signal]).or(bare.first())?;
    Some(fast.evidence(diagnoser, diagnoser.diagnose(report, Variant::Fast, &fast.output), case))
}
