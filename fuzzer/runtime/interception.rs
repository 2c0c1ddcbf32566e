//! The switch that decides whether the target's system calls trap.
//!
//! While it is on, Syscall User Dispatch raises SIGSYS for every call that the runtime does not make itself. The `traps`
//! module handles those signals.

use crate::arch::{self, nr, syscall};
use crate::sys::{self, StaticRef};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst, compiler_fence};

/// The kernel reads this byte at each system call. It is in the arena, so that a rewind does not change it.
static SWITCH: StaticRef<AtomicBool> = StaticRef::new();

/// Gives the kernel the switch, which starts off. Returns whether the kernel has Syscall User Dispatch.
pub fn install() -> bool {
    const PR_SET_SYSCALL_USER_DISPATCH: usize = 59;
    let (switch, gate) = (&*sys::keep(AtomicBool::new(false)), arch::gate::range());
    SWITCH.set(switch);
    // SAFETY: the switch is never freed.
    unsafe { syscall!(nr::PRCTL, PR_SET_SYSCALL_USER_DISPATCH, 1, gate.start, gate.len(), switch.as_ptr()) == 0 }
}

pub fn switch(on: bool) {
    if let Some(switch) = SWITCH.get() {
        switch.store(on, Relaxed);
        compiler_fence(SeqCst);
    }
}

#[inline]
pub fn is_on() -> bool {
    SWITCH.get().is_some_and(|switch| switch.load(Relaxed))
}

/// Ends the process with this signal. That takes a call of libc's, which must not trap.
pub fn die(signal: i32) -> ! {
    switch(false);
    sys::signal::die(signal)
}
