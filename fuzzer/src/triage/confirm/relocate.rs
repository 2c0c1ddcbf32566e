//! Finds a case's faults again after an edit or a rebuild has moved their calls.

use super::Confirmer;
use crate::abi::{faults, request};
use crate::exec::stress::Reached;
use crate::exec::{Capability, Detail, Target};
use crate::fault;
use crate::model::{Case, Fault, Finding, Stress, Trial, Variant};
use crate::triage::observe::command;
use crate::triage::observe::faults::{run, without_faults};
use crate::triage::oracles::Goal;
use crate::triage::rules;
use anyhow::Result;

/// An input is tried with no more than this many lists of moved faults.
const MAX_ALTERNATIVES: usize = 32;

/// For a case that has not shown its finding. Returns the case with its faults where they do show it. Failing that,
/// returns a case that tests the same thing, if the original could not. `has_fired` tells whether it could.
pub fn relocate(
    confirmer: &mut Confirmer,
    target: &mut Target,
    case: &Case,
    finding: &Finding,
    has_fired: bool,
) -> Result<Option<Case>> {
    let alternatives = match &case.stress {
        Some(stress) if confirmer.baseline().is_some() => for_command(target, case, stress, has_fired)?,
        Some(_) => Vec::new(),
        None => for_input(target, case)?,
    };
    let details = |faults: &[Fault]| Vec::from_iter(faults.iter().map(|fault| fault.detail));
    let (mut alike, mut failing) = (None, None);
    for moved in alternatives {
        let confirmation = confirmer.confirm(target, &moved, Goal::default())?;
        if rules::position_of(finding, &confirmation.bugs, true).is_some() {
            return Ok(Some(moved));
        }
        // The detail of an input's fault is what its call asked for. The detail of a command's fault is made of addresses.
        let (is_alike, fails) = match case.stress {
            Some(_) => (confirmation.is_tested, !confirmation.bugs.is_empty()),
            None => (details(&confirmation.fired) == details(&case.faults), false),
        };
        if fails {
            failing.get_or_insert(moved);
        } else if is_alike && !has_fired {
            alike.get_or_insert(moved);
        }
    }
    Ok(failing.or(alike))
}

/// A failed call is tried at each site that has the same callers, and a process fault at each of its moments.
fn for_command(target: &mut Target, case: &Case, stress: &Stress, has_fired: bool) -> Result<Vec<Case>> {
    let mut survey = || anyhow::Ok(command::survey(target, stress)?.log.survey.unwrap_or_default());
    Ok(match (&stress.trial, case.faults.first()) {
        (Trial::ProcessFault { fault: old, .. }, _) => {
            let trials = survey()?.process_faults(0).into_iter().flat_map(|(_, trials)| trials);
            let alike = trials.filter(|trial| matches!(trial, Trial::ProcessFault { fault, .. } if fault == old));
            alike.rev().map(|trial| stress.case(trial, None)).collect()
        }
        (_, Some(old)) if !has_fired => {
            // The first item of a command's context is the name of the program.
            let is_alike = |new: &Fault| {
                (&new.call, &new.result, new.lasting) == (&old.call, &old.result, old.lasting)
                    && fault::anchors(&new.context[1..]) == fault::anchors(&old.context[1..])
            };
            let sites = survey()?.reached;
            let alike = sites.iter().flat_map(Reached::faults).filter(is_alike);
            alike.rev().map(|fault| stress.case(Trial::Calls, Some(fault))).collect()
        }
        _ => Vec::new(),
    })
}

/// Each fault is tried at each call of the same function that has the same innermost callers.
fn for_input(target: &mut Target, case: &Case) -> Result<Vec<Case>> {
    let mut cases = vec![without_faults(case)];
    for old in case.faults.iter().filter(|_| target.fast.has(Capability::Faults)).collect::<Vec<_>>() {
        for before in std::mem::take(&mut cases) {
            // The survey has to be of the input that has the fault.
            let surveyed = if old.earlier && before.faults.is_empty() {
                Case::of(&case.earlier[case.faulted_slot()])
            } else {
                before.clone()
            };
            for reached in run(target, Variant::Twin, &surveyed, request::SURVEY, Detail::Outcome)?.reached {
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
