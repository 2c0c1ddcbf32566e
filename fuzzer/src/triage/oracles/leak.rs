//! Leaks: those of LeakSanitizer's reports that an input or a fault is to blame for.

use super::{Context, Failure, Judgement, Oracle};
use crate::exec::{Options, Probe, Target};
use crate::fault::Place;
use crate::model::{Case, Diagnosis, Variant};
use crate::triage::diagnosis::Diagnoser;
use crate::triage::diagnosis::report::{self, Report, Source};
use crate::triage::observe::Observation;
use crate::triage::rules::TWIN_SLOWDOWN;
use anyhow::Result;
use std::collections::HashSet;

#[derive(Default)]
pub struct Leak {
    /// The keys of the leaks that the target's set-up makes, whatever the input. They are looked up at the first leak.
    of_setup: Option<HashSet<String>>,
}

type Diagnosed<'a> = (&'a Report, Diagnosis);

impl Oracle for Leak {
    fn judge(&mut self, observation: &Observation, context: &mut Context) -> Result<Vec<Judgement>> {
        let Some(twin) = observation.input_runs().and_then(|runs| runs.undisturbed_twin()) else {
            return Ok(Vec::new());
        };
        let (Context { target, diagnoser, .. }, case) = (context, &observation.case);
        let leaks = self.among(target, diagnoser, &twin.reports)?;
        let last_fault = observation.injection.as_ref().and_then(|injection| injection.calls.last());
        let leaks = match last_fault.filter(|_| !case.faults.is_empty() && !leaks.is_empty()) {
            Some((_, place)) => Vec::from_iter(self.after_fault(target, diagnoser, case, place, leaks)?),
            None => leaks.into_iter().map(|(_, leak)| leak).collect(),
        };
        Ok(leaks.into_iter().map(|leak| Failure::attributed(twin.evidence(diagnoser, leak, case)).into()).collect())
    }
}

impl Leak {
    /// Runs these inputs in a new process of the twin, and returns the leaks that are left after the last.
    pub fn after_inputs(
        &mut self,
        target: &mut Target,
        diagnoser: &Diagnoser,
        inputs: &[&[u8]],
    ) -> Result<Vec<Diagnosis>> {
        let Some(last) = inputs.len().checked_sub(1) else { return Ok(Vec::new()) };
        let options = Options::within(target.launch.spec.limits.timeout() * TWIN_SLOWDOWN).fresh().probe(Probe::Leaks);
        let reports = report::parse(target.twin.run_inputs(inputs.iter().copied(), &options)?.report(last));
        Ok(self.among(target, diagnoser, &reports)?.into_iter().map(|(_, leak)| leak).collect())
    }

    /// The leaks in these reports, without those of the target's set-up.
    fn among<'a>(
        &mut self,
        target: &mut Target,
        diagnoser: &Diagnoser,
        reports: &'a [Report],
    ) -> Result<Vec<Diagnosed<'a>>> {
        let mut leaks = roots(diagnoser, reports);
        if !leaks.is_empty() && self.of_setup.is_none() {
            let reports = report::parse(&target.twin.leaks_of_setup()?);
            self.of_setup = Some(roots(diagnoser, &reports).into_iter().map(|(_, leak)| leak.key).collect());
        }
        leaks.retain(|(_, leak)| leak.frames.iter().all(|frame| frame.function != "LLVMFuzzerInitialize"));
        leaks.retain(|(_, leak)| !self.of_setup.as_ref().is_some_and(|keys| keys.contains(&leak.key)));
        Ok(leaks)
    }

    /// Keeps only leaks that the case does not have without its faults, the last of which was at `place`. An error path is
    /// one bug however many blocks it loses, so the result is the leak whose owner is nearest to the fault.
    fn after_fault(
        &mut self,
        target: &mut Target,
        diagnoser: &Diagnoser,
        case: &Case,
        place: &Place,
        leaks: Vec<Diagnosed>,
    ) -> Result<Option<Diagnosis>> {
        let without = self.after_inputs(target, diagnoser, &Vec::from_iter(case.inputs()))?;
        let new = leaks.into_iter().filter(|(_, leak)| without.iter().all(|other| other.key != leak.key));
        let distance = |leak: &Diagnosis| {
            let owner = leak
                .frame()
                .and_then(|owner| place.stack.iter().position(|symbol| symbol.frame.function == owner.function));
            (owner.unwrap_or(usize::MAX), leak.frame().and_then(|frame| frame.line))
        };
        Ok(new
            .map(|(report, _)| diagnoser.diagnose_after(report, Variant::Twin, &[], &place.stack))
            .min_by_key(distance))
    }
}

/// The direct leaks. An indirect leak is a block that only other leaked blocks point to, and belongs to their leak. A
/// cycle has only indirect leaks, and one of them then stands for all.
fn roots<'a>(diagnoser: &Diagnoser, reports: &'a [Report]) -> Vec<Diagnosed<'a>> {
    let of_class = |class| reports.iter().filter(move |report| report.source == Source::Leak && report.class == class);
    let diagnose = |report| (report, diagnoser.diagnose(report, Variant::Twin, &[]));
    match of_class("Direct").next() {
        Some(_) => of_class("Direct").map(diagnose).collect(),
        None => of_class("Indirect").map(diagnose).min_by_key(|(_, leak)| leak.key.clone()).into_iter().collect(),
    }
}
