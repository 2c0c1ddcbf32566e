//! Power loss: records one run, builds each state that the disk could have been left in, and judges it.

mod build;
mod duties;
mod record;
mod states;
mod story;

pub use record::{Intent, Record};

use super::judge::{Judge, Outcome, evidence, stress_of, with_script};
use super::rig::{Answer, Task};
use super::stage::first_words;
use crate::model::{Kind, PowerModel, name_of};
use anyhow::Result;
use record::Change;
use rustc_hash::FxHashSet;
use states::{Disk, State};
use xxhash_rust::xxh3::xxh3_64;

/// A longer record has its moments thinned out, those within a run of writes first.
const MAX_MOMENTS: usize = 1000;

/// A state that is wrong.
struct Wrong {
    key: String,
    what: String,
    /// The operation to blame, the losses that mattered, and the operation that relied on them.
    culprit: usize,
    lost: Vec<usize>,
    before: Option<usize>,
    said: Vec<u8>,
}

fn moments(record: &Record) -> Vec<usize> {
    let file = |index: usize| record.operations.get(index).and_then(|operation| operation.change.file());
    let (mut within, mut between): (Vec<_>, Vec<_>) =
        (1..=record.operations.len()).partition(|&moment| file(moment).is_some() && file(moment) == file(moment - 1));
    let thin = |moments: &mut Vec<usize>, most: usize| {
        *moments = Vec::from_iter(moments.iter().rev().step_by(moments.len().div_ceil(most).max(1)).copied());
    };
    thin(&mut between, MAX_MOMENTS * 3 / 4);
    thin(&mut within, MAX_MOMENTS - between.len());
    between.extend(within);
    between.sort();
    between
}

pub fn examine(judge: &mut Judge, task: &Task, model: PowerModel, answer: &mut Answer) -> Result<()> {
    let (stress, mut observed) = (stress_of(&task.case), judge.observe(&task.case, false, 1)?);
    let record = observed.ran.record.take().expect("a power loss is recorded");
    if let Some(path) = record.first_mismatch(&mut judge.stage.scene.workspace)? {
        let call = record.unseen.first().copied().unwrap_or("a call that Squall does not know, or writes that race");
        answer.notes.push(format!(
            "power loss is not judged, because {} was changed in a way that is unsupported: {call}",
            path.display()
        ));
        answer.outcomes.push(Outcome::Unreached);
        return Ok(());
    }
    let (disk, moments) = (Disk::new(&record, model), moments(&record));
    let duties = if stress.check.is_some() {
        Vec::new()
    } else {
        record.duties(&judge.stage.scene.workspace, &observed.ran.read)
    };
    if let (None, [first, others @ ..]) = (&stress.check, &record.updated_in_place()[..]) {
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        answer.notes.push(format!(
            "the command updates {first}{others} in place, and only a --check can judge that after a power loss"
        ));
    } else if stress.check.is_none()
        && duties.is_empty()
        && !record.operations.iter().all(|operation| matches!(operation.change, Change::Print(_)))
    {
        answer.notes.push(
            "the command replaces no file by rename and deletes no input, so only a --check can judge a power loss"
                .into(),
        );
    }
    if stress.check.is_none() && duties.is_empty() && !answer.notes.is_empty() {
        answer.outcomes.push(Outcome::Unreached);
        return Ok(());
    }
    if moments.len() < record.operations.len() {
        answer.notes.push(format!("the power was cut at {} of {} moments", moments.len(), record.operations.len()));
    }
    // Two states are the same if the same changes are in them, and for a check the same has been printed.
    let mark = |index: usize| match record.operations[index].change {
        Change::Sync(_) => 0,
        Change::Print(_) if stress.check.is_none() => 0,
        _ => xxh3_64(&index.to_le_bytes()),
    };
    let (first, step) = task.share.unwrap_or((0, 1));
    let checks_only_the_end = judge.plain.as_ref().is_some_and(|plain| plain.checks_only_the_end);
    let (mut seen, mut keys) = (FxHashSet::default(), FxHashSet::<String>::default());
    for moment in moments.into_iter().filter(|&moment| !checks_only_the_end || moment == record.operations.len()) {
        let (all, mut failures) = ((0..moment).map(mark).fold(0, u64::wrapping_add), Vec::new());
        for state in disk.states(moment) {
            let hash = state.lost.iter().fold(all, |hash, &index| hash.wrapping_sub(mark(index)));
            if !seen.insert((hash, state.torn)) || seen.len() % step != first {
                continue;
            }
            answer.states += 1;
            let wrong = match stress.check {
                Some(_) => checked(judge, task, &record, &state, &observed.output, &mut failures)?,
                None => {
                    let key =
                        |duty: &duties::Duty| with_script(&format!("power {}", site_of(&record, duty.at)), stress);
                    record.broken(&judge.stage.scene.workspace, &duties, &state, |duty| keys.contains(&key(duty))).map(|(duty, what)| {
                        let is_its = |index: &usize| matches!(record.operations[*index].change, Change::Create(_, node) | Change::Write { node, .. } | Change::Resize { node, .. } | Change::Rename { node, .. } if node == duty.new);
                        let lost = state.lost.iter().copied().filter(is_its).filter(|&index| index < duty.at).collect();
                        Wrong { key: key(duty), what, culprit: duty.at, lost, before: Some(duty.at), said: Vec::new() }
                    })
                }
            };
            let Some(wrong) = wrong.filter(|wrong| keys.insert(wrong.key.clone())) else { continue };
            let stack = &record.operations[wrong.culprit].site.place.stack;
            let mut diagnosis = judge.diagnoser.diagnose_plainly(
                Kind::DataLoss,
                "power-loss",
                wrong.key,
                String::new(),
                wrong.what,
                stack,
            );
            let (last, remedy) = (&record.operations[moment - 1].text, record.remedy(&wrong.lost, wrong.before));
            diagnosis.story = Some(format!("the power went after `{last}`; then {}. {remedy}", diagnosis.message));
            let log = format!("File operations, under the {} model:\n{}", name_of(model), record.listing(&state));
            let mut bug = evidence(diagnosis, task.case.clone(), &observed, log);
            bug.output = wrong.said;
            let is_sought = task.sought.as_ref() == Some(&bug.diagnosis.key);
            answer.outcomes.push(Outcome::Bug(bug));
            if is_sought {
                judge.stage.clear()?;
                return record.build(&judge.stage.scene.workspace, &state);
            }
        }
    }
    answer.outcomes.push(Outcome::Handled);
    Ok(())
}

fn site_of(record: &Record, operation: usize) -> String {
    let (context, text) = (&record.operations[operation].site.context, &record.operations[operation].text);
    let asker = crate::triage::asker(&record.operations[operation].site.place.stack)
        .map_or("", |symbol| &symbol.frame.function);
    format!("{} {} {asker}", text.split([' ', ',']).next().unwrap_or_default(), context[0])
}

/// `failures` are the ways in which the check has failed at this moment with less lost.
fn checked(
    judge: &mut Judge,
    task: &Task,
    record: &Record,
    state: &State,
    output: &[u8],
    failures: &mut Vec<String>,
) -> Result<Option<Wrong>> {
    let stress = stress_of(&task.case);
    let printed = |operation: &record::Operation| {
        if let Change::Print(len) = operation.change { Some(len.min(output.len())) } else { None }
    };
    let printed = &output[..record.operations[..state.moment].iter().rev().find_map(printed).unwrap_or(0)];
    let mut check = || {
        judge.stage.clear()?;
        record.build(&judge.stage.scene.workspace, state)?;
        judge.stage.check(stress, printed)
    };
    let Some((how, said)) = check()? else { return Ok(None) };
    let words = first_words(&said);
    let letters = words.split(|character: char| !character.is_alphabetic()).filter(|word| !word.is_empty());
    let way = format!("{how} {}", Vec::from_iter(letters.take(2)).join(" "));
    let culprit = state.lost.first().copied().unwrap_or(state.moment - 1);
    let is_of_name = state.lost.first().is_some_and(|&index| record.operations[index].change.file().is_none());
    let key = with_script(&format!("power check {way} {}", if is_of_name { "names" } else { "data" }), stress);
    if failures.contains(&way) || !task.known.contains(&key) && check()?.is_none() {
        return Ok(None);
    }
    failures.push(way);
    let relies = |&index: &usize| state.has(index) && !matches!(record.operations[index].change, Change::Sync(_));
    let before = state.lost.last().and_then(|&last| (last..state.moment).find(relies));
    Ok(Some(Wrong { key, what: format!("the check {how}{words}"), culprit, lost: state.lost.clone(), before, said }))
}
