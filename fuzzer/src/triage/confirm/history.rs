//! Looks for the cause of a crash that does not happen again when its input runs alone.

use super::{Confirmer, sequence};
use crate::abi::WARM_UP_INPUT;
use crate::exec::{Advice, Batch, Capability, Isolation, Options, Target, Until};
use crate::model::{Case, Evidence, Fault, Variant};
use crate::triage::diagnosis::report;
use crate::triage::diagnosis::signature::signature;
use crate::triage::observe::faults::case_of;
use crate::triage::rules::{self, FEW_TRIES, TWIN_SLOWDOWN};
use anyhow::Result;

/// A crash that needs an earlier fault is tried after each of this many of the latest runs that had faults.
const EARLIER_FAULTS: usize = 8;

/// What [`search`] has found.
pub enum Cause {
    /// The crash needs earlier inputs, or happens only now and then.
    Bugs(Vec<Evidence>),
    /// Squall had removed files that the harness needs from one call to the next. It now leaves them in place.
    MissingFiles,
    Unknown,
}

/// A fault may do harm only in a process that has run an input before, or only to the input after it.
pub fn with_earlier_faults(
    confirmer: &mut Confirmer,
    target: &mut Target,
    case: &Case,
    history: &Batch,
) -> Result<Vec<Evidence>> {
    let after = |slot: usize, case: &Case| {
        let before = slot.checked_sub(1).map_or(WARM_UP_INPUT, |slot| history.input(slot));
        Case { earlier: [&[before.into()], &case.earlier[..]].concat(), ..case.clone() }
    };
    let mut cases = Vec::from_iter(target.fast.has(Capability::Persistent).then(|| after(history.len(), case)));
    for slot in (0..history.len()).rev().filter(|&slot| !history.faults(slot).is_empty()).take(EARLIER_FAULTS) {
        let Case { input, faults, .. } = case_of(target, history.input(slot), history.faults(slot));
        let faults = faults.into_iter().map(|fault| Fault { earlier: true, ..fault }).collect();
        let pair = Case { earlier: vec![input], faults, ..Case::of(&case.input) };
        cases.extend([pair.clone(), after(slot, &pair)]);
    }
    for case in cases {
        let bugs = confirmer.bugs(target, &case)?;
        if rules::any_is_fatal(&bugs) {
            return Ok(bugs);
        }
    }
    Ok(Vec::new())
}

/// Runs the history on the twin, and confirms the first input that corrupts memory. Most crashes that need earlier inputs
/// are symptoms of such an input, and this takes one pass, where [`search`] takes seconds.
pub fn earlier_corruption(confirmer: &mut Confirmer, target: &mut Target, history: &Batch) -> Result<Vec<Evidence>> {
    if !target.has_sanitizer_twin() {
        return Ok(Vec::new());
    }
    let options = Options::within(target.launch.spec.limits.timeout() * TWIN_SLOWDOWN).until(Until::Incident);
    let results = target.twin.run_inputs(history.inputs(), &options)?;
    match results.incidents.iter().find(|incident| report::has_memory_error(&incident.report)) {
        Some(incident) => confirmer.bugs(target, &Case::of(history.input(incident.slot))),
        None => Ok(Vec::new()),
    }
}

/// Finds the inputs of the history that a crash needs, and then tries the case a few more times. The crash happened on
/// `variant`, and has the signature `wanted`.
pub fn search(
    confirmer: &mut Confirmer,
    target: &mut Target,
    variant: Variant,
    case: &Case,
    history: &Batch,
    wanted: u64,
) -> Result<Cause> {
    let timeout = target.launch.spec.limits.timeout() * TWIN_SLOWDOWN;
    let fails_after = |target: &mut Target, earlier: &[&[u8]], isolation| -> Result<bool> {
        let options = Options { isolation, ..Options::within(timeout) };
        let results = target.variant(variant).run_inputs(earlier.iter().copied().chain([&*case.input]), &options)?;
        let (ending, report) = (results.outcomes[earlier.len()].ending, results.report(earlier.len()));
        Ok(signature(variant, ending, &report::parse(report)) == wanted)
    };
    let (history, mut earlier) = (Vec::from_iter(history.inputs()), Vec::new());
    if !history.is_empty() && fails_after(target, &history, Isolation::Fresh)? {
        if !fails_after(target, &history, Isolation::FreshKeepingFiles)?
            && fails_after(target, &history, Isolation::Fresh)?
            && target.variant(variant).has_left_files()
        {
            target.fast.advise(Advice::KeepFiles);
            target.twin.advise(Advice::KeepFiles);
            return Ok(Cause::MissingFiles);
        }
        earlier = sequence::shorten(history, |earlier| fails_after(target, earlier, Isolation::Fresh))?;
    }
    let case = Case { earlier: earlier.into_iter().map(Vec::from).collect(), ..case.clone() };
    for attempt in 1..=FEW_TRIES {
        let mut bugs = confirmer.bugs(target, &case)?;
        bugs.retain(|bug| rules::is_fatal(bug.diagnosis.kind));
        if !bugs.is_empty() {
            // Unless earlier inputs explain it, the confirmation before this search was a try that passed.
            bugs.iter_mut().for_each(|bug| bug.reproduction.tries = attempt + u32::from(case.earlier.is_empty()));
            return Ok(Cause::Bugs(bugs));
        }
    }
    target.variant(variant).advise(Advice::StrayCrash);
    Ok(Cause::Unknown)
}
