//! Finds the sanitizers, counts each run's allocations, and asks for leak checks.

use super::log;
use crate::abi::{SlotResult, result, traits};
use crate::arch::optional;
use crate::sys;
use crate::variant::IS_TWIN;
use core::sync::atomic::{AtomicIsize, Ordering::Relaxed};

/// Blocks allocated minus blocks freed in this run. Threads may lose counts, which only delays a leak check.
static BALANCE: AtomicIsize = AtomicIsize::new(0);

fn leak_check() -> Option<unsafe extern "C" fn() -> i32> {
    optional!(unsafe "__lsan_do_recoverable_leak_check" as unsafe extern "C" fn() -> i32).filter(|_| IS_TWIN)
}

#[inline]
pub fn count_allocation() {
    BALANCE.store(BALANCE.load(Relaxed) + 1, Relaxed);
}

/// Returns the [`traits`] that say which sanitizers are there. If leaks can be found, the sanitizer calls `allocated`
/// with each new block and its size from now on. That function should call [`count_allocation`].
pub fn attach(allocated: extern "C" fn(usize, usize)) -> u32 {
    type Install = unsafe extern "C" fn(extern "C" fn(usize, usize), extern "C" fn(usize)) -> i32;
    extern "C" fn freed(_: usize) {
        BALANCE.store(BALANCE.load(Relaxed) - 1, Relaxed);
    }
    match (leak_check(), optional!(unsafe "__sanitizer_install_malloc_and_free_hooks" as Install)) {
        (Some(_), Some(install)) => {
            // SAFETY: the hooks have the sanitizer's signatures.
            unsafe { install(allocated, freed) };
            traits::SANITIZER | traits::LEAK_SANITIZER
        }
        _ => optional!(unsafe "__sanitizer_set_death_callback" as unsafe extern "C" fn())
            .map_or(0, |_| traits::SANITIZER),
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
    slot.cost = log::comparisons_made();
    if BALANCE.load(Relaxed) > 0 {
        slot.flags |= result::UNBALANCED;
    }
}

pub fn check_leaks() {
    if let Some(check) = leak_check() {
        // Zero the stack first, because a stale pointer in a dead frame would hide the block that it points to.
        sys::wipe_stack::<{ 1 << 16 }>();
        // SAFETY: takes no argument.
        unsafe { check() };
    }
}

/// Tells MemorySanitizer that these bytes, and the arguments of the next call, are initialised.
///
/// # Safety
/// The bytes must be in the program's memory, which has shadow memory.
#[inline]
pub unsafe fn define(start: *const u8, len: usize) {
    if IS_TWIN
        && let Some(memory) = optional!(unsafe "__msan_unpoison" as unsafe extern "C" fn(*const u8, usize))
        && let Some(arguments) = optional!(unsafe "__msan_unpoison_param" as unsafe extern "C" fn(usize))
    {
        // SAFETY: both only write to the sanitizer's own shadow memory.
        unsafe {
            memory(start, len);
            arguments(3);
        }
    }
}
