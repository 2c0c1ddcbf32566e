//! A power loss in words: the operations, what was lost, and the sync that would have saved it.

use super::record::{Change, Record};
use super::states::State;
use std::collections::BTreeSet;

/// Lines on each side of the moment.
const BEFORE: usize = 40;
const AFTER: usize = 5;
/// Files that a remedy names.
const NAMED: usize = 4;

impl Record {
    /// Writes to one file that share a fate make one line.
    pub fn listing(&self, state: &State) -> String {
        let fate = |index: usize| match () {
            _ if state.torn == Some(index) => "  TORN",
            _ if index < state.moment && !state.has(index) => "  LOST",
            _ => "",
        };
        let written = |index: usize| match &self.operations[index].change {
            Change::Write { node, bytes, .. } => Some((*node, bytes.len())),
            _ => None,
        };
        let lines = |range: std::ops::Range<usize>| {
            let (all, file) = (Vec::from_iter(range), |index| written(index).map(|(node, _)| node));
            let line = |same: &[usize]| match *same {
                [first, .., last] => {
                    let bytes: usize = same.iter().filter_map(|&index| Some(written(index)?.1)).sum();
                    let name = self.operations[first]
                        .text
                        .split_once(" to ")
                        .and_then(|(_, rest)| rest.rsplit_once(" at "))
                        .unwrap_or_default()
                        .0;
                    format!(
                        "{:>9}  write {bytes} bytes to {name}{}\n",
                        format!("{}-{}", first + 1, last + 1),
                        fate(first)
                    )
                }
                _ => format!("{:>9}  {}{}\n", same[0] + 1, self.operations[same[0]].text, fate(same[0])),
            };
            Vec::from_iter(
                all.chunk_by(|&a, &b| file(a).is_some() && file(a) == file(b) && fate(a) == fate(b)).map(line),
            )
        };
        let (before, after) = (lines(0..state.moment), lines(state.moment..self.operations.len()));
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

    /// `lost` is what mattered of the state's losses, and `before` the operation that relied on it.
    pub fn remedy(&self, lost: &[usize], before: Option<usize>) -> String {
        let Some(&last) = lost.last() else {
            return "No sync would help: nothing was lost that had been written".into();
        };
        let to_sync = |&index: &usize| {
            let change = &self.operations[index].change;
            change.file().or(change.names().first().map(|(folder, _)| *folder))
        };
        let all = BTreeSet::from_iter(lost.iter().filter_map(to_sync));
        let more = (all.len() > NAMED).then(|| format!("{} more", all.len() - NAMED));
        let names = Vec::from_iter(all.iter().rev().take(NAMED).map(|&node| self.shown(node)).chain(more));
        let end = before
            .map_or("the command ends".into(), |index| format!("{} ({})", index + 1, self.operations[index].text));
        format!(
            "An fsync of {} after operation {} and before {end} would have saved it",
            names.join(" and of "),
            last + 1
        )
    }
}
