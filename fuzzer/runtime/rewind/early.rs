//! Lists the memory that a program maps for itself before `main`. In the twin, that memory cannot otherwise be told
//! from the sanitizer's, which must not be rewound. The sanitizer makes its own system calls, so every call through
//! libc is the program's.

use super::mappings::Mappings;
use crate::abi::setup;
use crate::arch::{self, Arguments, nr};
use crate::sys::{self, Lock, StaticRef};
use crate::{engine, objects, patch};
use core::ops::Range;

struct Early {
    mappings: Mappings,
    replaced: [Option<patch::Replaced>; 3],
}

/// It is in the arena, so a rewind leaves it alone.
static EARLY: StaticRef<Lock<Early>> = StaticRef::new();

fn with_early<R>(work: impl FnOnce(&mut Early) -> R) -> Option<R> {
    EARLY.get()?.with(work)
}

/// Replaces libc's function for the system call `CALL`.
///
/// # Safety
/// As for that function.
unsafe extern "C" fn replacement<const CALL: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
) -> isize {
    // The fourth argument is an `int` of flags, so the upper half of its register may hold anything.
    let arguments = [a, b, c, d as u32 as usize, e, f];
    // SAFETY: passed on to the caller.
    unsafe {
        let listed = map(CALL, &arguments);
        let result = listed.unwrap_or_else(|| arch::call(CALL, &arguments));
        if result < 0 {
            sys::set_errno(-result as i32);
        }
        result.max(-1)
    }
}

/// Starts to list mappings. Call it before any constructor.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn watch() {
    let Some(libc) = objects::libc().filter(|_| objects::sanitizer().is_some()) else { return };
    if engine::set_up_with(setup::FORK_EARLY) {
        return;
    }
    let replacements: [(_, *const ()); 3] = [
        (c"mmap", replacement::<{ nr::MMAP }> as _),
        (c"munmap", replacement::<{ nr::MUNMAP }> as _),
        (c"mremap", replacement::<{ nr::MREMAP }> as _),
    ];
    // SAFETY: there is one thread, and each replacement takes its original's arguments.
    unsafe {
        let replaced = replacements.map(|(name, replacement)| patch::replace_function(libc.symbol(name), replacement));
        EARLY.set(sys::keep(Lock::new(Early { mappings: Mappings::new(), replaced })));
    }
}

/// Puts libc's functions back. Call it at `main`, from where system calls are intercepted instead.
///
/// # Safety
/// No other thread may be in one of those functions.
pub unsafe fn stop_watching() {
    with_early(|early| {
        for replaced in early.replaced.iter_mut().filter_map(Option::take) {
            // SAFETY: passed on to the caller.
            unsafe { replaced.undo() };
        }
    });
}

/// Makes and lists a call, if it is a call for a mapping. A session's set-up goes on inside `main`, and uses this too.
///
/// # Safety
/// The target must be making this call.
pub unsafe fn map(number: usize, arguments: &Arguments) -> Option<isize> {
    let is_for_a_mapping = matches!(number, nr::MMAP | nr::MUNMAP | nr::MREMAP);
    // SAFETY: passed on to the caller.
    is_for_a_mapping.then(|| with_early(|early| unsafe { early.mappings.call(number, arguments) }))??
}

pub fn each_range(visit: &mut dyn FnMut(Range<usize>)) {
    with_early(|early| early.mappings.ranges().for_each(visit));
}
