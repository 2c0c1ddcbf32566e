//! Lists the states in which a loss of power could have left the disk, under each model.

use super::recording::{Change, Recording};
use crate::model::PowerModel;
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub const SECTOR: u64 = 512;
/// Among the unsynced files, and among the unsynced changes of name, the first and this many of the latest are lost one
/// at a time.
const LATEST: usize = 5;

#[derive(Clone, Default, PartialEq, Eq, Hash, Debug)]
pub struct DiskState {
    /// How many operations had been made when the power went.
    pub moment: usize,
    /// The operations that were lost, in order.
    pub lost: Vec<usize>,
    /// A lost write whose first sectors did arrive. It has made its file as long as the whole write would have.
    pub torn: Option<usize>,
}

impl DiskState {
    /// The state after this many operations, with nothing lost.
    pub fn at(moment: usize) -> Self {
        Self { moment, ..Self::default() }
    }

    pub fn has(&self, operation: usize) -> bool {
        operation < self.moment && self.lost.binary_search(&operation).is_err()
    }
}

/// Knows which operations of a recording are safe at each moment.
pub struct Disk<'a> {
    recording: &'a Recording,
    model: PowerModel,
    /// For each operation: the index of the sync that makes it safe, and the index of the rename over another file that
    /// flushes it.
    saved_by: Vec<(usize, usize)>,
}

fn first_and_latest<T>(all: &[T]) -> impl Iterator<Item = usize> + use<T> {
    let len = all.len();
    (0..len).filter(move |&index| index == 0 || index + LATEST >= len)
}

impl<'a> Disk<'a> {
    pub fn new(recording: &'a Recording, model: PowerModel) -> Self {
        let (mut next_of, mut flushes) = (HashMap::<Option<usize>, usize>::new(), HashMap::new());
        let (mut saved_by, mut next_of_any) = (vec![(0, usize::MAX); recording.operations.len()], usize::MAX);
        for (index, operation) in recording.operations.iter().enumerate().rev() {
            let next = |node| {
                [Some(node), None].iter().filter_map(|node| next_of.get(node).copied()).min().unwrap_or(usize::MAX)
            };
            let (change, is_journal) = (&operation.change, model == PowerModel::Journal);
            saved_by[index] = match (change.file(), change.names().first()) {
                _ if model == PowerModel::Kill => continue,
                (Some(file), _) => (next(file), flushes.get(&file).copied().unwrap_or(usize::MAX)),
                (_, Some((folder, _))) => (if is_journal { next_of_any } else { next(*folder) }, usize::MAX),
                _ => saved_by[index],
            };
            match *change {
                Change::Sync(node) => next_of_any = *next_of.entry(node).insert_entry(index).get(),
                Change::Rename { node, replaced: Some(_), .. } if is_journal => _ = flushes.insert(node, index),
                _ => {}
            }
        }
        Self { recording, model, saved_by }
    }

    /// The states after this many operations. Those that have lost least come first.
    pub fn states(&self, moment: usize) -> Vec<DiskState> {
        let (mut names, mut files) = (Vec::new(), BTreeMap::<usize, Vec<usize>>::new());
        for index in (0..moment).filter(|&index| self.saved_by[index].0 >= moment) {
            self.recording.operations[index]
                .change
                .file()
                .map_or(&mut names, |file| files.entry(file).or_default())
                .push(index);
        }
        let mut files = Vec::from_iter(files.into_values());
        files.sort_by_key(|changes| changes.last().copied());
        let (lost_names, lost_data) = (self.losses_of_names(&names), self.losses_of_data(&files));
        // Each list starts with losing nothing and losing everything. Only those two are paired with every entry of the
        // other list.
        let pairs = (0..lost_names.len()).flat_map(|names| (0..lost_data.len()).map(move |data| (names, data)));
        let state = |(names, data): (usize, usize)| {
            let (names, (data, torn)) = (&lost_names[names], &lost_data[data]);
            let is_flushed = |index: usize| self.saved_by[index].1 < moment && !names.contains(&self.saved_by[index].1);
            let mut lost = Vec::from_iter(data.iter().filter(|&&index| !is_flushed(index)).chain(names).copied());
            lost.sort();
            DiskState { moment, lost, torn: *torn }
        };
        let mut states = Vec::from_iter(pairs.filter(|(names, data)| *names < 2 || *data < 2).map(state));
        states.sort_by(|a, b| (a.lost.len(), a.torn, &b.lost).cmp(&(b.lost.len(), b.torn, &a.lost)));
        states.dedup();
        states
    }

    fn losses_of_names(&self, pending: &[usize]) -> Vec<Vec<usize>> {
        let latest = first_and_latest(pending).map(|start| pending[start..].to_vec());
        // The weak model can lose a single change of name. Changes to one name still stay in order, so the later ones
        // are lost too.
        let with_dependents = |start: usize| {
            let mut names = BTreeSet::from_iter(self.recording.operations[pending[start]].change.names());
            let depends = |index: &usize| {
                let own = self.recording.operations[*index].change.names();
                own.iter().any(|name| names.contains(name)) && {
                    names.extend(own);
                    true
                }
            };
            pending[start..].iter().copied().filter(depends).collect()
        };
        let singles = first_and_latest(pending).filter(|_| self.model == PowerModel::Weak).map(with_dependents);
        [Vec::new()].into_iter().chain(latest).chain(singles).collect()
    }

    /// The sets of writes that could be lost, each with its torn write if it has one.
    fn losses_of_data(&self, files: &[Vec<usize>]) -> Vec<(Vec<usize>, Option<usize>)> {
        let mut losses = vec![(Vec::new(), None), (files.concat(), None)];
        for (place, changes) in first_and_latest(files).map(|place| (place, &files[place])) {
            let starts = BTreeSet::from([0, 1, changes.len() / 2, changes.len() - 1]);
            let starts = starts.iter().copied().filter(|&start| start < changes.len());
            let others = [&files[..place], &files[place + 1..]].concat().concat();
            losses.extend(starts.clone().map(|start| (changes[start..].to_vec(), None)));
            losses.push((others, None));
            if self.model == PowerModel::Weak {
                losses.extend(starts.map(|start| (vec![changes[start]], None)));
                let last = changes[changes.len() - 1];
                if matches!(&self.recording.operations[last].change, Change::Write { offset, bytes, .. } if offset % SECTOR + bytes.len() as u64 > SECTOR)
                {
                    losses.push((vec![last], Some(last)));
                }
            }
        }
        losses
    }
}
