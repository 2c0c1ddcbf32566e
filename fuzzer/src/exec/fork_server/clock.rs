//! Measures a run in the target's own time: the processor time that it gets, and the time that it spends blocked. Time
//! spent waiting for a core, or on a suspended machine, is not the run's fault and does not count.

use crate::sys::process::Activity;
use std::time::Duration;

/// How often the watchdog looks at a run.
pub const TICK: Duration = Duration::from_millis(10);
/// A tick that takes longer than this was held up by something other than the target.
const LONGEST_TICK: Duration = Duration::from_millis(50);
/// A run whose memory grows by this many bytes in a tick is probably on its way to the memory limit.
const FAST_GROWTH: u64 = 128 << 10;
/// The most extra time that such a run gets to reach the limit.
const MAX_EXCUSED: Duration = Duration::from_secs(10);

/// The time that the target has spent in one phase of one slot.
#[derive(Default)]
pub struct Clock {
    /// The time that counts towards the timeout.
    pub time: Duration,
    /// The time spent on set-up, to which a rewound run may go back for its snapshot.
    pub starting: Duration,
    /// The time in which memory grew fast.
    pub excused: Duration,
    last: Option<Activity>,
}

impl Clock {
    /// Counts a tick that took `elapsed` on the wall clock. With `excuses_growth`, a run that is filling memory is not
    /// charged, so that it is reported for its memory and not as a hang.
    pub fn add(&mut self, now: Activity, elapsed: Duration, is_starting: bool, excuses_growth: bool) {
        let Some(last) = self.last.replace(now) else { return };
        let time = match now.runnable || last.runnable {
            // The kernel counts processor time in ticks as long as the watchdog's, so one tick here may see two of its.
            true => now.cpu.saturating_sub(last.cpu).min(elapsed + TICK),
            false => elapsed.min(LONGEST_TICK),
        };
        let is_growing = now.resident_bytes > last.resident_bytes + FAST_GROWTH;
        let account = match () {
            _ if is_starting => &mut self.starting,
            _ if excuses_growth && is_growing && self.excused < MAX_EXCUSED => &mut self.excused,
            _ => &mut self.time,
        };
        *account += time;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_two_ticks(first: Activity, second: Activity, elapsed: Duration) -> Clock {
        let mut clock = Clock::default();
        [first, second].into_iter().for_each(|now| clock.add(now, elapsed, false, true));
        clock
    }

    #[test]
    fn a_run_is_not_charged_for_a_busy_or_suspended_machine() {
        let (asleep, long) = (Activity::default(), Duration::from_secs(60));
        let runnable = Activity { runnable: true, ..asleep };
        assert_eq!(after_two_ticks(runnable, runnable, long).time, Duration::ZERO);
        assert_eq!(after_two_ticks(runnable, Activity { cpu: TICK, ..runnable }, long).time, TICK);
        assert_eq!(after_two_ticks(asleep, asleep, TICK).time, TICK);
        assert_eq!(after_two_ticks(asleep, asleep, long).time, LONGEST_TICK);
    }

    #[test]
    fn time_in_which_memory_grows_fast_is_excused() {
        let clock = after_two_ticks(Activity::default(), Activity { resident_bytes: 1 << 20, ..<_>::default() }, TICK);
        assert_eq!((clock.time, clock.excused), (Duration::ZERO, TICK));
    }
}
