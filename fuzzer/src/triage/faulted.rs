//! Examines a case that has faults: finds its calls in both variants, and gives the verdict on what follows.

use super::confirmer::{Confirmer, Examination, TWIN_SLOWDOWN};
use super::report::{self, Source};
use super::story;
use crate::abi::faults::{self, trace};
use crate::abi::request;
use crate::exec::{Batch, Capability, Detail, Ending, Options, Results, Target};
use crate::fault::loss::{self, Behaviour, Difference};
use crate::fault::{self, Place};
use crate::model::{Case, Diagnosis, Evidence, Fault, Kind, Remark, Severity, Variant, Verdict};
use anyhow::Result;

/// After an edit, this many plans are tried in place of one whose lines have moved.
const MAX_ALTERNATIVES: usize = 32;

/// A case whose faults have fired, named by the twin's frames, which are exact.
pub struct Bound {
    pub case: Case,
    pub places: Vec<Place>,
}

/// Runs a case in a new process. `flags` are [`request`] flags for the run that has the faults.
fn run(target: &mut Target, variant: Variant, case: &Case, flags: u32, examine: bool) -> Result<Results> {
    let timeout = target.launch.spec.limits.timeout() * TWIN_SLOWDOWN;
    let (mut batch, mut results) = (Batch::of_case(case, request::FAULTS | flags), Results::default());
    let options = Options::within(timeout).fresh().detail(if examine { Detail::Evidence } else { Detail::Outcome });
    target.variant(variant).run_settled(&mut batch, &options, &mut results)?;
    Ok(results)
}

/// None if none of them fires.
pub fn bind(target: &mut Target, case: &Case) -> Result<Option<Bound>> {
    let (Some(first), true) = (case.faults.first(), target.fast.has(Capability::Faults)) else { return Ok(None) };
    let mut fire = |case: &Case, variant, flags| -> Result<Bound> {
        let results = run(target, variant, case, request::BIND | flags, false)?;
        target.brief_twin()?;
        let executor = target.variant(variant);
        let describe = |fired: &faults::Fault| {
            let place = executor.fault_place(fired)?;
            Some((Fault { earlier: first.earlier, ..fault::decode(fired, &place, variant)? }, place))
        };
        let (faults, places) = results.fired(case.faulted_slot()).iter().filter_map(describe).unzip();
        Ok(Bound { case: Case { faults, ..case.clone() }, places })
    };
    let mut bound = fire(case, first.variant, 0)?;
    if first.variant == Variant::Fast && !bound.places.is_empty() {
        bound = fire(&bound.case, Variant::Twin, request::BY_FINGERPRINT)?;
    }
    Ok(Some(bound).filter(|bound| !bound.places.is_empty()))
}

/// The case with its faults at each of the calls that an edit may have turned theirs into.
pub fn alternatives(target: &mut Target, case: &Case) -> Result<Vec<Case>> {
    let mut cases = vec![Case { faults: Vec::new(), ..case.clone() }];
    for old in case.faults.iter().filter(|_| target.fast.has(Capability::Faults)).collect::<Vec<_>>() {
        for before in std::mem::take(&mut cases) {
            // The survey has to be of the input that this fault is in.
            let surveyed = if old.earlier && before.faults.is_empty() {
                Case::of(&case.earlier[case.faulted_slot()])
            } else {
                before.clone()
            };
            for reached in run(target, Variant::Twin, &surveyed, request::SURVEY, false)?.reached {
                let Some(place) =
                    target.twin.fault_place(&faults::Fault { context: reached.context, ..Default::default() })
                else {
                    continue;
                };
                if place.function.name() == old.call && fault::anchors(&place.context()) == fault::anchors(&old.context)
                {
                    let moved = Fault {
                        context: place.context(),
                        occurrence: old.occurrence.min(reached.count),
                        ..old.clone()
                    };
                    cases.push(Case { faults: [&before.faults[..], &[moved]].concat(), ..case.clone() });
                }
            }
        }
        cases.truncate(MAX_ALTERNATIVES);
    }
    cases.retain(|other| other.faults.len() == case.faults.len() && other != case);
    Ok(cases)
}

/// Whether the program chose to end here. A failed assertion, or an exception for a mistake, is no such choice.
pub fn is_deliberate(diagnosis: &Diagnosis) -> bool {
    const MISTAKES: [&str; 6] =
        ["logic_error", "out_of_range", "length_error", "invalid_argument", "_access", "bad_function"];
    let says = |text: &&str| diagnosis.message.contains(text);
    match diagnosis.class() {
        "abort" => diagnosis.severity == Severity::Low,
        "out-of-memory" => !says(&"used more than"),
        "uncaught-exception" => !MISTAKES.iter().any(says),
        "panic" => ["Os {", "os error"].iter().any(says),
        _ => false,
    }
}

impl Confirmer {
    pub(super) fn examine_with_faults(&mut self, target: &mut Target, case: &Case) -> Result<Examination> {
        let plain = Case { faults: Vec::new(), ..case.clone() };
        let Some(bound) = bind(target, case)? else {
            return Ok(Examination { fired: Vec::new(), ..self.examine(target, &plain)? });
        };
        let mut examination = self.examine_once(target, &bound.case, &bound.places)?;
        examination.fired.clone_from(&bound.case.faults);
        let remark = |verdict, key: &str, what: &str| {
            Some(Remark { verdict, key: key.into(), story: story::after(&bound, what) })
        };
        let first_site = bound.places[0].context().into_iter().next().unwrap_or_default();
        // A leak has been compared with the plain run already.
        let is_unchecked = |bug: &Evidence| bug.diagnosis.kind != Kind::Leak;
        let without =
            if examination.bugs.iter().any(is_unchecked) { self.examine(target, &plain)?.bugs } else { Vec::new() };
        let has_failed = examination.bugs.iter().any(|bug| bug.diagnosis.kind < Kind::Leak);
        for mut bug in std::mem::take(&mut examination.bugs) {
            let diagnosis = &mut bug.diagnosis;
            if let Some(same) = without.iter().find(|other| other.diagnosis.key == diagnosis.key) {
                examination.bugs.push(same.clone());
            } else if is_deliberate(diagnosis) {
                examination.remark = remark(Verdict::Stops, &diagnosis.key, &story::stop(diagnosis));
            } else if diagnosis.kind == Kind::Hang && examination.is_waiting {
                examination.remark = remark(Verdict::Waits, &diagnosis.key, &story::wait(diagnosis));
            } else {
                story::tell(diagnosis, &bound);
                examination.bugs.push(bug);
            }
        }
        let is_harness = target.fast.has(Capability::Persistent);
        match examination.ending {
            _ if has_failed => {}
            Ending::Killed(signal) if i32::from(signal) == libc::SIGPIPE => {
                examination.remark =
                    remark(Verdict::Stops, &format!("SIGPIPE {first_site}"), "SIGPIPE ended the program");
            }
            Ending::Exited(status) if is_harness => {
                examination.remark =
                    remark(Verdict::Stops, &format!("exit {first_site}"), &format!("it called exit({status})"));
            }
            _ if is_harness && examination.trace.flags & trace::CLOSED_TWICE == 0 => {}
            _ => match self.compare(target, &bound, &plain)? {
                Some(Ok(bug)) => examination.bugs.push(bug),
                Some(Err(what)) => {
                    examination.remark = remark(Verdict::Differs, &format!("differs {first_site}"), &what)
                }
                None => {}
            },
        }
        Ok(examination)
    }

    /// Looks for the harm that no sanitizer sees. An `Err` tells of a difference that is no bug.
    fn compare(
        &mut self,
        target: &mut Target,
        bound: &Bound,
        plain: &Case,
    ) -> Result<Option<Result<Evidence, String>>> {
        let slot = plain.earlier.len();
        let mut observe = |case: &Case, flags| -> Result<_> {
            let mut results = run(target, Variant::Fast, case, flags, true)?;
            let has_succeeded = results.outcomes[slot].ending == Ending::Exited(0);
            let (files, printed) = (std::mem::take(&mut results.file_notes), std::mem::take(&mut results.output));
            Ok((Behaviour { has_succeeded, trace: results.trace(slot), files, printed }, results))
        };
        let ((faulted, results), (without, _)) = (observe(&bound.case, request::BY_FINGERPRINT)?, observe(plain, 0)?);
        let evidence = |mut diagnosis: Diagnosis, log| {
            story::tell(&mut diagnosis, bound);
            let evidence = Evidence::of_one_run(diagnosis, bound.case.clone(), faulted.printed.clone(), log);
            Ok(Some(Ok(Evidence { conversation: results.conversation.clone(), ..evidence })))
        };
        let is_innocent =
            faulted.trace.flags & trace::CLOSED_BLINDLY != 0 || without.trace.flags & trace::CLOSED_TWICE != 0;
        let reports = report::parse(results.report(slot));
        if let Some(report) = reports.iter().find(|report| report.source == Source::Descriptor && !is_innocent) {
            let log = self.diagnoser.symbolize(results.report(slot), Variant::Fast);
            return evidence(self.diagnoser.diagnose(report, Variant::Fast, &[]), log);
        }
        // A run that Squall has ended had not finished with its files.
        let was_ended = results.outcomes[slot].ending == Ending::Returned;
        if !loss::may_differ(&faulted.trace, &without.trace) || !plain.earlier.is_empty() || was_ended {
            return Ok(None);
        }
        let ((varied, _), last) = (observe(plain, request::VARY)?, bound.places.len() - 1);
        match faulted.difference([&without, &varied], &bound.case.faults, &target.launch.spec.arguments) {
            Some(Difference::Other(what)) => Ok(Some(Err(what))),
            Some(Difference::Loss(what)) => evidence(
                self.diagnoser.diagnose_loss(what, &bound.case.faults[last], &bound.places[last]),
                String::new(),
            ),
            None => Ok(None),
        }
    }

    /// Keeps only the faults that the bug needs. The key of a leak or a loss depends on them, and so may change.
    /// For a run that has to be stopped, [`simplest_that_hangs`] has done that.
    pub fn simplify(&mut self, target: &mut Target, mut bug: Evidence) -> Result<Evidence> {
        if matches!(bug.diagnosis.kind, Kind::Hang | Kind::OutOfMemory) {
            return Ok(bug);
        }
        'simpler: loop {
            for faults in simpler_plans(&bug.case.faults) {
                let is_it = |other: &Evidence| match bug.diagnosis.kind {
                    kind @ (Kind::Leak | Kind::DataLoss) => other.diagnosis.kind == kind,
                    _ => other.diagnosis.key == bug.diagnosis.key,
                };
                if let Some(same) =
                    self.examine(target, &Case { faults, ..bug.case.clone() })?.bugs.into_iter().find(is_it)
                {
                    bug = same;
                    continue 'simpler;
                }
            }
            return Ok(bug);
        }
    }
}

/// Examining a hang takes seconds, so its plan is simplified first, by what outlasts a short timeout.
pub fn simplest_that_hangs(target: &mut Target, mut case: Case) -> Result<Case> {
    let options = Options::within(target.launch.spec.limits.timeout() / 16);
    let mut plans = simpler_plans(&case.faults).into_iter();
    while let Some(faults) = plans.next() {
        let (simpler, mut results) = (Case { faults, ..case.clone() }, Results::default());
        target.fast.run_settled(&mut Batch::of_case(&simpler, request::FAULTS), &options, &mut results)?;
        if matches!(results.outcomes[0].ending, Ending::TimedOut | Ending::OverMemory) {
            (plans, case) = (simpler_plans(&simpler.faults).into_iter(), simpler);
        }
    }
    Ok(case)
}

/// The simplest first. Each has fewer faults, or fewer that last.
fn simpler_plans(faults: &[Fault]) -> Vec<Vec<Fault>> {
    let with = |faults: &[Fault], lasting| -> Vec<_> {
        faults.iter().map(|fault| Fault { lasting, ..fault.clone() }).collect()
    };
    let lasts = faults.iter().any(|fault| fault.lasting);
    let singles = faults.chunks(1).map(|one| with(one, false));
    let starts = (2..=faults.len()).map(|len| with(&faults[..len], false));
    let from_then_on =
        (0..faults.len()).filter(|_| lasts).map(|last| [&faults[..last], &with(&faults[last..=last], true)].concat());
    let all_but_one = (0..faults.len()).map(|left_out| [&faults[..left_out], &faults[left_out + 1..]].concat());
    let mut plans: Vec<Vec<Fault>> = Vec::new();
    for plan in singles.chain(starts).chain(from_then_on).chain(all_but_one) {
        let weight = |plan: &[Fault]| (plan.len(), plan.iter().filter(|fault| fault.lasting).count());
        if !plan.is_empty() && weight(&plan) < weight(faults) && !plans.contains(&plan) {
            plans.push(plan);
        }
    }
    plans
}
