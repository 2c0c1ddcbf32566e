//! The search's one use of a clock: keeping slow inputs from taking all of its time.
//!
//! Counted cost misses time in uninstrumented libraries and the kernel, which for an image decoder is most of it. But a
//! campaign with `--runs` has to be repeatable, so that goes by the count alone until the target has timed out.

use crate::abi::faults::Fault;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

/// A mutant gets this many times what its parent took, and at least the shortest timeout.
const SLOWDOWN: u32 = 20;
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(10);
/// A harness may fill its caches on first use. To cut that short would only make the next process start on it again.
const COLD_SLOWDOWN: u32 = 4;
/// One part in this many of the time goes to retrying mutants that were cut short: those that were somewhere new, and
/// the others.
const NEW_SHARE: u32 = 5;
const OTHER_SHARE: u32 = 20;
/// Once the search has gone this long without a new edge, it has nothing better to do, and they get this much more.
const LULL: Duration = Duration::from_millis(500);
const LULL_ALLOWANCE: Duration = Duration::from_secs(10);
/// A retry that turns out to be a hang takes about this many timeouts to confirm, and as many again to minimise.
const HANG_TIMEOUTS: u32 = 1 + crate::triage::HANG_MARGIN;
const MAX_WAITING: usize = 16;
const MAX_PLACES: usize = 1 << 16;
/// The clock overrules the count when it says that runs took this many times longer, and this long at least.
const DISAGREEMENT: u64 = 4;
const NOTICEABLE: Duration = Duration::from_micros(300);

pub struct Pace {
    uses_clock: bool,
    /// What a hang costs.
    hang: Duration,
    /// What a new process has lately taken for an input that an old one runs at once.
    cold: Duration,
    start: Instant,
    retrying: Duration,
    polishing: Duration,
    /// How long the search had been going when it last found an edge.
    last_edge: Duration,
    waiting: VecDeque<(Vec<u8>, Vec<Fault>)>,
    places: FxHashSet<u64>,
}

impl Pace {
    pub fn new(must_repeat: bool, timeout: Duration) -> Self {
        Self {
            hang: timeout * HANG_TIMEOUTS,
            uses_clock: !must_repeat,
            cold: Duration::ZERO,
            start: Instant::now(),
            retrying: Duration::ZERO,
            polishing: Duration::ZERO,
            last_edge: Duration::ZERO,
            waiting: VecDeque::new(),
            places: FxHashSet::default(),
        }
    }

    pub fn note_timeout(&mut self) {
        self.uses_clock = true;
    }

    /// For the mutants of an entry that takes `parent`. An entry that never ran to its end has a time of zero.
    pub fn timeout(&self, parent: Duration, full: Duration) -> Duration {
        if self.uses_clock {
            full.min(SHORTEST_TIMEOUT.max(parent * SLOWDOWN).max(self.cold * COLD_SLOWDOWN))
        } else {
            full
        }
    }

    pub fn note_cold_run(&mut self, time: Duration) {
        self.cold = time.max(self.cold * 7 / 8);
    }

    pub fn cost(&self, counted: u64, time: Duration) -> u64 {
        let timed = time.as_nanos() as u64;
        if self.uses_clock && time > NOTICEABLE && timed > counted * DISAGREEMENT { timed } else { counted }
    }

    /// The time that has gone into anything but retries and minimising.
    fn searching(&self) -> Duration {
        self.start.elapsed().saturating_sub(self.retrying + self.polishing)
    }

    pub fn note_new_edge(&mut self) {
        self.last_edge = self.searching();
    }

    /// Takes a mutant that was cut short with this stack. An endless loop may have no counter at all, so a new stack
    /// counts as somewhere new too.
    pub fn defer(&mut self, input: &[u8], plan: &[Fault], has_new_edge: bool, stack: &str) {
        let is_new_place = self.places.len() < MAX_PLACES && self.places.insert(FxBuildHasher.hash_one(stack));
        if has_new_edge {
            self.waiting.push_front((input.into(), plan.into()));
        } else if is_new_place || self.waiting.is_empty() && self.retrying * OTHER_SHARE < self.searching() {
            self.waiting.push_back((input.into(), plan.into()));
        }
        self.waiting.truncate(MAX_WAITING);
    }

    /// A mutant to give the whole timeout, if there is time for one or this is the last chance. While edges keep coming, that
    /// time has to be earned first.
    pub fn take_retry(&mut self, is_last_chance: bool) -> Option<(Vec<u8>, Vec<Fault>)> {
        self.waiting.front()?;
        let (allowance, price) = match is_last_chance || self.is_in_a_lull() {
            true => (LULL_ALLOWANCE, Duration::ZERO),
            false => (Duration::ZERO, self.hang),
        };
        (self.retrying + price < self.searching() / NEW_SHARE + allowance).then(|| self.waiting.pop_front())?
    }

    fn is_in_a_lull(&self) -> bool {
        self.searching() > self.last_edge + LULL
    }

    /// Minimising gets the same share as retries, once the first rush of new edges is over. What is left, it does at the end.
    pub fn may_polish(&self, is_hang: bool) -> bool {
        let price = if is_hang && !self.is_in_a_lull() { LULL + 2 * self.hang } else { LULL };
        self.uses_clock && (self.polishing + price) * NEW_SHARE < self.start.elapsed()
    }

    /// So that one long input does not hold up a young campaign.
    pub fn polishing_turn(&self) -> Duration {
        self.start.elapsed() / (2 * NEW_SHARE)
    }

    pub fn note_polishing(&mut self, time: Duration) {
        self.polishing += time;
    }

    pub fn note_retry(&mut self, time: Duration) {
        self.retrying += time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every time here is in hours, so that the test's own does not matter.
    const HOUR: Duration = Duration::from_secs(3600);

    /// With a timeout of an hour, and a mutant that waits. Its latest edge is still to come, so it is in no lull.
    fn after(hours: u32) -> Pace {
        let mut pace =
            Pace { start: Instant::now() - HOUR * hours, last_edge: HOUR * (hours + 1), ..Pace::new(false, HOUR) };
        pace.defer(b"slow", &[], true, "");
        pace
    }

    #[test]
    fn a_possible_hang_waits_until_its_time_is_earned_or_nothing_else_is_found() {
        let earned = HANG_TIMEOUTS * NEW_SHARE;
        assert!(after(earned - 1).take_retry(false).is_none());
        assert!(after(earned + 1).take_retry(false).is_some());
        assert!(after(1).take_retry(true).is_some());
        assert!(Pace { last_edge: Duration::ZERO, ..after(1) }.take_retry(false).is_some());
    }

    #[test]
    fn a_young_campaign_minimises_crashes_and_leaves_hangs_for_later() {
        assert!(after(1).may_polish(false) && !after(1).may_polish(true));
        assert!(after(2 * HANG_TIMEOUTS * NEW_SHARE + 1).may_polish(true));
    }

    #[test]
    fn a_mutant_has_time_to_fill_the_caches_until_new_processes_are_quick_again() {
        let (mut pace, cold) = (after(1), Duration::from_millis(200));
        pace.note_cold_run(cold);
        assert!((cold * 2..HOUR).contains(&pace.timeout(Duration::ZERO, HOUR)));
        (0..64).for_each(|_| pace.note_cold_run(Duration::ZERO));
        assert_eq!(pace.timeout(Duration::ZERO, HOUR), SHORTEST_TIMEOUT);
    }
}
