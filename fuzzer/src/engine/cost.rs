//! What runs cost, in units of about a nanosecond, counted and not timed.

use crate::exec::{Ending, Outcome};
use crate::model::Mode;

pub const MILLISECOND: u64 = 1_000_000;

pub const FORK: u64 = 250_000;
const REWIND: u64 = 4000;
/// Mutating, copying and bookkeeping.
const SLOT: u64 = 150;
const PER_EDGE_TAKEN: u64 = 3;
/// A sanitizer's report, and the new process after it.
const TWIN_INCIDENT: u64 = 3 * MILLISECOND;
const TWIN_FACTOR: u64 = 6;
const STOPPED: u64 = 30 * MILLISECOND;

#[derive(Clone, Copy)]
pub struct Costs {
    per_run: u64,
}

impl Costs {
    pub fn new(mode: Mode, total_edges: usize) -> Self {
        let start = if mode == Mode::Harness { SLOT } else { REWIND };
        Self { per_run: start + total_edges as u64 / 64 }
    }

    /// Of a run on the fast variant.
    #[inline]
    pub fn of(self, outcome: &Outcome, len: usize) -> u64 {
        let ending = match outcome.ending {
            _ if outcome.uneventful && !outcome.was_forked => 0,
            Ending::TimedOut | Ending::OverMemory => STOPPED,
            _ => FORK,
        };
        self.per_run + ending + PER_EDGE_TAKEN * u64::from(outcome.cost) + len as u64 / 2
    }

    /// Edge counters wrap at 256, so a long loop looks short. The twin's count of comparisons does not wrap.
    pub fn of_comparisons(self, comparisons: u32) -> u64 {
        self.per_run + PER_EDGE_TAKEN * u64::from(comparisons)
    }

    /// Of a few mutations of an input this long.
    pub fn of_mutating(len: usize) -> u64 {
        400 + len as u64 / 2
    }

    /// What the twin is expected to take for a run that cost this much on the fast variant.
    pub fn in_twin(fast: u64) -> u64 {
        fast * TWIN_FACTOR
    }

    /// What a run on the twin took beyond that.
    pub fn twin_surcharge(self, outcome: &Outcome, expected: u64) -> u64 {
        match outcome.ending {
            Ending::TimedOut | Ending::OverMemory => 1000 * MILLISECOND,
            _ if !outcome.uneventful => TWIN_INCIDENT,
            _ => Self::in_twin(self.of_comparisons(outcome.cost) + u64::from(outcome.was_forked) * FORK)
                .saturating_sub(expected),
        }
    }
}
