//! What runs cost, in units of about a nanosecond, counted and not timed.

use crate::exec::{Capability, Ending, Executor, Outcome};

pub const MILLISECOND: u64 = 1_000_000;

/// What a stage such as havoc spends on an entry in one turn, and the fewest runs that it makes for that.
pub const SLICE: u64 = MILLISECOND / 2;
pub const MIN_RUNS: usize = 8;

pub const FORK: u64 = 250_000;
const REWIND: u64 = 4000;
/// What the engine spends on each run, for mutating, copying and bookkeeping.
const SLOT: u64 = 150;
const PER_EDGE_TAKEN: u64 = 3;
/// A sanitizer's report, and the new process after it.
const TWIN_INCIDENT: u64 = 3 * MILLISECOND;
const TWIN_FACTOR: u64 = 6;
/// A run that had to be stopped, for its time or its memory.
const STOPPED: u64 = 30 * MILLISECOND;

#[derive(Clone, Copy, Default)]
pub struct Costs {
    per_run: u64,
}

impl Costs {
    pub fn new(fast: &dyn Executor) -> Self {
        let start = if fast.has(Capability::Persistent) { SLOT } else { REWIND };
        Self { per_run: start + fast.edge_map().total as u64 / 64 }
    }

    /// The cost of a run on the fast variant.
    #[inline]
    pub fn of(self, outcome: &Outcome, len: usize) -> u64 {
        let ending = match outcome.ending {
            _ if outcome.uneventful && !outcome.was_forked => 0,
            Ending::TimedOut | Ending::OverMemory => STOPPED,
            _ => FORK,
        };
        self.per_run + ending + PER_EDGE_TAKEN * u64::from(outcome.cost) + len as u64 / 2
    }

    /// The cost of a run with so many comparisons.
    ///
    /// Edge counters wrap at 256, so a long loop looks short. The twin's count of comparisons does not wrap.
    pub fn of_comparisons(self, comparisons: u32) -> u64 {
        self.per_run + PER_EDGE_TAKEN * u64::from(comparisons)
    }

    /// The cost of a few mutations of an input this long.
    pub fn of_mutating(len: usize) -> u64 {
        400 + len as u64 / 2
    }

    /// What the twin is expected to take for a run that cost this much on the fast variant.
    pub fn in_twin(fast: u64) -> u64 {
        fast * TWIN_FACTOR
    }

    /// What a run on the twin cost beyond what was expected.
    pub fn twin_surcharge(self, outcome: &Outcome, expected: u64) -> u64 {
        match outcome.ending {
            Ending::TimedOut | Ending::OverMemory => 1000 * MILLISECOND,
            _ if !outcome.uneventful => TWIN_INCIDENT,
            _ => Self::in_twin(self.of_comparisons(outcome.cost) + u64::from(outcome.was_forked) * FORK)
                .saturating_sub(expected),
        }
    }
}
