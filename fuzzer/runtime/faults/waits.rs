//! The handlers for sleeps and waits. A program that waits for a fault to end, or for its own timeout, must not be
//! reported as hanging.

use super::call::Hooked;
use super::run::{IS_ARMED, with_run};
use crate::abi::faults::{World, trace};
use crate::arch::{nr, syscall};
use crate::{engine, fault_log, repeatable};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;

/// After this many sleeps, lasting faults end, as if someone had freed memory or disk space.
const SLEEPS_UNTIL_RECOVERY: u32 = 100;

static TIMED_WAITS: AtomicU32 = AtomicU32::new(0);
static SLEEPS: AtomicU32 = AtomicU32::new(0);

pub fn begin() {
    TIMED_WAITS.store(0, Relaxed);
    SLEEPS.store(0, Relaxed);
}

/// Counts a wait that has a time limit for as long as it lasts.
pub fn during(has_limit: bool, wait: impl FnOnce() -> isize) -> isize {
    TIMED_WAITS.fetch_add(has_limit.into(), Relaxed);
    let result = wait();
    TIMED_WAITS.fetch_sub(has_limit.into(), Relaxed);
    result
}

/// Handles a wait that always has a time limit.
///
/// # Safety
/// `call` must not have been passed on.
pub unsafe fn with_limit(call: &Hooked) -> isize {
    // SAFETY: passed on to the caller.
    during(true, || unsafe { call.pass() })
}

/// Handles a wait whose argument `AT` is a limit in milliseconds, or is negative for no limit.
///
/// # Safety
/// `call` must not have been passed on.
pub unsafe fn with_milliseconds<const AT: usize>(call: &Hooked) -> isize {
    // SAFETY: passed on to the caller.
    during(call.arguments[AT] as i32 >= 0, || unsafe { call.pass() })
}

/// Handles a wait whose argument `AT` points to a limit, or is null for no limit.
///
/// # Safety
/// `call` must not have been passed on.
pub unsafe fn with_optional_limit<const AT: usize>(call: &Hooked) -> isize {
    // SAFETY: passed on to the caller.
    during(call.arguments[AT] != 0, || unsafe { call.pass() })
}

/// # Safety
/// `call` must not have been passed on.
pub unsafe fn sleep(call: &Hooked) -> isize {
    with_run(|run| {
        if run.injector.has_fired() && SLEEPS.fetch_add(1, Relaxed) >= SLEEPS_UNTIL_RECOVERY {
            (run.injector.world, run.injector.memory_left, run.injector.disk_left) = (World::default(), None, None);
        }
    });
    // SAFETY: passed on to the caller.
    unsafe { with_limit(call) }
}

/// Lets time pass on the simulated clock. If the program reads the real clock, it sleeps for a millisecond instead.
pub fn let_pass(time: Duration) {
    if !repeatable::skip(time) {
        // SAFETY: the array has the layout of a `timespec`.
        unsafe { syscall!(nr::CLOCK_NANOSLEEP, 1, 0, [0u64, 1_000_000].as_ptr(), 0) };
    }
}

/// Records whether a run that is about to be stopped is in a wait with a time limit.
pub fn note_sample() {
    if IS_ARMED.load(Relaxed) && (TIMED_WAITS.load(Relaxed) > 0 || repeatable::has_alarm()) {
        fault_log::update_trace(engine::slot_index(), |trace| trace.flags |= trace::WAITING);
    }
}
