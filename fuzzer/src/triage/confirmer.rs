//! Runs a case in fresh processes, and says which bugs it shows. Nothing becomes a finding any other way.

use super::diagnose::Diagnoser;
use super::faulted;
use super::leaks::can_leak;
use super::mismatch::{self, Verdict};
use super::report::{self, Report, Source};
use crate::abi::faults::{Trace, trace};
use crate::exec::{Advice, Batch, Capability, Detail, Ending, Executor, Options, Probe, Results, Target};
use crate::fault::Place;
use crate::model::{Case, Diagnosis, Evidence, Excerpt, Fault, Finding, Kind, Remark, Reproduction, Variant};
use anyhow::{Context, Result};
use bytesize::ByteSize;
use std::collections::HashSet;
use std::sync::Arc;

/// A hang has to last this many times the timeout, so that an input near the limit is not one.
pub const HANG_MARGIN: u32 = 2;
/// Sanitizers slow the twin by about this much.
pub const TWIN_SLOWDOWN: u32 = 5;

/// How often a finding's case is run, to measure how often it fails.
pub const TRIES: u32 = 10;
/// How often a file is run before it is said to pass.
const FILE_TRIES: u32 = 3;

pub struct Confirmer {
    pub(super) diagnoser: Arc<Diagnoser>,
    /// Leaks that the target's set-up makes, whatever the input.
    pub(super) setup_leaks: Option<HashSet<String>>,
    /// The keys of a foreign program's bugs that have shown when it was started anew.
    confirmed: HashSet<String>,
}

pub struct Examination {
    pub ending: Ending,
    pub bugs: Vec<Evidence>,
    /// The fast variant, if that is enough to show them.
    pub cheapest: Variant,
    /// What the target printed, if there is no bug.
    pub output: Vec<u8>,
    /// Those of the case's faults that happened.
    pub fired: Vec<Fault>,
    pub remark: Option<Remark>,
    pub(super) trace: Trace,
    /// It was stopped while it was blocked in a wait that would have ended.
    pub(super) is_waiting: bool,
}

/// What came of running a case again.
pub struct Replayed {
    /// The finding that it is the case of, if that showed.
    pub same: Option<Evidence>,
    pub others: Vec<Evidence>,
    pub ending: Ending,
    pub output: Vec<u8>,
    /// Every fault in the case happened, and every program that the bug needs was there. Otherwise it says nothing that the bug did not show.
    pub is_tested: bool,
}

/// An edit may have moved the finding's line within its function, and with that its key.
fn has_moved(old: &Diagnosis, new: &Diagnosis) -> bool {
    let words = |excerpt: &Excerpt| -> HashSet<String> {
        let line = excerpt.own_line().unwrap_or_default();
        line.split(|character: char| !character.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .map(String::from)
            .collect()
    };
    // The edit may have been an attempt at a fix, so most of the line's words are enough.
    let same_lines = old
        .source
        .iter()
        .zip(&new.source)
        .map(|(old, new)| (words(old), words(new)))
        .all(|(old, new)| old.intersection(&new).count() * 2 >= old.union(&new).count());
    let causes = [old, new].map(|diagnosis| diagnosis.cause.as_ref().map(|frame| &frame.function));
    old.title == new.title && same_lines && (causes[0] == causes[1] || old.cwe.is_none())
}

fn position_of(finding: &Finding, bugs: &[Evidence]) -> Option<usize> {
    let same = bugs.iter().position(|bug| bug.diagnosis.key == finding.diagnosis.key);
    same.or_else(|| bugs.iter().position(|bug| has_moved(&finding.diagnosis, &bug.diagnosis)))
}

/// What one variant did with a case's last input.
#[derive(Clone)]
struct Run {
    text: String,
    ending: Ending,
    reports: Vec<Report>,
    refused_memory: bool,
    /// The first of the earlier inputs that went wrong by itself.
    earlier_failure: Option<usize>,
    output: Vec<u8>,
    conversation: String,
    trace: Trace,
}

impl Run {
    fn of(executor: &mut dyn Executor, case: &Case, options: Options) -> Result<Self> {
        let mut results = Results::default();
        executor.run_settled(&mut Batch::of_bound(case), &options.detail(Detail::Evidence), &mut results)?;
        let last = case.earlier.len();
        let text = results.report(last);
        let (ending, reports) = (results.outcomes[last].ending, report::parse(text));
        let is_memory_error = |text| report::parse(text).iter().any(|report| report.source == Source::Memory);
        let earlier_failure =
            results.incidents.iter().find(|incident| incident.slot < last && is_memory_error(&incident.report));
        let earlier_failure = earlier_failure.map(|incident| incident.slot);
        Ok(Self {
            text: text.into(),
            ending,
            reports,
            refused_memory: report::refused_memory(text),
            earlier_failure,
            trace: results.trace(last),
            output: results.output,
            conversation: results.conversation,
        })
    }

    fn first(&self, sources: &[Source]) -> Option<&Report> {
        self.reports.iter().find(|report| sources.contains(&report.source))
    }
}

impl Confirmer {
    pub fn new(target: &Target) -> Self {
        let diagnoser = Arc::new(Diagnoser::new(target.launch.build.clone()));
        Self { diagnoser, setup_leaks: None, confirmed: HashSet::new() }
    }

    /// A foreign program never asked to be forked, so each of its bugs has to show without that too.
    pub fn examine(&mut self, target: &mut Target, case: &Case) -> Result<Examination> {
        if !case.faults.is_empty() {
            return self.examine_with_faults(target, case);
        }
        let keys = |examination: &Examination| {
            HashSet::from_iter(examination.bugs.iter().map(|bug| bug.diagnosis.key.clone()))
        };
        let first = self.examine_once(target, case, &[])?;
        if !target.fast.has(Capability::UnaskedFork) || keys(&first).is_subset(&self.confirmed) {
            return Ok(first);
        }
        target.fast.advise(Advice::RestartEachRun(true));
        let again = self.examine_once(target, case, &[])?;
        target.fast.advise(Advice::RestartEachRun(keys(&again) != keys(&first)));
        self.confirmed.extend(keys(&again));
        Ok(again)
    }

    /// `places` are those of the case's faults.
    pub(super) fn examine_once(&mut self, target: &mut Target, case: &Case, places: &[Place]) -> Result<Examination> {
        let timeout = target.launch.spec.limits.timeout();
        let on_twin = |target: &mut Target, timeout| {
            let options = Options::within(timeout).probe(if can_leak(target) { Probe::Leaks } else { Probe::None });
            Run::of(&mut *target.twin, case, options)
        };
        // What went wrong before a hang shows early in the twin, or not at all.
        let mut twin = target.has_sanitizer_twin().then(|| on_twin(target, timeout / 4)).transpose()?;
        let is_certain = |twin: &Run| {
            twin.first(&[Source::Memory, Source::Signal, Source::Thread]).is_some_and(|report| {
                report.source != Source::Signal && !report.is_refused_allocation() && !report.is_stack_overflow()
            })
        };
        // The fast variant shows which plug-ins the twin needs the twins of.
        let fast = match &twin {
            Some(twin) if is_certain(twin) => None,
            _ => Some(Run::of(&mut *target.fast, case, Options::within(timeout * HANG_MARGIN))?),
        };
        let has_new_plugins = target.brief_twin()?;
        if let Some(fast) = &fast {
            let was_stopped = matches!(fast.ending, Ending::TimedOut | Ending::OverMemory);
            if !target.twin.has(Capability::SeparateBuild) {
                // Its one variant has whatever sanitizer there is.
                let may_leak = can_leak(target) && matches!(fast.ending, Ending::Exited(0));
                twin = Some(if may_leak { on_twin(target, timeout * TWIN_SLOWDOWN)? } else { fast.clone() });
            } else if twin.as_ref().is_some_and(|twin| has_new_plugins || twin.ending == Ending::TimedOut)
                && !was_stopped
            {
                twin = Some(on_twin(target, timeout * TWIN_SLOWDOWN)?);
            }
        }
        // Where an earlier input corrupts memory, the crash that follows is only its symptom.
        if let Some(index) = twin.as_ref().and_then(|twin| twin.earlier_failure) {
            let faults = case.faults.iter().filter(|_| case.faulted_slot() == index);
            let faults = faults.map(|fault| Fault { earlier: false, ..fault.clone() }).collect();
            let earlier = Case {
                input: case.earlier[index].clone(),
                earlier: case.earlier[..index].into(),
                faults,
                stress: None,
            };
            return self.examine_once(target, &earlier, places);
        }
        let mut examination = self.judge(target, case, places, fast.as_ref(), twin.as_ref())?;
        // A further build is slower and larger, so only the target itself can show that a limit is reached.
        if target.launch.is_further {
            let is_limit =
                |bug: &Diagnosis| matches!(bug.kind, Kind::Hang | Kind::OutOfMemory) || bug.class() == "stack-overflow";
            examination.bugs.retain(|bug| !is_limit(&bug.diagnosis));
            examination.bugs.iter_mut().for_each(|bug| bug.diagnosis.build = Some(target.launch.spec.name()));
        }
        Ok(examination)
    }

    /// Examines a case wherever the `wanted` bug shows, or else on the target, its further builds and its reference until
    /// one has a bug. With it comes whether the wanted one could have shown.
    pub(super) fn examine_for(
        &mut self,
        target: &mut Target,
        case: &Case,
        wanted: Option<&Diagnosis>,
    ) -> Result<(Examination, bool)> {
        if let Some(wanted) = wanted.filter(|wanted| wanted.kind != Kind::Mismatch) {
            return match target.showing(wanted)? {
                Some(build) => {
                    let has_sanitizer = build.twin.has(Capability::Sanitizer);
                    Ok((self.examine(build, case)?, has_sanitizer || !wanted.needs_sanitizer()))
                }
                None => Ok((self.examine(target, case)?, false)),
            };
        }
        let mut examination = self.examine(target, case)?;
        let has_failed = |bugs: &[Evidence]| bugs.iter().any(|bug| bug.diagnosis.kind < Kind::Leak);
        for build in target.also()?.iter_mut().filter(|_| wanted.is_none()) {
            if examination.bugs.is_empty() {
                examination.bugs = self.examine(build, case)?.bugs;
            }
        }
        let verdict = match target.pair()? {
            Some(pair) if !has_failed(&examination.bugs) => {
                mismatch::examine(pair, &self.diagnoser, &case.input, wanted)?
            }
            Some(_) => Verdict::Agree,
            None => Verdict::Unknown,
        };
        let is_tested = wanted.is_none() || !matches!(verdict, Verdict::Unknown);
        if let Verdict::Disagree(bug) = verdict {
            examination.bugs.push(*bug);
        }
        Ok((examination, is_tested))
    }

    fn judge(
        &mut self,
        target: &mut Target,
        case: &Case,
        places: &[Place],
        fast: Option<&Run>,
        twin: Option<&Run>,
    ) -> Result<Examination> {
        let diagnoser = self.diagnoser.clone();
        let found = |diagnoses: Vec<Diagnosis>, run: &Run, cheapest| {
            let evidence = |diagnosis: Diagnosis| {
                let log = diagnoser.symbolize(&run.text, diagnosis.variant);
                Evidence {
                    conversation: run.conversation.clone(),
                    ..Evidence::of_one_run(diagnosis, case.clone(), run.output.clone(), log)
                }
            };
            let Run { ending, output, trace, reports, .. } = fast.unwrap_or(run);
            // A run that spins is sampled many times.
            let is_blocked = reports.iter().filter(|report| report.source == Source::Sample).count() <= 2;
            Ok(Examination {
                ending: *ending,
                bugs: diagnoses.into_iter().map(evidence).collect(),
                cheapest,
                output: output.clone(),
                fired: Vec::new(),
                remark: None,
                trace: *trace,
                is_waiting: is_blocked && trace.flags & trace::WAITING != 0,
            })
        };
        let fast_crashed = fast.is_some_and(|fast| matches!(fast.ending, Ending::Crashed(_)));
        if let Some(twin) = twin
            && let Some(report) = twin.first(&[Source::Memory, Source::Signal, Source::Thread])
        {
            // The twin has larger frames, and its own limit on allocations.
            let may_be_the_twins_fault =
                report.is_stack_overflow() || report.source == Source::Signal && twin.refused_memory;
            if !report.is_refused_allocation() && (fast_crashed || !may_be_the_twins_fault) {
                let cheapest = if fast_crashed { Variant::Fast } else { Variant::Twin };
                return found(vec![diagnoser.diagnose(report, Variant::Twin, &twin.output)], twin, cheapest);
            }
        }
        let fast = fast.context("neither variant ran")?;
        if let Some(diagnosis) = self.diagnose_fast(target, fast) {
            return found(vec![diagnosis], fast, Variant::Fast);
        }
        let Some(twin) = twin.filter(|twin| !twin.refused_memory) else {
            return found(Vec::new(), fast, Variant::Fast);
        };
        let undefined = twin.reports.iter().filter(|report| report.source == Source::Undefined);
        let mut diagnoses: Vec<_> = undefined.map(|report| diagnoser.diagnose(report, Variant::Twin, &[])).collect();
        diagnoses.extend(match places.last().filter(|_| !case.faults.is_empty()) {
            Some(place) => Vec::from_iter(self.leak_after_fault(target, case, place, &twin.reports)?),
            None => self.leaks_in(target, &twin.reports)?.into_iter().map(|(_, leak)| leak).collect(),
        });
        let mut seen = HashSet::new();
        diagnoses.retain(|diagnosis| seen.insert(diagnosis.key.clone()));
        found(diagnoses, twin, Variant::Twin)
    }

    /// Examines a case that is expected to fail, several times if it does not at once.
    pub fn replay(&mut self, target: &mut Target, case: &Case, finding: Option<&Finding>) -> Result<Replayed> {
        let (mut tries, mut failures, mut same, mut is_tested) = (0, 0, None, false);
        let (mut case, mut may_have_moved) = (case.clone(), !case.faults.is_empty());
        loop {
            let (Examination { mut bugs, ending, output, fired, .. }, could_show) =
                self.examine_for(target, &case, finding.map(|finding| &finding.diagnosis))?;
            is_tested |= could_show && fired.len() == case.faults.len();
            let position = finding.and_then(|finding| position_of(finding, &bugs));
            if std::mem::take(&mut may_have_moved)
                && let Some(finding) = finding.filter(|_| position.is_none())
                && let Some(moved) = self.find_moved_faults(target, &case, finding, is_tested)?
            {
                case = moved;
                continue;
            }
            tries += 1;
            let Some(finding) = finding else {
                if bugs.is_empty() && tries < FILE_TRIES {
                    continue;
                }
                bugs.iter_mut().for_each(|bug| bug.reproduction.tries = tries);
                return Ok(Replayed { same: None, others: bugs, ending, output, is_tested });
            };
            if let Some(index) = position {
                (same, failures) = (Some(bugs.remove(index)), failures + 1);
            }
            let is_settled = finding.reproducible && tries == 1 && (failures == 1 || !bugs.is_empty());
            if is_settled || tries == TRIES || matches!(ending, Ending::TimedOut | Ending::OverMemory) {
                let same = same.map(|evidence| Evidence { reproduction: Reproduction { tries, failures }, ..evidence });
                return Ok(Replayed { same, others: bugs, ending, output, is_tested });
            }
        }
    }

    /// The case with its faults where they show the bug after an edit. Failing that, and unless the case as it is
    /// `has_fired`, with them on calls that ask for the same as before.
    fn find_moved_faults(
        &mut self,
        target: &mut Target,
        case: &Case,
        finding: &Finding,
        has_fired: bool,
    ) -> Result<Option<Case>> {
        let details = |faults: &[Fault]| Vec::from_iter(faults.iter().map(|fault| fault.detail));
        let mut alike = None;
        for moved in faulted::alternatives(target, case)? {
            let Examination { bugs, fired, .. } = self.examine(target, &moved)?;
            if position_of(finding, &bugs).is_some() {
                return Ok(Some(moved));
            }
            alike = alike.or((!has_fired && details(&fired) == details(&case.faults)).then_some(moved));
        }
        Ok(alike)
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
}
