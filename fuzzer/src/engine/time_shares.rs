//! Shares a worker's time between searching, retrying runs that were cut short, and minimising findings.

use std::time::{Duration, Instant};

/// Retries get one part in this many of the time, and so does minimising.
const SHARE: u32 = 5;
/// Retries of runs that were nowhere new get only one part in this many.
const ORDINARY_RETRY_SHARE: u32 = 20;
/// Once the search has gone this long without a new edge, it has nothing better to do, and retries get this much more.
const LULL: Duration = Duration::from_millis(500);
const LULL_ALLOWANCE: Duration = Duration::from_secs(10);
/// A retry that turns out to be a hang takes about this many timeouts to confirm, and twice as many to minimise.
const HANG_TIMEOUTS: u32 = 1 + crate::triage::HANG_MARGIN;

pub struct TimeShares {
    /// What it takes to confirm a hang.
    hang: Duration,
    start: Instant,
    retrying: Duration,
    minimizing: Duration,
    /// How long the worker had been searching when it last found an edge.
    last_edge: Duration,
}

impl TimeShares {
    pub fn new(timeout: Duration) -> Self {
        let (retrying, minimizing, last_edge) = Default::default();
        Self { hang: timeout * HANG_TIMEOUTS, start: Instant::now(), retrying, minimizing, last_edge }
    }

    /// The time that has gone into anything but retries and minimising.
    fn searching(&self) -> Duration {
        self.start.elapsed().saturating_sub(self.retrying + self.minimizing)
    }

    fn is_in_a_lull(&self) -> bool {
        self.searching() > self.last_edge + LULL
    }

    pub fn note_new_edge(&mut self) {
        self.last_edge = self.searching();
    }

    /// A retry may turn out to be a hang, which takes seconds to confirm. While the search is still finding edges, a
    /// retry therefore waits until those seconds would fit into its share.
    pub fn may_retry(&self, is_last_chance: bool) -> bool {
        let (allowance, price) = match is_last_chance || self.is_in_a_lull() {
            true => (LULL_ALLOWANCE, Duration::ZERO),
            false => (Duration::ZERO, self.hang),
        };
        self.retrying + price < self.searching() / SHARE + allowance
    }

    /// Whether there is time to retry a run that was nowhere new.
    pub fn may_retry_ordinary(&self) -> bool {
        self.retrying * ORDINARY_RETRY_SHARE < self.searching()
    }

    pub fn note_retry(&mut self, time: Duration) {
        self.retrying += time;
    }

    /// Minimising waits until the first rush of new edges is over. A hang waits longer, because each step takes a timeout.
    pub fn may_minimize(&self, is_hang: bool) -> bool {
        let price = if is_hang && !self.is_in_a_lull() { LULL + 2 * self.hang } else { LULL };
        (self.minimizing + price) * SHARE < self.start.elapsed()
    }

    /// How long one finding may be minimised at a time, so that a long input does not hold up a young campaign.
    pub fn minimizing_limit(&self) -> Duration {
        self.start.elapsed() / (2 * SHARE)
    }

    pub fn note_minimizing(&mut self, time: Duration) {
        self.minimizing += time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every time here is in hours, so that the test's own time does not matter.
    const HOUR: Duration = Duration::from_secs(3600);

    /// The timeout is an hour. The latest edge lies in the future, so that the search is in no lull.
    fn after(hours: u32) -> TimeShares {
        TimeShares { start: Instant::now() - HOUR * hours, last_edge: HOUR * (hours + 1), ..TimeShares::new(HOUR) }
    }

    #[test]
    fn a_possible_hang_waits_until_its_time_is_earned_or_nothing_else_is_found() {
        let earned = HANG_TIMEOUTS * SHARE;
        assert!(!after(earned - 1).may_retry(false));
        assert!(after(earned + 1).may_retry(false));
        assert!(after(1).may_retry(true));
        assert!(TimeShares { last_edge: Duration::ZERO, ..after(1) }.may_retry(false));
    }

    #[test]
    fn a_young_campaign_minimises_crashes_and_leaves_hangs_for_later() {
        assert!(after(1).may_minimize(false) && !after(1).may_minimize(true));
        assert!(after(2 * HANG_TIMEOUTS * SHARE + 1).may_minimize(true));
    }
}
