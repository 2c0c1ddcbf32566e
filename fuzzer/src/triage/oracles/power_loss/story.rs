//! Puts a power loss into words: the operations, which of them were lost, and the sync that would have saved them.

use crate::exec::stress::power::{Change, DiskState, Recording};
use std::collections::BTreeSet;

/// How many lines of the listing come before the loss of power, and how many after it.
const BEFORE: usize = 40;
const AFTER: usize = 5;
/// How many files a remedy names.
const NAMED: usize = 4;

/// Lists the operations around the loss of power. Consecutive writes to one file share a line if they share a fate.
pub fn listing(recording: &Recording, state: &DiskState) -> String {
    let fate = |index: usize| match () {
        _ if state.torn == Some(index) => "  TORN",
        _ if index < state.moment && !state.has(index) => "  LOST",
        _ => "",
    };
    let written = |index: usize| match &recording.operations[index].change {
        Change::Write { node, bytes, .. } => Some((*node, bytes.len())),
        _ => None,
    };
    let lines = |range: std::ops::Range<usize>| {
        let (all, file) = (Vec::from_iter(range), |index| written(index).map(|(node, _)| node));
        let line = |same: &[usize]| match *same {
            [first, .., last] => {
                let bytes: usize = same.iter().filter_map(|&index| Some(written(index)?.1)).sum();
                let name = recording.operations[first]
                    .text
                    .split_once(" to ")
                    .and_then(|(_, rest)| rest.rsplit_once(" at "))
                    .unwrap_or_default()
                    .0;
                format!("{:>9}  write {bytes} bytes to {name}{}\n", format!("{}-{}", first + 1, last + 1), fate(first))
            }
            _ => format!("{:>9}  {}{}\n", same[0] + 1, recording.operations[same[0]].text, fate(same[0])),
        };
        Vec::from_iter(all.chunk_by(|&a, &b| file(a).is_some() && file(a) == file(b) && fate(a) == fate(b)).map(line))
    };
    let (before, after) = (lines(0..state.moment), lines(state.moment..recording.operations.len()));
    let gap = |is_cut: bool| if is_cut { "           ...\n" } else { "" };
    [
        gap(before.len() > BEFORE),
        &before[before.len().saturating_sub(BEFORE)..].concat(),
        "           -- the power goes --\n",
        &after[..after.len().min(AFTER)].concat(),
        gap(after.len() > AFTER),
    ]
    .concat()
}

/// Names the sync that was missing. `lost` has the lost operations that mattered, and `before` is the operation
/// that relied on them.
pub fn remedy(recording: &Recording, lost: &[usize], before: Option<usize>) -> String {
    let Some(&last) = lost.last() else {
        return "No sync would help: nothing was lost that had been written".into();
    };
    let to_sync = |&index: &usize| {
        let change = &recording.operations[index].change;
        change.file().or(change.names().first().map(|(folder, _)| *folder))
    };
    let all = BTreeSet::from_iter(lost.iter().filter_map(to_sync));
    let more = (all.len() > NAMED).then(|| format!("{} more", all.len() - NAMED));
    let names = Vec::from_iter(all.iter().rev().take(NAMED).map(|&node| recording.shown(node)).chain(more));
    let end = before
        .map_or("the command ends".into(), |index| format!("{} ({})", index + 1, recording.operations[index].text));
    format!("An fsync of {} after operation {} and before {end} would have saved it", names.join(" and of "), last + 1)
}
