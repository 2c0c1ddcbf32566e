//! What can be asked of any program with no check: a file that it replaces by rename is wholly old or wholly new, and if it
//! has deleted an input, its output is whole.

use super::record::{Change, Record};
use super::states::State;
use crate::fault::loss::successor;
use crate::stress::workspace::Workspace;
use rustc_hash::FxHashSet;
use std::path::PathBuf;

/// Deleting one of these gives nothing up.
const MARKERS: [&str; 3] = ["lock", "lck", "pid"];

pub struct Duty {
    /// The operation that gives the old contents up.
    pub at: usize,
    old: usize,
    pub new: usize,
    /// What the new file needs of the operations on it: those before this one.
    needs_before: usize,
}

impl Record {
    /// `read` has the files of the data that the run opened for reading.
    pub fn duties(&self, workspace: &Workspace, read: &FxHashSet<PathBuf>) -> Vec<Duty> {
        let whole = State { moment: self.operations.len(), ..State::default() };
        let at_end = self.paths(&whole);
        let len = |node: usize, moment| self.contents(workspace, node, &State { moment, ..State::default() }).len();
        let outputs = at_end.iter().filter(|(_, node)| !self.nodes[**node].changes.is_empty());
        let outputs = Vec::from_iter(
            outputs.map(|(path, &node)| (path.display().to_string(), len(node, whole.moment) as u64, node)),
        );
        let is_input = |node: usize| {
            let origin = self.nodes[node]
                .origin
                .as_ref()
                .filter(|path| read.contains(*path) && self.nodes[node].status.len() > 0);
            origin.is_some_and(|path| !MARKERS.iter().any(|end| path.to_string_lossy().to_lowercase().ends_with(end)))
        };
        let left = FxHashSet::from_iter(at_end.values().copied());
        let inputs = (0..self.nodes.len()).filter(|&node| is_input(node) && !left.contains(&node)).count();
        let mut precious =
            FxHashSet::from_iter((0..self.nodes.len()).filter(|&node| self.nodes[node].origin.is_some()));
        let mut duty = |(at, change): (usize, &Change)| match *change {
            Change::Rename { node: new, replaced: Some(old), .. }
                if precious.contains(&old) && self.nodes[new].status.is_file() =>
            {
                precious.insert(new);
                // It may go on to append to what it has put in place.
                Some(Duty { at, old, new, needs_before: if len(new, at) == 0 { whole.moment } else { at } })
            }
            Change::Remove(_, old) if self.nodes[old].status.is_file() && is_input(old) && !left.contains(&old) => {
                let name = self.nodes[old].origin.as_ref()?.display().to_string();
                let (&new, is_its_own) =
                    successor(&name, inputs, outputs.iter().map(|(name, len, node)| (name.clone(), *len, node)))?;
                let has_begun = self.nodes[new].changes[0] < at;
                let is_related =
                    successor(&name, usize::MAX, [(self.shown(new), 0, ())]).is_some_and(|(_, is_its_own)| is_its_own);
                (has_begun || is_its_own).then_some(Duty {
                    at,
                    old,
                    new,
                    needs_before: if is_related || !has_begun { whole.moment } else { at },
                })
            }
            _ => None,
        };
        self.operations.iter().map(|operation| &operation.change).enumerate().filter_map(&mut duty).collect()
    }

    /// The first that the state breaks, with what is wrong in words.
    pub fn broken<'a>(
        &self,
        workspace: &Workspace,
        duties: &'a [Duty],
        state: &State,
        skips: impl Fn(&Duty) -> bool,
    ) -> Option<(&'a Duty, String)> {
        let paths = std::cell::LazyCell::new(|| FxHashSet::from_iter(self.paths(state).into_values()));
        let breach = |duty: &'a Duty| {
            let mut needed = self.nodes[duty.new].changes.iter().take_while(|&&index| index < duty.needs_before);
            let (is_whole, is_there) = (needed.all(|&index| state.has(index)), paths.contains(&duty.new));
            let (new, is_rename) =
                (self.shown(duty.new), matches!(self.operations[duty.at].change, Change::Rename { .. }));
            let start = match self.nodes[duty.old].origin.as_ref() {
                _ if is_rename && !is_there || !is_rename && paths.contains(&duty.old) => return None,
                Some(old) if !is_rename => format!("what was in {} is gone, and {new}", old.display()),
                _ => format!("{new} is neither old nor new: it"),
            };
            if !is_there {
                // It may have been deleted or replaced in its turn.
                let was_made = self.operations[..state.moment].iter().enumerate().any(|(index, operation)| {
                    state.has(index) && matches!(operation.change, Change::Remove(_, node) | Change::Rename { replaced: Some(node), .. } if node == duty.new)
                });
                return (!was_made).then(|| (duty, format!("{start} is missing")));
            }
            let wanted = (!is_whole).then(|| {
                self.contents(workspace, duty.new, &State { moment: duty.needs_before, ..State::default() })
            })?;
            let got = self.contents(workspace, duty.new, state);
            let damage = match got.len() < wanted.len() {
                true => format!("has {} of its {} bytes", got.len(), wanted.len()),
                false => "has other contents".into(),
            };
            (!got.starts_with(&wanted)).then(|| (duty, format!("{start} {damage}")))
        };
        duties.iter().filter(|duty| state.has(duty.at) && !skips(duty)).find_map(breach)
    }

    /// The files of the data that the run has changed where they were.
    pub fn updated_in_place(&self) -> Vec<String> {
        let updated = self.nodes.iter().filter(|node| !node.changes.is_empty());
        updated.filter_map(|node| Some(node.origin.as_ref()?.display().to_string())).collect()
    }
}
