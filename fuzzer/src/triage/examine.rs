//! Runs a case in fresh processes, and says which bugs it shows. Nothing becomes a finding any other way.

use super::diagnose::{Diagnoser, is_refused_allocation, is_stack_overflow};
use super::report::{self, Report, Source};
use crate::abi::traits;
use crate::model::{Case, Diagnosis, Finding, Kind, Variant};
use crate::store::Evidence;
use crate::target::{Ending, Executor, Options, Target};
use anyhow::Result;
use bytesize::ByteSize;
use std::collections::HashSet;
use std::sync::Arc;

/// A hang has to last this many times the timeout, so that an input near the limit is not one.
const HANG_MARGIN: u32 = 2;
/// Sanitizers slow the twin by about this much.
pub const TWIN_SLOWDOWN: u32 = 5;

pub struct Examiner {
    diagnoser: Arc<Diagnoser>,
    /// Leaks that the target's set-up makes, whatever the input.
    setup_leaks: Option<HashSet<String>>,
}

pub struct Examination {
    /// How the fast variant ended.
    pub ending: Ending,
    pub bugs: Vec<Evidence>,
}

impl Examination {
    /// The evidence that is this finding, and the rest. An edit may have moved its line, and with that its key.
    pub fn split(mut self, finding: &Finding) -> (Option<Evidence>, Vec<Evidence>) {
        let position = |matches: &dyn Fn(&Diagnosis) -> bool| self.bugs.iter().position(|bug| matches(&bug.diagnosis));
        let same = position(&|other| other.key == finding.diagnosis.key)
            .or_else(|| position(&|other| other.title == finding.diagnosis.title));
        (same.map(|index| self.bugs.remove(index)), self.bugs)
    }
}

/// What one variant did with a case's last input.
struct Run {
    ending: Ending,
    reports: Vec<Report>,
    refused_memory: bool,
    /// The first of the earlier inputs that went wrong by itself.
    earlier_failure: Option<usize>,
    output: Vec<u8>,
}

impl Run {
    fn of(executor: &mut Executor, case: &Case, options: Options) -> Result<Self> {
        let results = executor.run_inputs(case.inputs(), &Options { examine: true, ..options })?;
        let last = case.earlier.len();
        let text = results.report(last);
        let (ending, reports) = (results.outcomes[last].ending, report::parse(text));
        let is_memory_error = |text| report::parse(text).iter().any(|report| report.source == Source::Memory);
        let earlier_failure =
            results.incidents.iter().find(|incident| incident.slot < last && is_memory_error(&incident.report));
        let earlier_failure = earlier_failure.map(|incident| incident.slot);
        Ok(Self {
            ending,
            reports,
            refused_memory: report::refused_memory(text),
            earlier_failure,
            output: results.output,
        })
    }

    fn first(&self, sources: &[Source]) -> Option<&Report> {
        self.reports.iter().find(|report| sources.contains(&report.source))
    }
}

impl Examiner {
    pub fn new(diagnoser: Arc<Diagnoser>) -> Self {
        Self { diagnoser, setup_leaks: None }
    }

    pub fn examine(&mut self, target: &mut Target, case: &Case) -> Result<Examination> {
        let limits = target.launch.spec.limits;
        let fast = Run::of(&mut target.fast, case, Options::within(limits.timeout() * HANG_MARGIN))?;
        target.brief_twin()?;
        let was_stopped = matches!(fast.ending, Ending::TimedOut | Ending::OverMemory);
        let twin = match target.twin.has(traits::SANITIZER) {
            // What went wrong before a hang shows early in the twin, or not at all.
            true if was_stopped => Some(Run::of(&mut target.twin, case, Options::within(limits.timeout() / 4))?),
            true => {
                let check_leaks = can_leak(target);
                Some(Run::of(
                    &mut target.twin,
                    case,
                    Options { check_leaks, ..Options::within(limits.timeout() * TWIN_SLOWDOWN) },
                )?)
            }
            false => None,
        };
        // Where an earlier input corrupts memory, the crash that follows is only its symptom.
        if let Some(index) = twin.as_ref().and_then(|twin| twin.earlier_failure) {
            return self
                .examine(target, &Case { input: case.earlier[index].clone(), earlier: case.earlier[..index].into() });
        }
        let evidence = |diagnosis, run: &Run| Evidence {
            diagnosis,
            case: case.clone(),
            output: run.output.clone(),
            reproducible: true,
        };
        let only = |bug| Ok(Examination { ending: fast.ending, bugs: vec![bug] });

        let fast_crashed = matches!(fast.ending, Ending::Crashed(_));
        if let Some(twin) = &twin
            && let Some(report) = twin.first(&[Source::Memory, Source::Signal, Source::Thread])
        {
            // The twin has larger frames, and its own limit on allocations.
            let may_be_the_twins_fault =
                is_stack_overflow(report) || report.source == Source::Signal && twin.refused_memory;
            if !is_refused_allocation(report) && (fast_crashed || !may_be_the_twins_fault) {
                return only(evidence(self.diagnoser.diagnose(report, Variant::Twin, &twin.output), twin));
            }
        }
        if let Some(diagnosis) = self.diagnose_fast(target, &fast) {
            return only(evidence(diagnosis, &fast));
        }
        let Some(twin) = twin.filter(|twin| !twin.refused_memory) else {
            return Ok(Examination { ending: fast.ending, bugs: Vec::new() });
        };
        let undefined = twin.reports.iter().filter(|report| report.source == Source::Undefined);
        let mut diagnoses: Vec<_> =
            undefined.map(|report| self.diagnoser.diagnose(report, Variant::Twin, &[])).collect();
        diagnoses.extend(self.leaks_in(target, &twin.reports)?);
        let mut seen = HashSet::new();
        diagnoses.retain(|diagnosis| seen.insert(diagnosis.key.clone()));
        Ok(Examination {
            ending: fast.ending,
            bugs: diagnoses.into_iter().map(|diagnosis| evidence(diagnosis, &twin)).collect(),
        })
    }

    fn diagnose_fast(&self, target: &Target, run: &Run) -> Option<Diagnosis> {
        let limits = target.launch.spec.limits;
        match run.ending {
            Ending::Crashed(signal) => {
                // A thread whose stack runs out, for one, dies without a report.
                let name =
                    nix::sys::signal::Signal::try_from(i32::from(signal)).map_or("", |signal| &signal.as_str()[3..]);
                let bare = report::parse(&format!("ERROR: Signal: {name}"));
                Some(self.diagnoser.diagnose(
                    run.first(&[Source::Signal]).or(bare.first())?,
                    Variant::Fast,
                    &run.output,
                ))
            }
            Ending::TimedOut => {
                let limit = humantime::format_duration(limits.timeout() * HANG_MARGIN);
                Some(self.diagnoser.diagnose_stopped(Kind::Hang, format!("still running after {limit}"), &run.reports))
            }
            Ending::OverMemory => {
                let message = format!("used more than {}", ByteSize(limits.memory));
                Some(self.diagnoser.diagnose_stopped(Kind::OutOfMemory, message, &run.reports))
            }
            _ => None,
        }
    }

    /// The leaks that are left once a fresh twin has run these inputs.
    pub(super) fn leaks_after(&mut self, target: &mut Target, inputs: &[Vec<u8>]) -> Result<Vec<Diagnosis>> {
        let options = Options {
            fresh: true,
            check_leaks: true,
            ..Options::within(target.launch.spec.limits.timeout() * TWIN_SLOWDOWN)
        };
        let results = target.twin.run_inputs(inputs.iter().map(Vec::as_slice), &options)?;
        self.leaks_in(target, &report::parse(results.report(inputs.len() - 1)))
    }

    fn leaks_in(&mut self, target: &mut Target, reports: &[Report]) -> Result<Vec<Diagnosis>> {
        let mut leaks = self.root_leaks(reports);
        if !leaks.is_empty() && self.setup_leaks.is_none() {
            let reports = report::parse(&target.twin.leaks_of_setup()?);
            self.setup_leaks = Some(self.root_leaks(&reports).into_iter().map(|leak| leak.key).collect());
        }
        leaks.retain(|leak| !self.setup_leaks.as_ref().is_some_and(|setup| setup.contains(&leak.key)));
        Ok(leaks)
    }

    /// Blocks that only other leaked blocks point to are part of the same leak. A cycle has no other kind.
    fn root_leaks(&self, reports: &[Report]) -> Vec<Diagnosis> {
        let of_class =
            |class| reports.iter().filter(move |report| report.source == Source::Leak && report.class == class);
        let diagnose = |report| self.diagnoser.diagnose(report, Variant::Twin, &[]);
        match of_class("Direct").next() {
            Some(_) => of_class("Direct").map(diagnose).collect(),
            None => of_class("Indirect").map(diagnose).min_by_key(|leak| leak.key.clone()).into_iter().collect(),
        }
    }
}

/// Memory that is left when a whole program exits is no leak.
pub fn can_leak(target: &Target) -> bool {
    target.twin.has(traits::HARNESS) && target.twin.has(traits::LEAK_SANITIZER)
}
