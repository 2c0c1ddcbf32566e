//! Raw system calls, memory primitives and optional symbols. None of it touches `errno` or a sanitizer's interceptors.

use core::arch::{asm, global_asm, naked_asm};
use core::cell::UnsafeCell;
use core::ops::Range;
use core::sync::atomic::AtomicU32;

pub const EINTR: isize = -4;

/// Makes a system call. Evaluates to its result, which is a negated error number on failure.
macro_rules! syscall {
    ($number:expr $(, $argument:expr)*) => {
        $crate::sys::call($number, &[$($argument as usize),*])
    };
}

/// The function with this name, if the program has one.
macro_rules! optional {
    ($name:literal as $type:ty) => {{
        let address: usize;
        // SAFETY: a weak symbol's entry in the offset table is its address or null, and the caller names its type.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
            core::mem::transmute::<usize, Option<$type>>(address)
        }
    }};
}

// These come after the macros that they use.
mod file;
mod memory;
pub mod nr;

pub use file::*;
pub use memory::*;

// The few things for which the runtime needs the target's own libc.
unsafe extern "C" {
    pub fn malloc(size: usize) -> *mut u8;
    pub fn free(block: *mut u8);
    pub fn __errno_location() -> *mut i32;
}

/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub unsafe fn call(number: usize, arguments: &[usize]) -> isize {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: passed on to the caller.
    unsafe { gate(argument(0), argument(1), argument(2), argument(3), argument(4), argument(5), number) }
}

/// Every system call of the runtime's is made here, so that the kernel can tell them from the target's.
#[unsafe(naked)]
unsafe extern "C" fn gate(_: usize, _: usize, _: usize, _: usize, _: usize, _: usize, number: usize) -> isize {
    naked_asm!(
        ".cfi_startproc",
        "mov rax, [rsp + 8]; mov r10, rcx",
        "syscall; ret",
        ".cfi_endproc",
        // Returning from a signal handler, in the very bytes that unwinders look for.
        "nop; mov rax, 15; syscall; ud2",
    )
}

/// The code from which system calls are not intercepted.
pub fn gate_range() -> Range<usize> {
    gate as *const () as usize..signal_return() + 11
}

/// Call this with the kernel's registers, to make a system call that is not intercepted.
pub fn unwatched_call() -> usize {
    gate_address() - 2
}

pub fn signal_return() -> usize {
    gate_address() + 2
}

/// The instruction pointer that the kernel sees for each of the runtime's calls.
pub fn gate_address() -> usize {
    const BYTES_TO_RETURN: usize = 10;
    gate as *const () as usize + BYTES_TO_RETURN
}

// The compiler calls these for copies and comparisons. The target's own may be instrumented or intercepted.
global_asm!(
    ".text",
    // None of them uses the stack, so one unwinding record covers them all.
    ".cfi_startproc",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memmove: mov rax, rdi; sub rax, rsi; cmp rax, rdx; jae memcpy",
    "    mov rax, rdi",
    "2:  mov cl, [rsi + rdx - 1]; mov [rdi + rdx - 1], cl; dec rdx; jnz 2b; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "bcmp: memcmp: xor eax, eax",
    "3:  test rdx, rdx; jz 4f",
    "    movzx eax, byte ptr [rdi]; movzx ecx, byte ptr [rsi]; inc rdi; inc rsi; dec rdx; sub eax, ecx; jz 3b",
    "4:  ret",
    "strlen: mov rax, -1",
    "5:  inc rax; cmp byte ptr [rdi + rax], 0; jne 5b; ret",
    ".cfi_endproc",
);

/// A variable for the thread that runs the fork server or the batch loop.
pub struct Global<T>(UnsafeCell<T>);

// SAFETY: see `get`.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// # Safety
    /// No other reference to the value may be used while this one is written through.
    #[allow(clippy::mut_from_ref, reason = "that is what the caller vouches for")]
    pub unsafe fn get(&self) -> &mut T {
        // SAFETY: passed on to the caller.
        unsafe { &mut *self.0.get() }
    }
}

/// Sleeps unless the futex has left `value`. May return early.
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
    // SAFETY: takes no pointer, and does not return.
    unsafe {
        syscall!(nr::EXIT_GROUP, status);
        asm!("ud2", options(noreturn))
    }
}

pub fn fail(message: &[u8]) -> ! {
    for part in [b"squall: ", message, b"\n"] {
        write(2, part);
    }
    exit(2)
}
