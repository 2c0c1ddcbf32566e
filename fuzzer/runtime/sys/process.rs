//! The process itself: its threads, its children, its use of resources and its end.

use super::file::{EINTR, write};
use crate::arch::{self, nr, optional, syscall};
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

/// Whether the process may have more than one thread. It is always true with a libc that does not say.
#[inline]
pub fn has_threads() -> bool {
    let flag = optional!(unsafe "__libc_single_threaded" as NonNull<u8>);
    // SAFETY: glibc's flag is one byte.
    flag.is_none_or(|flag| unsafe { flag.read_volatile() } == 0)
}

/// Sleeps if the futex still holds `value`. It may return without having been woken.
pub fn futex_wait(futex: &AtomicU32, value: u32) {
    // SAFETY: the futex is a live 32-bit word.
    unsafe { syscall!(nr::FUTEX, futex.as_ptr(), 0, value, 0) };
}

pub fn futex_wake(futex: &AtomicU32) {
    // SAFETY: the futex is a live 32-bit word.
    unsafe { syscall!(nr::FUTEX, futex.as_ptr(), 1, i32::MAX) };
}

/// The kernel's `rusage`.
#[repr(C)]
#[derive(Default)]
pub struct Usage {
    times: [u64; 4],
    peak_kilobytes: u64,
    sizes: [u64; 3],
    faults: [u64; 2],
    others: [u64; 6],
    waits: u64,
    preemptions: u64,
}

impl Usage {
    pub fn own() -> Self {
        let mut usage = Self::default();
        // SAFETY: `Usage` has the kernel's layout.
        unsafe { syscall!(nr::GETRUSAGE, 0, &raw mut usage) };
        usage
    }

    /// How often the process has blocked.
    pub fn waits(&self) -> u64 {
        self.waits
    }

    pub fn faults(&self) -> u64 {
        self.faults.iter().sum()
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak_kilobytes * 1024
    }
}

/// Waits for a child, and returns its wait status.
pub fn wait_for(child: i32) -> (i32, Usage) {
    let (mut status, mut usage) = (0i32, Usage::default());
    // SAFETY: both pointers have the types that the kernel writes.
    while unsafe { syscall!(nr::WAIT4, child, &raw mut status, 0, &raw mut usage) } == EINTR {}
    (status, usage)
}

/// Zeroes about this much of the stack below the caller.
#[inline(never)]
pub fn wipe_stack<const LEN: usize>() {
    core::hint::black_box(&mut [0u8; LEN]);
}

pub fn pid() -> i32 {
    // SAFETY: takes no pointer.
    unsafe { syscall!(nr::GETPID) as i32 }
}

pub fn exit(status: i32) -> ! {
    // SAFETY: takes no pointer.
    unsafe { syscall!(nr::EXIT_GROUP, status) };
    arch::gate::trap()
}

/// Prints an error of the runtime's own, and exits.
pub fn fail(message: &[u8]) -> ! {
    for part in [b"squall: ", message, b"\n"] {
        write(2, part);
    }
    exit(2)
}
