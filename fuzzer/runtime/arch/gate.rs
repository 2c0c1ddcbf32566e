//! The one place from which the runtime makes system calls, so that the kernel can tell them from the target's.

use core::arch::{asm, naked_asm};
use core::ops::Range;

/// The six arguments of a system call, or of a C function that takes only integers and pointers.
pub type Arguments = [usize; 6];

/// The length of the `syscall` instruction.
pub(super) const SYSCALL_LEN: usize = 2;

/// Makes a system call, and evaluates to its result, which is a negated error number on failure. It does not touch
/// `errno` or a sanitizer's interceptors. It is unsafe as [`call`] is.
macro_rules! syscall {
    ($number:expr $(, $argument:expr)*) => {
        $crate::arch::gate::call($number, &[$($argument as usize),*])
    };
}
pub(crate) use syscall;

/// Makes a system call. Missing arguments are zero.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub unsafe fn call(number: usize, arguments: &[usize]) -> isize {
    let argument = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: passed on to the caller.
    unsafe { gate(argument(0), argument(1), argument(2), argument(3), argument(4), argument(5), number) }
}

#[unsafe(naked)]
unsafe extern "C" fn gate(_: usize, _: usize, _: usize, _: usize, _: usize, _: usize, number: usize) -> isize {
    naked_asm!(
        ".cfi_startproc",
        "mov rax, [rsp + 8]; mov r10, rcx",
        "syscall; ret",
        ".cfi_endproc",
        // The return from a signal handler. Unwinders recognise a signal frame by exactly these bytes.
        "nop; mov rax, {}; syscall; ud2",
        const super::nr::RT_SIGRETURN,
    )
}

/// The instruction pointer that the kernel sees for each of the runtime's calls.
pub fn return_address() -> usize {
    const BYTES_TO_RETURN: usize = 10;
    (gate as *const ()).addr() + BYTES_TO_RETURN
}

/// The code from which system calls are not intercepted.
pub fn range() -> Range<usize> {
    const SIGNAL_RETURN_LEN: usize = 11;
    (gate as *const ()).addr()..signal_return() + SIGNAL_RETURN_LEN
}

/// The address of code that makes the system call that is already in the registers, and then returns.
pub fn raw_entry() -> usize {
    return_address() - SYSCALL_LEN
}

/// The address of code that returns from a signal handler.
pub fn signal_return() -> usize {
    const RET_AND_NOP_LEN: usize = 2;
    return_address() + RET_AND_NOP_LEN
}

/// Raises SIGILL, for a place that cannot be reached.
pub fn trap() -> ! {
    // SAFETY: the instruction only raises a signal.
    unsafe { asm!("ud2", options(noreturn)) }
}
