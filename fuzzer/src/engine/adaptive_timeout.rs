//! Keeps slow inputs from taking all of the search's time.
//!
//! Counted cost misses time in uninstrumented libraries and the kernel, which for an image decoder is most of it. So a
//! mutation is cut short once it has taken many times as long as its parent, and the clock can overrule the count. A
//! campaign with `--runs` has to be repeatable, so it goes by the count alone until the target has timed out.

use std::time::Duration;

/// A mutation gets this many times what its parent took, and at least the shortest timeout.
const SLOWDOWN: u32 = 20;
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(10);
/// A harness may fill its caches on first use. Cutting that short would only make the next process start on it again.
const COLD_SLOWDOWN: u32 = 4;
/// The clock overrules the count when it says that runs took this many times longer, and at least this long.
const DISAGREEMENT: u64 = 4;
const NOTICEABLE: Duration = Duration::from_micros(300);

pub struct AdaptiveTimeout {
    /// The user's `--timeout`.
    pub full: Duration,
    uses_clock: bool,
    /// What a new process has lately taken for an input that an old process runs at once.
    cold: Duration,
}

impl AdaptiveTimeout {
    pub fn new(must_repeat: bool, full: Duration) -> Self {
        Self { full, uses_clock: !must_repeat, cold: Duration::ZERO }
    }

    pub fn uses_clock(&self) -> bool {
        self.uses_clock
    }

    /// A run has used up the full timeout, so the campaign is no longer repeatable anyway.
    pub fn note_timeout(&mut self) {
        self.uses_clock = true;
    }

    pub fn note_cold_run(&mut self, time: Duration) {
        self.cold = time.max(self.cold * 7 / 8);
    }

    /// The timeout for the mutations of a case that took `parent`.
    pub fn after(&self, parent: Duration) -> Duration {
        if self.uses_clock {
            self.full.min(SHORTEST_TIMEOUT.max(parent * SLOWDOWN).max(self.cold * COLD_SLOWDOWN))
        } else {
            self.full
        }
    }

    /// The counted cost of some runs, unless the time that they took shows it to be far too low.
    pub fn cost(&self, counted: u64, time: Duration) -> u64 {
        let timed = time.as_nanos() as u64;
        if self.uses_clock && time > NOTICEABLE && timed > counted * DISAGREEMENT { timed } else { counted }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_mutation_has_time_to_fill_the_caches_until_new_processes_are_quick_again() {
        let (mut timeout, cold) = (AdaptiveTimeout::new(false, HOUR), Duration::from_millis(200));
        timeout.note_cold_run(cold);
        assert!((cold * 2..HOUR).contains(&timeout.after(Duration::ZERO)));
        (0..64).for_each(|_| timeout.note_cold_run(Duration::ZERO));
        assert_eq!(timeout.after(Duration::ZERO), SHORTEST_TIMEOUT);
    }
}
