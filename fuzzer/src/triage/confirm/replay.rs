//! Runs a case that is expected to fail: a finding's, or a file from another fuzzer.

use super::Confirmer;
use super::confirmation::Confirmation;
use super::relocate::relocate;
use crate::exec::Target;
use crate::model::{Case, Diagnosis, Evidence, Finding, Kind, Reproduction};
use crate::triage::oracles::Goal;
use crate::triage::rules::{self, Replayed};
use anyhow::Result;

/// Confirms a case until it is clear whether it shows its `finding`. Without a finding, any bug will do.
pub fn replay(
    confirmer: &mut Confirmer,
    target: &mut Target,
    case: &Case,
    finding: Option<&Finding>,
) -> Result<Replayed> {
    let (mut case, mut is_relocated) = (case.clone(), false);
    let (mut total, mut same, mut is_tested) = (Reproduction::default(), None, false);
    let mut round = 1;
    loop {
        let confirmation = confirm_anywhere(confirmer, target, &case, finding.map(|finding| &finding.diagnosis))?;
        let Confirmation { mut bugs, ending, output, .. } = confirmation;
        is_tested |= confirmation.is_tested;
        let position = finding.and_then(|finding| rules::position_of(finding, &bugs, is_relocated));
        if let Some(finding) = finding.filter(|_| position.is_none() && round == 1 && !is_relocated)
            && let Some(moved) = relocate(confirmer, target, &case, finding, is_tested)?
        {
            (case, is_relocated) = (moved, true);
            continue;
        }
        let shown = position.map(|index| bugs.remove(index));
        let this_round = shown.as_ref().map_or(Reproduction { tries: 1, failures: 0 }, |bug| bug.reproduction);
        total = Reproduction { tries: total.tries + this_round.tries, failures: total.failures + this_round.failures };
        same = shown.or(same);
        let is_clear = match finding {
            // A try that has to be stopped is too slow to repeat.
            Some(finding) => {
                ending.was_stopped() || finding.reproducible && round == 1 && (same.is_some() || !bugs.is_empty())
            }
            None => !bugs.is_empty(),
        };
        if is_clear || round == rules::replay_tries(&case, finding) {
            if finding.is_none() {
                bugs.iter_mut().for_each(|bug| bug.reproduction.tries = round);
            }
            let same = same.map(|evidence| Evidence { reproduction: total, ..evidence });
            // A bug that needs no input is minimised to an empty one, and can be tested without the input being read.
            let may_be_fixed = finding.is_some() && same.is_none() && !case.input.is_empty();
            let has_ignored_input = may_be_fixed && target.ignores_inputs(&[&case.input, b""])?;
            let is_tested = is_tested && !has_ignored_input;
            return Ok(Replayed { same, others: bugs, ending, output, is_tested, has_ignored_input });
        }
        round += 1;
    }
}

/// Runs a bug's case `tries` times, or once if the run has to be stopped. Returns None if the bug never shows.
pub fn measure(
    confirmer: &mut Confirmer,
    target: &mut Target,
    wanted: &Evidence,
    tries: u32,
) -> Result<Option<Evidence>> {
    let tries = if rules::is_slow(wanted.diagnosis.kind) { 1 } else { tries };
    let mut shown = Vec::new();
    for _ in 0..tries {
        let bugs = confirm_anywhere(confirmer, target, &wanted.case, Some(&wanted.diagnosis))?.bugs;
        shown.extend(bugs.into_iter().find(|bug| bug.diagnosis.key == wanted.diagnosis.key));
    }
    let reproduction = Reproduction { tries, failures: shown.len() as u32 };
    Ok(shown.pop().map(|evidence| Evidence { reproduction, ..evidence }))
}

/// Confirms a case on the build that shows the `wanted` bug. With no such bug, the case runs on the target and its
/// reference, and on the further builds until one of them has a bug.
fn confirm_anywhere(
    confirmer: &mut Confirmer,
    target: &mut Target,
    case: &Case,
    wanted: Option<&Diagnosis>,
) -> Result<Confirmation> {
    let goal = Goal { wanted, asks_reference: wanted.is_none_or(|bug| bug.kind == Kind::Mismatch), ..Goal::default() };
    if let Some(wanted) = wanted {
        let Some(build) = target.showing(wanted)? else {
            return Ok(Confirmation { is_tested: false, ..confirmer.confirm(target, case, goal)? });
        };
        let confirmation = confirmer.confirm(build, case, goal)?;
        return Ok(Confirmation {
            is_tested: confirmation.is_tested && rules::can_show(build, case, wanted),
            ..confirmation
        });
    }
    let mut confirmation = confirmer.confirm(target, case, goal)?;
    let mismatches = Vec::from_iter(confirmation.bugs.extract_if(.., |bug| bug.diagnosis.kind == Kind::Mismatch));
    for build in target.also()? {
        if confirmation.bugs.is_empty() {
            confirmation.bugs = confirmer.bugs(build, case)?;
        }
    }
    // A crash in a further build explains why the answers differ.
    if !rules::any_is_fatal(&confirmation.bugs) {
        confirmation.bugs.extend(mismatches);
    }
    Ok(confirmation)
}
