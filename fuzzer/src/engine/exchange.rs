//! What a target's workers share with each other and with the campaign.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

pub struct Seed {
    pub path: PathBuf,
    /// It is in the campaign's corpus already.
    pub is_saved: bool,
}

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
        let before = self.left.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(runs as u64)));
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
    pub twin_runs: u64,
    pub twin_seconds: f64,
}

pub struct Exchange {
    pub(super) seeds: Vec<Seed>,
    pub(super) next_seed: AtomicUsize,
    /// How many of the user's seeds have run, and how many of those the target turned down.
    pub(super) verdicts: Mutex<(usize, usize)>,
    /// Each corpus entry, with the worker that found it.
    found: Mutex<Vec<(usize, Arc<[u8]>)>>,
    /// Inputs that the user has added while it runs.
    offers: Mutex<Vec<Arc<[u8]>>>,
    to_store: Sender<Arc<[u8]>>,
    tallies: Vec<Mutex<Tally>>,
}

impl Exchange {
    pub fn new(seeds: Vec<Seed>, workers: usize, to_store: Sender<Arc<[u8]>>) -> Self {
        let tallies = (0..workers).map(|_| Mutex::default()).collect();
        Self {
            seeds,
            next_seed: AtomicUsize::new(0),
            verdicts: Mutex::default(),
            found: Mutex::default(),
            offers: Mutex::default(),
            to_store,
            tallies,
        }
    }

    pub fn tallies(&self) -> Vec<Tally> {
        self.tallies.iter().map(|tally| tally.lock().unwrap().clone()).collect()
    }

    /// Adds an input to the corpus, and has a worker run it.
    pub fn offer(&self, input: Arc<[u8]>) {
        let _ = self.to_store.send(input.clone());
        self.offers.lock().unwrap().push(input);
    }

    pub(super) fn take_offer(&self) -> Option<Arc<[u8]>> {
        self.offers.lock().unwrap().pop()
    }

    pub(super) fn report(&self, worker: usize, tally: &Tally) {
        self.tallies[worker].lock().unwrap().clone_from(tally);
    }

    pub(super) fn publish(&self, worker: usize, input: &[u8], store: bool) {
        let input = Arc::<[u8]>::from(input);
        if self.tallies.len() > 1 {
            self.found.lock().unwrap().push((worker, input.clone()));
        }
        if store {
            let _ = self.to_store.send(input);
        }
    }

    /// At most `limit` of the other workers' entries, from `cursor` on.
    pub(super) fn collect(&self, worker: usize, cursor: &mut usize, limit: usize) -> Vec<Arc<[u8]>> {
        let found = self.found.lock().unwrap();
        let others = found[*cursor..].iter().inspect(|_| *cursor += 1).filter(|(finder, _)| *finder != worker);
        others.take(limit).map(|(_, input)| input.clone()).collect()
    }
}
