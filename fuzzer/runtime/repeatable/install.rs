//! Puts the repeatable clock and random sources in place of the real ones.

use super::{clock, random};
use crate::{objects, patch, sys};
use core::time::Duration;

/// # Safety
/// The process must have one thread.
pub unsafe fn install() {
    let (libc, vdso) = (objects::libc(), objects::vdso());
    let replacements: [(_, _, *const ()); _] = [
        (&vdso, c"__vdso_clock_gettime", clock::clock_gettime as _),
        (&vdso, c"__vdso_gettimeofday", clock::gettimeofday as _),
        (&vdso, c"__vdso_time", clock::time as _),
        (&libc, c"clock", clock::clock as _),
        (&libc, c"clock_nanosleep", clock::clock_nanosleep as _),
        (&libc, c"getrandom", random::fill as _),
        (&libc, c"arc4random_buf", random::fill as _),
        (&libc, c"arc4random", random::arc4random as _),
        (&libc, c"getentropy", random::getentropy as _),
    ];
    for (object, name, replacement) in replacements {
        // SAFETY: there is one thread, and each replacement has its original's signature.
        unsafe { patch::replace_function(object.as_ref().and_then(|object| object.symbol(name)), replacement) };
    }
}

/// Changes everything beside its input that a program's output may depend on: the time, the random values and the
/// addresses.
pub fn vary() {
    const OVER_A_YEAR: Duration = Duration::new(400 * 86_400 + 3661, 123_456_789);
    clock::skip(OVER_A_YEAR);
    random::vary();
    // This moves all later blocks. Only whole programs are varied, so the block is not reported as a leak.
    // SAFETY: takes no pointer.
    core::hint::black_box(unsafe { sys::malloc(1000) });
}
