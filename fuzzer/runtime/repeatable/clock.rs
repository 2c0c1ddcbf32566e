//! A simulated clock, on which sleeping takes no real time.
//!
//! Time is real again for a run that has threads, or that has really waited for something several times.

use crate::abi::{setup, traits};
use crate::arch::{nr, optional, syscall};
use crate::sys::{self, Usage};
use crate::{engine, interception};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use core::time::Duration;

const SECOND: u64 = 1_000_000_000;
/// Where the clock starts. It is in the past, so a deadline that the program gives the kernel does not make it wait.
pub const EPOCH_SECONDS: u64 = 1_600_000_000;
const EPOCH: u64 = EPOCH_SECONDS * SECOND;
/// How many nanoseconds pass at each reading.
const STEP: u64 = 10_000;
/// After this many real waits, the program is taken to be pacing itself by the clock. One is not enough, because a page
/// fault can block too.
const WAITS: u32 = 4;
const EINVAL: i32 = 22;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Time {
    seconds: u64,
    fraction: u64,
}

/// In nanoseconds.
static ELAPSED: AtomicU64 = AtomicU64::new(SECOND);
static IS_REAL: AtomicBool = AtomicBool::new(false);

fn is_real() -> bool {
    IS_REAL.load(Relaxed) || sys::has_threads()
}

/// Moves the clock on, and returns the time that has elapsed. The clock is read only while there is one thread, so this
/// need not be a single step.
fn advance(nanoseconds: u64) -> u64 {
    let elapsed = ELAPSED.load(Relaxed).saturating_add(nanoseconds);
    ELAPSED.store(elapsed, Relaxed);
    elapsed
}

/// Moves the simulated clock on, and returns whether the program reads that clock.
pub fn skip(time: Duration) -> bool {
    advance(time.as_nanos() as u64);
    !is_real() && !engine::has_trait(traits::HARNESS)
}

fn start_of(clock: i32) -> u64 {
    const REALTIME: [i32; 4] = [0, 5, 8, 11];
    if REALTIME.contains(&clock) { EPOCH } else { 0 }
}

/// Switches to real time once the process has blocked between [`WAITS`] pairs of readings.
fn notice_real_waits() {
    static READINGS: AtomicU32 = AtomicU32::new(0);
    static LAST_BLOCK_COUNT: AtomicU64 = AtomicU64::new(0);
    static WAITS_SEEN: AtomicU32 = AtomicU32::new(0);
    let readings = READINGS.load(Relaxed).saturating_add(1);
    READINGS.store(readings, Relaxed);
    // A server waits for its peer all the time, and a leap to the real time would make its connections time out.
    if readings >= 2 && !is_real() && !engine::set_up_with(setup::SESSION) {
        let block_count = Usage::own().waits();
        let has_waited = LAST_BLOCK_COUNT.swap(block_count, Relaxed) != block_count && readings > 2;
        IS_REAL.store(has_waited && WAITS_SEEN.fetch_add(1, Relaxed) + 1 >= WAITS, Relaxed);
    }
}

/// # Safety
/// `time` must be writable or null.
pub unsafe extern "C" fn clock_gettime(clock: i32, time: *mut Time) -> i32 {
    notice_real_waits();
    if is_real() || time.is_null() || !(0..12).contains(&clock) {
        // SAFETY: passed on to the caller.
        return unsafe { syscall!(nr::CLOCK_GETTIME, clock, time) } as i32;
    }
    let now = start_of(clock).saturating_add(advance(STEP + long_wait()));
    // SAFETY: passed on to the caller.
    unsafe { time.write(Time { seconds: now / SECOND, fraction: now % SECOND }) };
    0
}

/// The real time since the last reading, if that was long and the session is over real sockets. There a server's timers
/// really run out, and its clock has to agree.
fn long_wait() -> u64 {
    static LAST_READING: AtomicU64 = AtomicU64::new(0);
    const MONOTONIC: i32 = 1;
    if !engine::set_up_with(setup::SESSION) || interception::is_on() {
        return 0;
    }
    let mut now = Time::default();
    // SAFETY: there is room for a time.
    unsafe { syscall!(nr::CLOCK_GETTIME, MONOTONIC, &raw mut now) };
    let now = now.seconds * SECOND + now.fraction;
    let before = LAST_READING.swap(now, Relaxed);
    if before > 0 && now - before > SECOND / 20 { now - before } else { 0 }
}

fn now(clock: i32) -> Time {
    let mut now = Time::default();
    // SAFETY: there is room for a time.
    unsafe { clock_gettime(clock, &mut now) };
    now
}

pub extern "C" fn gettimeofday(time: Option<&mut Time>, zone: Option<&mut [i32; 2]>) -> i32 {
    let now = now(0);
    time.into_iter().for_each(|time| *time = Time { fraction: now.fraction / 1000, ..now });
    zone.into_iter().for_each(|zone| *zone = [0; 2]);
    0
}

pub extern "C" fn time(time: Option<&mut u64>) -> u64 {
    let seconds = now(0).seconds;
    time.into_iter().for_each(|time| *time = seconds);
    seconds
}

pub extern "C" fn clock() -> u64 {
    const PROCESS_TIME: i32 = 2;
    let now = now(PROCESS_TIME);
    now.seconds * 1_000_000 + now.fraction / 1000
}

/// # Safety
/// As for libc's function of this name.
pub unsafe extern "C" fn clock_nanosleep(clock: i32, flags: i32, time: *const Time, left: *mut Time) -> i32 {
    // SAFETY: the caller passes a time or null.
    let Some(&Time { seconds, fraction }) = (unsafe { time.as_ref() }) else { return EINVAL };
    if fraction >= SECOND || (seconds as i64) < 0 {
        return EINVAL;
    }
    if is_real() || may_be_woken() {
        // A sleeping thread can be cancelled, so cancellation is made asynchronous for the time of the call, as in
        // libc.
        let cancel = optional!(unsafe "pthread_setcanceltype" as unsafe extern "C" fn(i32, *mut i32) -> i32);
        let mut previous = 1;
        // SAFETY: the target's own call, between two that swap the type of cancellation.
        return unsafe {
            cancel.map(|set| set(previous, &mut previous));
            let result = syscall!(nr::CLOCK_NANOSLEEP, clock, flags, time, left);
            cancel.map(|set| set(previous, &mut previous));
            -result as i32
        };
    }
    let time = seconds.saturating_mul(SECOND).saturating_add(fraction);
    let is_absolute = flags & 1 != 0;
    advance(if is_absolute {
        time.saturating_sub(start_of(clock)).saturating_sub(ELAPSED.load(Relaxed))
    } else {
        time
    });
    0
}

/// Whether a child or an alarm may be what the program is waiting for.
fn may_be_woken() -> bool {
    const EXITED_NOHANG_NOWAIT: usize = 0x0100_0005;
    // SAFETY: the array has room for a `siginfo_t`.
    has_alarm() || unsafe { syscall!(nr::WAITID, 0, 0, [0u64; 16].as_mut_ptr(), EXITED_NOHANG_NOWAIT) } == 0
}

pub fn has_alarm() -> bool {
    let mut timer = [0u64; 4];
    // SAFETY: the array has room for an `itimerval`.
    unsafe { syscall!(nr::GETITIMER, 0, timer.as_mut_ptr()) };
    timer != [0; 4]
}
