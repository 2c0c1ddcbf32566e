//! A descriptor that a fault makes a program close twice.
//!
//! A program that closes descriptors without knowing whether they are open is not judged.

use super::{Context, Failure, Judgement, Oracle};
use crate::abi::faults::trace;
use crate::model::Variant;
use crate::triage::diagnosis::report::Source;
use crate::triage::observe::input::Comparison;
use crate::triage::observe::{Observation, Runs};
use anyhow::Result;

pub struct DoubleClose;

impl Oracle for DoubleClose {
    fn judge(&mut self, observation: &Observation, context: &mut Context) -> Result<Vec<Judgement>> {
        let (diagnoser, case) = (context.diagnoser, &observation.case);
        let evidence = match &observation.runs {
            Runs::Input(runs) => {
                runs.comparison(context.target, case)?.and_then(|Comparison { run, plain, .. }| {
                    let is_careless =
                        run.trace.flags & trace::CLOSED_BLINDLY != 0 || plain.trace.flags & trace::CLOSED_TWICE != 0;
                    let report = run.first(&[Source::Descriptor]).filter(|_| !is_careless)?;
                    Some(run.evidence(diagnoser, diagnoser.diagnose(report, Variant::Fast, &[]), case))
                })
            }
            Runs::Faulted(run, baseline) => {
                let all = || baseline.run.log.bad_closes.iter().chain(&run.log.bad_closes);
                let is_careless = |program| all().any(|(other, report)| other == program && report.is_none());
                let mut by_careful = run.log.bad_closes.iter().filter(|(program, _)| !is_careless(program));
                let first = by_careful.find_map(|(_, report)| diagnoser.diagnose_text(report.as_ref()?, &[]));
                first.map(|(diagnosis, log)| observation.command_evidence(run, diagnosis, log))
            }
            _ => None,
        };
        Ok(Vec::from_iter(evidence.map(|evidence| Failure::attributed(evidence).into())))
    }
}
