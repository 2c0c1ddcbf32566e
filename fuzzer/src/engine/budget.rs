//! The number of runs that `--runs` has left, for all of a campaign's targets.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Budget {
    left: AtomicU64,
    /// The user gave a number of runs, so the campaign has to be repeatable.
    pub(super) is_limited: bool,
}

impl Budget {
    pub fn new(runs: Option<u64>) -> Self {
        Self { left: AtomicU64::new(runs.unwrap_or(u64::MAX)), is_limited: runs.is_some() }
    }

    /// Returns how many of these runs may be made.
    pub(super) fn take(&self, runs: usize) -> usize {
        self.left.update(Relaxed, Relaxed, |left| left.saturating_sub(runs as u64)).min(runs as u64) as usize
    }

    pub(super) fn give_back(&self, runs: usize) {
        self.left.fetch_add(runs as u64, Relaxed);
    }

    pub(super) fn is_spent(&self) -> bool {
        self.left.load(Relaxed) == 0
    }
}
