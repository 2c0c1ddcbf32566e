//! Runs an input on the two variants of a target.

use super::faults::{self, without_faults};
use super::{Observation, Runs};
use crate::abi::faults::{Trace, trace};
use crate::abi::request;
use crate::exec::{Batch, Capability, Detail, Ending, Executor, Options, Probe, Results, Target};
use crate::fault::loss::Behaviour;
use crate::model::{Case, Diagnosis, Evidence, Fault, Variant};
use crate::triage::diagnosis::Diagnoser;
use crate::triage::diagnosis::report::{self, Report, Source};
use crate::triage::rules::{HANG_MARGIN, TWIN_SLOWDOWN};
use anyhow::{Context, Result};
use std::cell::OnceCell;

/// At least one of the variants has run.
pub struct InputRuns {
    /// None if the twin has shown a memory error that needs no second opinion.
    pub fast: Option<Run>,
    /// None if the twin has no sanitizer.
    pub twin: Option<Run>,
    comparison: OnceCell<Option<Comparison>>,
}

/// What one variant did with a case's last input.
#[derive(Clone)]
pub struct Run {
    pub ending: Ending,
    /// What the sanitizers and the runtime wrote, and the reports in that text.
    pub text: String,
    pub reports: Vec<Report>,
    pub output: Vec<u8>,
    pub trace: Trace,
    conversation: String,
    /// The first of the case's earlier inputs that had a memory error of its own.
    earlier_failure: Option<usize>,
}

/// What the fast variant does with a case's faults and without them.
pub struct Comparison {
    pub run: Run,
    pub faulted: Behaviour,
    pub plain: Behaviour,
}

/// Whether leaks can be found in this target.
pub fn can_leak(target: &Target) -> bool {
    !target.launch.is_further && target.twin.has(Capability::LeakCheck)
}

/// Returns None if the case has faults, and none of them fires.
pub fn observe(target: &mut Target, case: &Case) -> Result<Option<Observation>> {
    let injection = faults::bind(target, case)?;
    let mut case = match &injection {
        Some(injection) => Case { faults: injection.faults(), ..case.clone() },
        None if case.faults.is_empty() => case.clone(),
        None => return Ok(None),
    };
    let mut runs = InputRuns::of(target, &case)?;
    // Where an earlier input corrupts memory, the crash that follows is only a symptom. The case then ends at that input.
    while let Some(index) = runs.twin.as_ref().and_then(|twin| twin.earlier_failure) {
        let faults = case.faults.iter().filter(|_| case.faulted_slot() == index);
        let faults = faults.map(|fault| Fault { earlier: false, ..fault.clone() }).collect();
        case = Case { earlier: case.earlier[..index].into(), faults, ..Case::of(&case.earlier[index]) };
        runs = InputRuns::of(target, &case)?;
    }
    Ok(Some(Observation { case, injection, ending: runs.main()?.ending, runs: Runs::Input(Box::new(runs)) }))
}

impl Run {
    fn of(executor: &mut dyn Executor, case: &Case, options: Options) -> Result<Self> {
        let mut results = Results::default();
        executor.run_settled(&mut Batch::of_bound(case), &options.detail(Detail::Evidence), &mut results)?;
        Ok(Self::from_results(&results, case))
    }

    fn from_results(results: &Results, case: &Case) -> Self {
        let last = case.earlier.len();
        let mut earlier = results.incidents.iter().filter(|incident| incident.slot < last);
        Self {
            ending: results.outcomes[last].ending,
            text: results.report(last).into(),
            reports: report::parse(results.report(last)),
            output: results.output.clone(),
            trace: results.trace(last),
            conversation: results.conversation.clone(),
            earlier_failure: earlier
                .find(|incident| report::has_memory_error(&incident.report))
                .map(|first| first.slot),
        }
    }

    /// The first report from one of these sources.
    pub fn first(&self, sources: &[Source]) -> Option<&Report> {
        self.reports.iter().find(|report| sources.contains(&report.source))
    }

    pub fn fatal_report(&self) -> Option<&Report> {
        self.first(&[Source::Memory, Source::Signal, Source::Thread])
    }

    /// Whether a sanitizer made an allocation fail. What the program did next may then be no bug of its own.
    pub fn was_refused_memory(&self) -> bool {
        report::refused_memory(&self.text)
    }

    pub fn evidence(&self, diagnoser: &Diagnoser, diagnosis: Diagnosis, case: &Case) -> Evidence {
        let log = diagnoser.symbolize(&self.text, diagnosis.variant);
        Evidence {
            conversation: self.conversation.clone(),
            ..Evidence::of_one_run(diagnosis, case.clone(), self.output.clone(), log)
        }
    }
}

impl InputRuns {
    fn of(target: &mut Target, case: &Case) -> Result<Self> {
        let timeout = target.launch.spec.limits.timeout();
        let on_twin = |target: &mut Target, timeout| {
            let options = Options::within(timeout).probe(if can_leak(target) { Probe::Leaks } else { Probe::None });
            Run::of(&mut *target.twin, case, options)
        };
        // The twin gets a short timeout first. A memory error that leads to a hang shows early, or not at all.
        let mut twin = target.has_sanitizer_twin().then(|| on_twin(target, timeout / 4)).transpose()?;
        let is_certain = twin.as_ref().and_then(Run::fatal_report).is_some_and(|report| {
            report.source != Source::Signal && !report.is_refused_allocation() && !report.is_stack_overflow()
        });
        let on_fast = || Run::of(&mut *target.fast, case, Options::within(timeout * HANG_MARGIN));
        let fast = (!is_certain).then(on_fast).transpose()?;
        // The fast variant's run may have loaded plug-ins, whose twins the twin did not have yet.
        let has_new_plugins = target.brief_twin()?;
        if let Some(fast) = &fast {
            let is_incomplete = |twin: &Run| has_new_plugins || twin.ending == Ending::TimedOut;
            if !target.twin.has(Capability::SeparateBuild) {
                // The one build has whatever sanitizer there is. It runs again only to be checked for leaks.
                let may_leak = can_leak(target) && fast.ending == Ending::Exited(0);
                twin = Some(if may_leak { on_twin(target, timeout * TWIN_SLOWDOWN)? } else { fast.clone() });
            } else if twin.as_ref().is_some_and(is_incomplete) && !fast.ending.was_stopped() {
                twin = Some(on_twin(target, timeout * TWIN_SLOWDOWN)?);
            }
        }
        Ok(Self { fast, twin, comparison: OnceCell::new() })
    }

    /// The fast variant's run, or else the twin's.
    pub fn main(&self) -> Result<&Run> {
        self.fast.as_ref().or(self.twin.as_ref()).context("neither variant ran")
    }

    pub fn has_fast_crashed(&self) -> bool {
        self.fast.as_ref().is_some_and(|fast| matches!(fast.ending, Ending::Crashed(_)))
    }

    /// The twin's run, unless the twin's own limit on memory has changed what the program did.
    pub fn undisturbed_twin(&self) -> Option<&Run> {
        self.twin.as_ref().filter(|twin| !twin.was_refused_memory())
    }

    /// Runs the case with and without its faults, the first time that an oracle asks. Returns None where a comparison
    /// could show nothing.
    pub fn comparison(&self, target: &mut Target, case: &Case) -> Result<Option<&Comparison>> {
        if let Some(comparison) = self.comparison.get() {
            return Ok(comparison.as_ref());
        }
        let Run { ending, trace, .. } = self.main()?;
        let is_comparable = match ending {
            _ if case.faults.is_empty() => false,
            Ending::Killed(signal) if i32::from(*signal) == libc::SIGPIPE => false,
            // A harness has no output to judge, so only a second close is of interest.
            _ if target.fast.has(Capability::Persistent) => {
                !matches!(ending, Ending::Exited(_)) && trace.flags & trace::CLOSED_TWICE != 0
            }
            _ => true,
        };
        let compare = || -> Result<_> {
            let (run, faulted) = behaviour_of(target, case, request::BY_FINGERPRINT)?;
            Ok(Comparison { run, faulted, plain: behaviour_of(target, &without_faults(case), 0)?.1 })
        };
        let comparison = is_comparable.then(compare).transpose()?;
        Ok(self.comparison.get_or_init(|| comparison).as_ref())
    }
}

/// Runs a case on the fast variant with these [`request`] flags, and returns what it printed and wrote.
pub fn behaviour_of(target: &mut Target, case: &Case, flags: u32) -> Result<(Run, Behaviour)> {
    let results = faults::run(target, Variant::Fast, case, flags, Detail::Evidence)?;
    let run = Run::from_results(&results, case);
    let has_succeeded = run.ending == Ending::Exited(0);
    let behaviour = Behaviour { has_succeeded, trace: run.trace, files: results.file_notes, printed: results.output };
    Ok((run, behaviour))
}
