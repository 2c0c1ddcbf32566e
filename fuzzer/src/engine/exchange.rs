//! What a target's workers share with each other and with the campaign.

use super::arrivals::{Arrival, Arrivals};
use super::faults::Tried;
use crate::abi::faults;
use crate::model::Fault;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

pub struct Seed {
    pub path: PathBuf,
    /// In place of the file's own contents, for a conversation out of a capture.
    pub contents: Option<Vec<u8>>,
    /// It is in the campaign's corpus already.
    pub is_saved: bool,
}

/// An input to save. One with faults is kept apart from the corpus.
pub struct Find(pub Arc<[u8]>, pub Vec<Fault>);

type Published = (usize, Arc<[u8]>, Vec<faults::Fault>);

/// The runs that `--runs` has left, for all of a campaign's targets.
pub struct Budget {
    left: AtomicU64,
    pub(super) is_limited: bool,
}

impl Budget {
    pub fn new(runs: Option<u64>) -> Self {
        Self { left: AtomicU64::new(runs.unwrap_or(u64::MAX)), is_limited: runs.is_some() }
    }

    /// Returns how many of these runs may be made.
    pub(super) fn take(&self, runs: usize) -> usize {
        let before = self.left.try_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(runs as u64)));
        before.unwrap_or(0).min(runs as u64) as usize
    }

    pub(super) fn give_back(&self, runs: usize) {
        self.left.fetch_add(runs as u64, Relaxed);
    }

    pub(super) fn is_spent(&self) -> bool {
        self.left.load(Relaxed) == 0
    }
}

/// One worker's figures.
#[derive(Clone, Default)]
pub struct Tally {
    /// Set once the target has started.
    pub mode: Option<crate::model::Mode>,
    pub mode_reason: Option<String>,
    pub executions: u64,
    pub cut_short: u64,
    pub input_bytes: u64,
    pub edges: usize,
    pub unstable_edges: usize,
    pub total_edges: usize,
    pub replies: crate::model::Replies,
    pub twin_runs: u64,
    pub twin_seconds: f64,
}

pub struct Exchange {
    pub(super) seeds: Vec<Seed>,
    pub(super) next_seed: AtomicUsize,
    /// The saved cases with faults that have yet to be run.
    pub(super) fault_seeds: Mutex<Vec<(PathBuf, Vec<Fault>)>>,
    pub tried: Tried,
    /// How many of the user's seeds have run, and how many of those the target turned down.
    pub(super) verdicts: Mutex<(usize, usize)>,
    /// Each corpus entry, with the worker that found it.
    found: Mutex<Vec<Published>>,
    pub arrivals: Arrivals,
    /// How many of its workers may run now.
    pub cores: AtomicUsize,
    to_store: Sender<Find>,
    tallies: Vec<Mutex<Tally>>,
}

impl Exchange {
    /// `workers` counts those that search over faults too.
    pub fn new(
        seeds: Vec<Seed>,
        fault_seeds: Vec<(PathBuf, Vec<Fault>)>,
        workers: usize,
        to_store: Sender<Find>,
    ) -> Self {
        let tallies = (0..workers).map(|_| Mutex::default()).collect();
        Self {
            seeds,
            fault_seeds: Mutex::new(fault_seeds.into_iter().rev().collect()),
            tried: Tried::default(),
            next_seed: AtomicUsize::new(0),
            verdicts: Mutex::default(),
            found: Mutex::default(),
            arrivals: Arrivals::default(),
            cores: AtomicUsize::new(workers),
            to_store,
            tallies,
        }
    }

    pub fn tallies(&self) -> Vec<Tally> {
        self.tallies.iter().map(|tally| tally.lock().unwrap().clone()).collect()
    }

    /// Adds a file that has been put into the corpus folder, and has a worker run it.
    pub fn import(&self, path: PathBuf) {
        std::fs::read(&path).into_iter().for_each(|input| _ = self.to_store.send(Find(input.into(), Vec::new())));
        self.arrivals.add(Arrival::Imported(path));
    }

    /// For a worker that takes the place of an earlier one: that one's figures, and how many entries there are.
    pub(super) fn legacy(&self, worker: usize) -> (Tally, usize) {
        (self.tallies[worker].lock().unwrap().clone(), self.found.lock().unwrap().len())
    }

    pub(super) fn report(&self, worker: usize, tally: &Tally) {
        self.tallies[worker].lock().unwrap().clone_from(tally);
    }

    /// `saved` is the plan as it is to be stored, unless the case has been.
    pub(super) fn publish(&self, worker: usize, input: &[u8], plan: &[faults::Fault], saved: Option<Vec<Fault>>) {
        let input = Arc::<[u8]>::from(input);
        if self.tallies.len() > 1 {
            self.found.lock().unwrap().push((worker, input.clone(), plan.into()));
        }
        if let Some(faults) = saved {
            let _ = self.to_store.send(Find(input, faults));
        }
    }

    /// At most `limit` of the entries from `cursor` on, but not those that this worker has found since it was `born`.
    pub(super) fn collect(
        &self,
        (worker, born): (usize, usize),
        takes_faults: bool,
        cursor: &mut usize,
        limit: usize,
    ) -> Vec<Published> {
        let found = self.found.lock().unwrap();
        let is_wanted = |(index, (finder, _, plan)): &(usize, &Published)| {
            (*finder != worker || *index < born) && (takes_faults || plan.is_empty())
        };
        found
            .iter()
            .enumerate()
            .skip(*cursor)
            .inspect(|_| *cursor += 1)
            .filter(is_wanted)
            .take(limit)
            .map(|(_, entry)| entry.clone())
            .collect()
    }
}
