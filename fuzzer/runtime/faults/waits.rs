//! Time under faults. A program that waits for a fault to end, or for its own timeout, does not hang.

use super::hooks::Hooked;
use super::{IS_ARMED, update_trace, with_run};
use crate::abi::faults::{World, trace};
use crate::repeatable;
use crate::session::header;
use crate::sys::nr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;

/// After this many sleeps, someone has freed memory or space.
const SLEEPS_UNTIL_MENDED: u32 = 100;

static TIMED_WAITS: AtomicU32 = AtomicU32::new(0);
static SLEEPS: AtomicU32 = AtomicU32::new(0);

pub fn begin() {
    TIMED_WAITS.store(0, Relaxed);
    SLEEPS.store(0, Relaxed);
}

pub fn during(has_limit: bool, wait: impl FnOnce() -> isize) -> isize {
    TIMED_WAITS.fetch_add(has_limit.into(), Relaxed);
    let result = wait();
    TIMED_WAITS.fetch_sub(has_limit.into(), Relaxed);
    result
}

pub fn wait(call: &Hooked, has_limit: bool) -> isize {
    during(has_limit, || call.pass())
}

pub fn sleep(call: &Hooked) -> isize {
    with_run(|run| {
        if run.plan.has_fired() && SLEEPS.fetch_add(1, Relaxed) >= SLEEPS_UNTIL_MENDED {
            (run.plan.world, run.plan.memory_left, run.plan.disk_left) = (World::default(), None, None);
        }
    });
    wait(call, true)
}

/// Where time is real, a millisecond stands for it.
pub fn let_pass(time: Duration) {
    if !repeatable::skip(time) {
        // SAFETY: the array has the layout of a `timespec`.
        unsafe { syscall!(nr::CLOCK_NANOSLEEP, 1, 0, [0u64, 1_000_000].as_ptr(), 0) };
    }
}

/// The run is about to be stopped.
pub fn note_sample() {
    if IS_ARMED.load(Relaxed) && (TIMED_WAITS.load(Relaxed) > 0 || repeatable::has_alarm()) {
        update_trace(header().next.load(Relaxed) as usize, |trace| trace.flags |= trace::WAITING);
    }
}
