//! Runs a finding of `stress` again, even if an edit has moved its site.

use super::{bugs, case_of};
use crate::exec::{Ending, Sandbox};
use crate::model::{Case, Finding, Stress, Trial};
use crate::store::TargetFolder;
use crate::stress::{Outcome, Rig, Sweep, Task, data};
use crate::sys::Stop;
use crate::triage::Replayed;
use anyhow::Result;

/// After a rebuild or an edit, a fault is tried at each site that has the same callers, and a blow at each moment.
pub(super) fn replay_on(rig: &mut Rig, case: &Case, finding: &Finding) -> Result<Replayed> {
    let mut replayed =
        Replayed { same: None, others: Vec::new(), ending: Ending::Exited(0), output: Vec::new(), is_tested: false };
    let (stress, mut cases, mut has_widened) =
        (case.stress.as_deref().cloned().unwrap_or_default(), vec![case.clone()], false);
    while let Some(next) = cases.pop().filter(|_| replayed.same.is_none()) {
        let answer = rig.ask(&Task { case: next, sought: Some(finding.diagnosis.key.clone()), ..Task::default() })?;
        let is_tested =
            !answer.fails_anyway && !answer.outcomes.iter().any(|outcome| matches!(outcome, Outcome::Unreached));
        replayed.is_tested |= is_tested;
        for bug in bugs(answer) {
            let (old, new) = (&finding.diagnosis, &bug.diagnosis);
            // Without symbols, a rebuild changes every name.
            let is_alike = !case.faults.is_empty() && old.class() == new.class() && has_widened
                || old.title == new.title && !old.frames.is_empty() && !case.faults.is_empty();
            match old.key == new.key || is_alike {
                true => replayed.same = Some(bug),
                false if replayed.others.iter().all(|other| other.diagnosis.key != new.key) => {
                    replayed.others.push(bug)
                }
                false => {}
            }
        }
        let may_have_moved = !is_tested && !case.faults.is_empty() || matches!(stress.trial, Trial::Blow { .. });
        if replayed.same.is_none() && may_have_moved && !std::mem::replace(&mut has_widened, true) {
            let sweep = Some(Sweep { rng_seed: 0, links: Vec::new() });
            let rows = rig
                .ask(&Task {
                    case: case_of(Stress { trial: Trial::Calls, ..stress.clone() }, None),
                    sweep,
                    ..Task::default()
                })?
                .rows;
            let is_like = |(trial, fault): &(Trial, Option<crate::model::Fault>)| match (
                trial,
                &stress.trial,
                fault,
                case.faults.first(),
            ) {
                (Trial::Blow { blow, .. }, Trial::Blow { blow: old, .. }, ..) => blow == old,
                (.., Some(new), Some(old)) => {
                    (&new.call, &new.result, new.lasting) == (&old.call, &old.result, old.lasting)
                        && crate::fault::anchors(&new.context[1..]) == crate::fault::anchors(&old.context[1..])
                }
                _ => false,
            };
            let alike = rows.into_iter().flat_map(|row| row.cases).filter(is_like);
            cases = alike.map(|(trial, fault)| case_of(Stress { trial, ..stress.clone() }, fault)).collect();
        }
    }
    Ok(replayed)
}

/// With a `command`, on the data as it is now. The state of a power loss goes to the folder that `state` makes.
pub fn replay(
    folder: &TargetFolder,
    (case, finding): (&Case, &Finding),
    command: &[std::ffi::OsString],
    (tier, stop): (Sandbox, &Stop),
    state: Option<&mut dyn FnMut() -> Result<std::path::PathBuf>>,
) -> Result<Replayed> {
    let (mut stress, fresh) = (case.stress.as_deref().cloned().unwrap_or_default(), tempfile::tempdir()?);
    let mut copy = folder.data_folder().join(&stress.copy);
    if let [program, arguments @ ..] = command {
        stress.command[0] = program.clone().into();
        if !arguments.is_empty() {
            stress.command = command.iter().cloned().map(Into::into).collect();
        }
        let input = std::fs::read(copy.join(data::INPUT)).unwrap_or_default();
        copy = fresh.path().join(data::copy(&stress.data, &input, fresh.path(), &mut Vec::new())?);
    }
    let mut rig = Rig::start(&stress, &copy, tier, stop)?;
    let is_power = matches!(stress.trial, Trial::Power(_));
    let replayed = replay_on(&mut rig, &Case { stress: Some(stress.into()), ..case.clone() }, finding)?;
    if let Some(make) = state.filter(|_| is_power && replayed.same.is_some()) {
        rig.take_out(&make()?)?;
    }
    Ok(replayed)
}
