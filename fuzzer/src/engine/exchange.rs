//! What a target's workers share with each other and with the campaign.

use super::import_queue::{Import, ImportQueue};
use super::stages::TriedFaults;
use crate::model::{Case, CaseFile, Mode, Replies};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

pub struct Seed {
    pub path: PathBuf,
    /// What to run in place of the file's own contents, for a session that was taken out of a capture.
    pub contents: Option<Vec<u8>>,
    /// The seed is in the campaign's corpus already.
    pub is_saved: bool,
}

/// One worker's figures.
#[derive(Clone, Default)]
pub struct Tally {
    /// It is None until the target has started.
    pub mode: Option<Mode>,
    pub mode_reason: Option<String>,
    pub executions: u64,
    pub cut_short: u64,
    pub input_bytes: u64,
    pub edges: usize,
    pub unstable_edges: usize,
    pub total_edges: usize,
    pub replies: Replies,
    pub twin_runs: u64,
    pub twin_seconds: f64,
}

/// How many of the user's seeds have run, and how many of those the target rejected.
#[derive(Default)]
pub(super) struct SeedCounts {
    pub ran: usize,
    pub rejected: usize,
}

pub struct Exchange {
    pub(super) seeds: Vec<Seed>,
    next_seed: AtomicUsize,
    pub(super) seed_counts: Mutex<SeedCounts>,
    /// The saved cases with faults that have yet to run, the next one last.
    fault_seeds: Mutex<Vec<CaseFile>>,
    pub tried_faults: TriedFaults,
    /// Each corpus entry, with the worker that found it.
    found: Mutex<Vec<(usize, Arc<Case>)>>,
    pub imports: ImportQueue,
    /// How many of the target's threads may run now.
    pub cores: AtomicUsize,
    to_store: Sender<Arc<Case>>,
    /// First for each thread's worker for inputs, and then for each thread's worker for faults.
    tallies: Vec<Mutex<Tally>>,
    threads: usize,
}

impl Exchange {
    /// `fault_seeds` is None unless the campaign searches over faults. Cases to save are sent `to_store`.
    pub fn new(
        seeds: Vec<Seed>,
        fault_seeds: Option<Vec<CaseFile>>,
        threads: usize,
        to_store: Sender<Arc<Case>>,
    ) -> Self {
        let workers = if fault_seeds.is_some() { 2 * threads } else { threads };
        Self {
            seeds,
            next_seed: AtomicUsize::new(0),
            seed_counts: Mutex::default(),
            fault_seeds: Mutex::new(fault_seeds.into_iter().flatten().rev().collect()),
            tried_faults: TriedFaults::default(),
            found: Mutex::default(),
            imports: ImportQueue::default(),
            cores: AtomicUsize::new(threads),
            to_store,
            tallies: (0..workers).map(|_| Mutex::default()).collect(),
            threads,
        }
    }

    pub fn tallies(&self) -> Vec<Tally> {
        (0..self.tallies.len()).map(|worker| self.tally(worker)).collect()
    }

    /// Takes a file that has been put into the corpus folder, and has a worker run it.
    pub fn import(&self, path: PathBuf) {
        std::fs::read(&path).into_iter().for_each(|input| self.save(Arc::new(Case::of(&input))));
        self.imports.add(Import::Added(path));
    }

    /// The index of the worker that searches over faults on this thread.
    pub(super) fn fault_worker(&self, thread: usize) -> usize {
        self.threads + thread
    }

    /// Each seed is given to one worker.
    pub(super) fn next_seed(&self) -> Option<&Seed> {
        self.seeds.get(self.next_seed.fetch_add(1, Relaxed))
    }

    pub(super) fn next_fault_seed(&self) -> Option<CaseFile> {
        self.fault_seeds.lock().unwrap().pop()
    }

    pub(super) fn tally(&self, worker: usize) -> Tally {
        self.tallies[worker].lock().unwrap().clone()
    }

    pub(super) fn report(&self, worker: usize, tally: &Tally) {
        self.tallies[worker].lock().unwrap().clone_from(tally);
    }

    /// Offers a new corpus entry to the other workers, and to the store unless it `is_saved` already.
    pub(super) fn publish(&self, worker: usize, case: &Case, is_saved: bool) {
        let case = Arc::new(case.clone());
        if self.tallies.len() > 1 {
            self.found.lock().unwrap().push((worker, case.clone()));
        }
        if !is_saved {
            self.save(case);
        }
    }

    fn save(&self, case: Arc<Case>) {
        // The thread that saves goes away only after an error of its own, which it reports and which stops the campaign.
        let _ = self.to_store.send(case);
    }

    /// How many entries have been published.
    pub(super) fn published(&self) -> usize {
        self.found.lock().unwrap().len()
    }

    /// Returns at most `limit` of the entries from `cursor` on, and moves the cursor past them. `is_wanted` gets each
    /// entry's position, the worker that found it, and its case.
    pub(super) fn collect(
        &self,
        cursor: &mut usize,
        limit: usize,
        is_wanted: impl Fn(usize, usize, &Case) -> bool,
    ) -> Vec<Arc<Case>> {
        let found = self.found.lock().unwrap();
        let unread = found.iter().enumerate().skip(*cursor).inspect(|_| *cursor += 1);
        let wanted = unread.filter(|(position, (finder, case))| is_wanted(*position, *finder, case));
        wanted.take(limit).map(|(_, (_, case))| case.clone()).collect()
    }
}
