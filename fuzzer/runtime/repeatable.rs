//! A clock and random sources that give every run of a whole program the same values, so that its edges and its
//! crashes repeat. Sleeping is free.
//!
//! Time is real again for a run that has threads, or that has really waited for something. Its state is ordinary data,
//! so each fork and each rewind starts it afresh.

use crate::mutate::Mutator;
use crate::sys::{Global, Usage, nr};
use crate::{objects, patch};
use core::time::Duration;

const SECOND: u64 = 1_000_000_000;
/// In the past, so that a deadline which the program hands to the kernel does not make it wait.
pub const EPOCH_SECONDS: u64 = 1_600_000_000;
const EPOCH: u64 = EPOCH_SECONDS * SECOND;
const STEP: u64 = 10_000;
/// A page fault can block too, so it takes several waits to show that the program is pacing itself by the clock.
const WAITS: u32 = 4;
const EINVAL: i32 = 22;

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Time {
    seconds: u64,
    fraction: u64,
}

struct State {
    elapsed: u64,
    readings: u32,
    /// How often the process had blocked, at the last reading, and after how many readings that had changed.
    waits: u64,
    waited: u32,
    is_real: bool,
    really_read_at: u64,
    /// How often each length has been asked for. glibc's `malloc` asks for eight bytes and ASan's does not, which must not
    /// shift the rest.
    draws: [u32; 64],
}

static STATE: Global<State> = Global::new(State {
    elapsed: SECOND,
    readings: 0,
    waits: 0,
    waited: 0,
    is_real: false,
    really_read_at: 0,
    draws: [0; _],
});

fn state() -> &'static mut State {
    // SAFETY: threads share only the random source, where a race just gives other random bytes.
    unsafe { STATE.get() }
}

pub fn install() {
    let (libc, vdso) = (objects::libc(), objects::named(b"linux-vdso"));
    let replacements: [(_, _, *const ()); 9] = [
        (vdso, c"__vdso_clock_gettime", clock_gettime as _),
        (vdso, c"__vdso_gettimeofday", gettimeofday as _),
        (vdso, c"__vdso_time", time as _),
        (libc, c"clock", clock as _),
        (libc, c"clock_nanosleep", clock_nanosleep as _),
        (libc, c"getrandom", fill as _),
        (libc, c"arc4random_buf", fill as _),
        (libc, c"arc4random", arc4random as _),
        (libc, c"getentropy", getentropy as _),
    ];
    for (object, name, replacement) in replacements {
        // SAFETY: there is one thread, and each replacement has its original's signature.
        unsafe { patch::replace_function(object.and_then(|object| object.symbol(name)), replacement) };
    }
}

/// Changes whatever a program's output may depend on beside its input: the time, the random values and the addresses.
pub fn vary() {
    const OVER_A_YEAR: Duration = Duration::new(400 * 86_400 + 3661, 123_456_789);
    skip(OVER_A_YEAR);
    state().draws = [1 << 16; _];
    // SAFETY: takes no pointer. Only a whole program is varied, so the block is no leak.
    core::hint::black_box(unsafe { crate::sys::malloc(1000) });
}

/// Moves the clock on, and returns whether that is the one that the program reads.
pub fn skip(time: Duration) -> bool {
    let state = state();
    state.elapsed = state.elapsed.saturating_add(time.as_nanos() as u64);
    !state.is_real && !has_threads() && !crate::session::has_trait(crate::abi::traits::HARNESS)
}

#[inline]
pub fn has_threads() -> bool {
    // SAFETY: glibc's flag is one byte.
    optional!("__libc_single_threaded" as core::ptr::NonNull<u8>)
        .is_none_or(|flag| unsafe { flag.read_volatile() } == 0)
}

fn start_of(clock: i32) -> u64 {
    const REALTIME: [i32; 4] = [0, 5, 8, 11];
    if REALTIME.contains(&clock) { EPOCH } else { 0 }
}

extern "C" fn clock_gettime(clock: i32, time: *mut Time) -> i32 {
    let state = state();
    state.readings = state.readings.saturating_add(1);
    // A server's waits are for its peer, and a leap to the real time would make its connections time out.
    if state.readings >= 2 && !state.is_real && !has_threads() && !crate::session::set_up_with(crate::abi::setup::SESSION)
    {
        let waits = Usage::own().waits();
        state.waited += u32::from(state.readings > 2 && waits != state.waits);
        state.is_real = state.waited >= WAITS;
        state.waits = waits;
    }
    if state.is_real || has_threads() || time.is_null() || !(0..12).contains(&clock) {
        // SAFETY: the target's own call.
        return unsafe { syscall!(nr::CLOCK_GETTIME, clock, time) } as i32;
    }
    state.elapsed = state.elapsed.saturating_add(STEP + long_wait(state));
    let now = start_of(clock).saturating_add(state.elapsed);
    // SAFETY: the caller passes room for a time.
    unsafe { time.write(Time { seconds: now / SECOND, fraction: now % SECOND }) };
    0
}

/// Over real sockets, a server's timers really run out, and its clock has to agree.
fn long_wait(state: &mut State) -> u64 {
    const MONOTONIC: i32 = 1;
    if !crate::session::set_up_with(crate::abi::setup::SESSION) || crate::intercept::is_on() {
        return 0;
    }
    let mut now = Time::default();
    // SAFETY: there is room for a time.
    unsafe { syscall!(nr::CLOCK_GETTIME, MONOTONIC, &raw mut now) };
    let now = now.seconds * SECOND + now.fraction;
    let before = core::mem::replace(&mut state.really_read_at, now);
    if before > 0 && now - before > SECOND / 20 { now - before } else { 0 }
}

fn now(clock: i32) -> Time {
    let mut now = Time::default();
    clock_gettime(clock, &mut now);
    now
}

extern "C" fn gettimeofday(time: Option<&mut Time>, zone: Option<&mut [i32; 2]>) -> i32 {
    let now = now(0);
    time.into_iter().for_each(|time| *time = Time { fraction: now.fraction / 1000, ..now });
    zone.into_iter().for_each(|zone| *zone = [0; 2]);
    0
}

extern "C" fn time(time: Option<&mut u64>) -> u64 {
    let seconds = now(0).seconds;
    time.into_iter().for_each(|time| *time = seconds);
    seconds
}

extern "C" fn clock() -> u64 {
    const PROCESS_TIME: i32 = 2;
    let now = now(PROCESS_TIME);
    now.seconds * 1_000_000 + now.fraction / 1000
}

extern "C" fn clock_nanosleep(clock: i32, flags: i32, time: *const Time, left: *mut Time) -> i32 {
    // SAFETY: the caller passes a time or null.
    let Some(&Time { seconds, fraction }) = (unsafe { time.as_ref() }) else { return EINVAL };
    if fraction >= SECOND || (seconds as i64) < 0 {
        return EINVAL;
    }
    let state = state();
    if state.is_real || has_threads() || may_be_woken() {
        // Sleep is where a thread can be cancelled.
        let cancel = optional!("pthread_setcanceltype" as unsafe extern "C" fn(i32, *mut i32) -> i32);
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
    state.elapsed = if is_absolute {
        state.elapsed.max(time.saturating_sub(start_of(clock)))
    } else {
        state.elapsed.saturating_add(time)
    };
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

extern "C" fn fill(bytes: *mut u8, len: usize) -> usize {
    let draws = &mut state().draws[len % 64];
    *draws = draws.wrapping_add(1);
    let mut random = Mutator::new(draws.wrapping_mul(64) | (len % 64) as u32);
    for index in 0..len {
        // SAFETY: the caller passes room for `len` bytes.
        unsafe { bytes.add(index).write(random.below(256) as u8) };
    }
    len
}

extern "C" fn getentropy(bytes: *mut u8, len: usize) -> i32 {
    fill(bytes, len);
    0
}

extern "C" fn arc4random() -> u32 {
    let mut bytes = [0; 4];
    fill(bytes.as_mut_ptr(), bytes.len());
    u32::from_le_bytes(bytes)
}
