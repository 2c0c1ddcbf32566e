//! What only the twin does: talk to the sanitizers, and log comparisons. In the fast variant none of it runs.

#[cfg(any(twin, clippy))]
mod hooks;
mod log;

pub use log::comparisons_made;

use crate::IS_TWIN;
use crate::abi::{SlotResult, result, traits};
use core::sync::atomic::{AtomicIsize, Ordering::Relaxed};

/// Blocks allocated minus blocks freed in this run. Threads may lose counts, which only delays a leak check.
static BALANCE: AtomicIsize = AtomicIsize::new(0);

fn leak_check() -> Option<unsafe extern "C" fn() -> i32> {
    optional!("__lsan_do_recoverable_leak_check" as unsafe extern "C" fn() -> i32).filter(|_| IS_TWIN)
}

/// Tells which sanitizers are there, and starts to count allocations if leaks can be found.
pub fn traits() -> u32 {
    type Install = unsafe extern "C" fn(extern "C" fn(usize, usize), extern "C" fn(usize)) -> i32;
    extern "C" fn allocated(block: usize, size: usize) {
        crate::rewind::note_allocation(block, size);
        BALANCE.store(BALANCE.load(Relaxed) + 1, Relaxed);
    }
    extern "C" fn freed(_: usize) {
        BALANCE.store(BALANCE.load(Relaxed) - 1, Relaxed);
    }
    match (leak_check(), optional!("__sanitizer_install_malloc_and_free_hooks" as Install)) {
        (Some(_), Some(install)) => {
            // SAFETY: the hooks have the sanitizer's signatures.
            unsafe { install(allocated, freed) };
            traits::SANITIZER | traits::LEAK_SANITIZER
        }
        _ => optional!("__sanitizer_set_death_callback" as extern "C" fn()).map_or(0, |_| traits::SANITIZER),
    }
}

#[inline]
pub fn begin_run() {
    if IS_TWIN {
        BALANCE.store(0, Relaxed);
        log::begin();
    }
}

pub fn end_run(slot: &mut SlotResult) {
    log::end();
    slot.cost = comparisons_made();
    if BALANCE.load(Relaxed) > 0 {
        slot.flags |= result::UNBALANCED;
    }
}

pub fn check_leaks() {
    if let Some(check) = leak_check() {
        // A stale pointer in a dead frame would hide the block that it points to.
        crate::sys::wipe_stack::<{ 1 << 16 }>();
        // SAFETY: takes no argument.
        unsafe { check() };
    }
}

/// Tells MemorySanitizer that these bytes, and the arguments of the next call, are initialised.
#[inline]
pub fn define(start: *const u8, len: usize) {
    if IS_TWIN
        && let Some(memory) = optional!("__msan_unpoison" as unsafe extern "C" fn(*const u8, usize))
        && let Some(arguments) = optional!("__msan_unpoison_param" as unsafe extern "C" fn(usize))
    {
        // SAFETY: both only write to the sanitizer's own shadow memory.
        unsafe {
            memory(start, len);
            arguments(3);
        }
    }
}
