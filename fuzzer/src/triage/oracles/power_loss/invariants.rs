//! What can be asked of any program when there is no check. A file that it replaces by rename has to be wholly old or
//! wholly new, and once it has deleted an input, its output has to be whole.

use crate::exec::stress::power::{Change, DiskState, Recording, Snapshot};
use crate::fault::loss::successor;
use rustc_hash::FxHashSet;
use std::path::PathBuf;

/// Files whose names end like this hold no data, so deleting them gives nothing up.
const MARKERS: [&str; 3] = ["lock", "lck", "pid"];

/// Once the `old` file has been given up, the `new` file has to be whole.
pub struct Invariant {
    /// The operation that gives up the old contents.
    pub at: usize,
    old: usize,
    pub new: usize,
    /// The new file is whole if it has all of its operations that come before this index.
    needs_before: usize,
}

/// The invariants that a recorded run has to keep. `read` has the files of the data that the run opened for
/// reading.
pub fn of(recording: &Recording, read: &FxHashSet<PathBuf>) -> Vec<Invariant> {
    let whole = DiskState::at(recording.operations.len());
    let at_end = Snapshot { recording, state: &whole }.paths();
    let len = |node: usize, moment| Snapshot { recording, state: &DiskState::at(moment) }.contents(node).len();
    let outputs = at_end.iter().filter(|(_, node)| !recording.nodes[**node].changes.is_empty());
    let outputs =
        Vec::from_iter(outputs.map(|(path, &node)| (path.display().to_string(), len(node, whole.moment) as u64, node)));
    let is_input = |node: usize| {
        let origin = recording.nodes[node]
            .origin
            .as_ref()
            .filter(|path| read.contains(*path) && recording.nodes[node].status.len() > 0);
        origin.is_some_and(|path| !MARKERS.iter().any(|end| path.to_string_lossy().to_lowercase().ends_with(end)))
    };
    let left = FxHashSet::from_iter(at_end.values().copied());
    let inputs = (0..recording.nodes.len()).filter(|&node| is_input(node) && !left.contains(&node)).count();
    let mut precious =
        FxHashSet::from_iter((0..recording.nodes.len()).filter(|&node| recording.nodes[node].origin.is_some()));
    let mut invariant = |(at, change): (usize, &Change)| match *change {
        Change::Rename { node: new, replaced: Some(old), .. }
            if precious.contains(&old) && recording.nodes[new].status.is_file() =>
        {
            precious.insert(new);
            // If the file is still empty when it is renamed, the program fills it afterwards, and all of that is
            // needed.
            Some(Invariant { at, old, new, needs_before: if len(new, at) == 0 { whole.moment } else { at } })
        }
        Change::Remove(_, old) if recording.nodes[old].status.is_file() && is_input(old) && !left.contains(&old) => {
            let name = recording.nodes[old].origin.as_ref()?.display().to_string();
            let (&new, is_its_own) =
                successor(&name, inputs, outputs.iter().map(|(name, len, node)| (name.clone(), *len, node)))?;
            let has_begun = recording.nodes[new].changes[0] < at;
            let is_related =
                successor(&name, usize::MAX, [(recording.shown(new), 0, ())]).is_some_and(|(_, is_its_own)| is_its_own);
            (has_begun || is_its_own).then_some(Invariant {
                at,
                old,
                new,
                needs_before: if is_related || !has_begun { whole.moment } else { at },
            })
        }
        _ => None,
    };
    recording.operations.iter().map(|operation| &operation.change).enumerate().filter_map(&mut invariant).collect()
}

/// The first invariant that a state breaks, with what is wrong in words.
pub fn first_broken<'a>(
    recording: &Recording,
    invariants: &'a [Invariant],
    state: &DiskState,
    skips: impl Fn(&Invariant) -> bool,
) -> Option<(&'a Invariant, String)> {
    let paths = std::cell::LazyCell::new(|| FxHashSet::from_iter(Snapshot { recording, state }.paths().into_values()));
    let breach = |invariant: &'a Invariant| {
        let mut needed =
            recording.nodes[invariant.new].changes.iter().take_while(|&&index| index < invariant.needs_before);
        let (is_whole, is_there) = (needed.all(|&index| state.has(index)), paths.contains(&invariant.new));
        let (new, is_rename) = (
            recording.shown(invariant.new),
            matches!(recording.operations[invariant.at].change, Change::Rename { .. }),
        );
        let start = match recording.nodes[invariant.old].origin.as_ref() {
            _ if is_rename && !is_there || !is_rename && paths.contains(&invariant.old) => return None,
            Some(old) if !is_rename => format!("what was in {} is gone, and {new}", old.display()),
            _ => format!("{new} is neither old nor new: it"),
        };
        if !is_there {
            // The new file may rightly be missing, because it has been deleted or replaced in its turn.
            let was_made = recording.operations[..state.moment].iter().enumerate().any(|(index, operation)| {
                    state.has(index) && matches!(operation.change, Change::Remove(_, node) | Change::Rename { replaced: Some(node), .. } if node == invariant.new)
                });
            return (!was_made).then(|| (invariant, format!("{start} is missing")));
        }
        let wanted = (!is_whole)
            .then(|| Snapshot { recording, state: &DiskState::at(invariant.needs_before) }.contents(invariant.new))?;
        let got = Snapshot { recording, state }.contents(invariant.new);
        let damage = match got.len() < wanted.len() {
            true => format!("has {} of its {} bytes", got.len(), wanted.len()),
            false => "has other contents".into(),
        };
        (!got.starts_with(&wanted)).then(|| (invariant, format!("{start} {damage}")))
    };
    invariants.iter().filter(|invariant| state.has(invariant.at) && !skips(invariant)).find_map(breach)
}

/// The files of the data that the run has changed in place.
pub fn updated_in_place(recording: &Recording) -> Vec<String> {
    let updated = recording.nodes.iter().filter(|node| !node.changes.is_empty());
    updated.filter_map(|node| Some(node.origin.as_ref()?.display().to_string())).collect()
}
