//! Leaves out the faults that a failure does not need.

use crate::abi::{faults, request};
use crate::exec::{Batch, Options, Results, Target, Until};
use crate::model::{Case, Evidence, Fault, Kind};
use crate::triage::confirm::Confirmer;
use crate::triage::observe::input::can_leak;
use crate::triage::rules;
use anyhow::Result;

/// Keeps only the faults that a bug needs. The key of a leak or of a data loss depends on its faults, and so may change.
/// A run that has to be stopped is left as it is, because [`simplest_that_hangs`] has dealt with it.
pub fn simplify(confirmer: &mut Confirmer, target: &mut Target, mut bug: Evidence) -> Result<Evidence> {
    if rules::is_slow(bug.diagnosis.kind) {
        return Ok(bug);
    }
    let mut plans = simpler_plans(&bug.case.faults).into_iter();
    while let Some(faults) = plans.next() {
        let is_same = |other: &Evidence| match bug.diagnosis.kind {
            kind @ (Kind::Leak | Kind::DataLoss) => other.diagnosis.kind == kind,
            _ => other.diagnosis.key == bug.diagnosis.key,
        };
        if let Some(same) = confirmer.bugs(target, &Case { faults, ..bug.case.clone() })?.into_iter().find(is_same) {
            (plans, bug) = (simpler_plans(&same.case.faults).into_iter(), same);
        }
    }
    Ok(bug)
}

/// Finds fewer faults with which the fast variant still allocates more than it frees. That takes only microseconds.
pub fn fewest_that_leak(
    target: &mut Target,
    input: &[u8],
    fired: &[faults::Fault],
) -> Result<Option<Vec<faults::Fault>>> {
    if fired.len() < 2 || !can_leak(target) {
        return Ok(None);
    }
    let (mut batch, mut results) = (Batch::default(), Results::default());
    for plan in fired.chunks(1).chain((2..fired.len()).map(|len| &fired[..len])) {
        let once = Vec::from_iter(plan.iter().map(|&fault| faults::Fault { flags: 0, ..fault }));
        batch.push(input);
        batch.set_faults(batch.len() - 1, &once, 0);
    }
    let options = Options::within(target.launch.spec.limits.timeout()).until(Until::Interrupted);
    target.fast.run(&mut batch, &options, &mut results)?;
    let leaks =
        |&slot: &usize| results.outcomes[slot].may_leak() && (1..fired.len()).contains(&results.fired(slot).len());
    Ok((0..results.outcomes.len()).find(leaks).map(|slot| results.fired(slot).into()))
}

/// Finds the fewest faults with which a run outlasts a short timeout. Confirming a hang takes seconds, so this comes
/// first.
pub fn simplest_that_hangs(target: &mut Target, mut case: Case) -> Result<Case> {
    let options = Options::within(target.launch.spec.limits.timeout() / 16);
    let mut plans = simpler_plans(&case.faults).into_iter();
    while let Some(faults) = plans.next() {
        let (simpler, mut results) = (Case { faults, ..case.clone() }, Results::default());
        target.fast.run_settled(&mut Batch::of_case(&simpler, request::FAULTS), &options, &mut results)?;
        if results.outcomes[0].ending.was_stopped() {
            (plans, case) = (simpler_plans(&simpler.faults).into_iter(), simpler);
        }
    }
    Ok(case)
}

/// The lists of faults that are simpler than this one, the simplest first. Each has fewer faults, or fewer lasting
/// faults.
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
