//! Access to the current thread's own data.

use core::arch::{asm, global_asm};
use core::ops::Range;

global_asm!(".section .tbss, \"awT\", @nobits", "squall_thread_flag: .zero 1", ".text");

/// Sets the runtime's one thread-local flag, and returns its old value. Stable Rust has no thread-local variables
/// without `std`.
#[inline]
pub fn replace_flag(value: bool) -> bool {
    let old: u32;
    // SAFETY: the byte is this thread's own. The offset is fixed because the runtime is always in the executable.
    unsafe {
        asm!(
            "movzx {0:e}, byte ptr fs:[squall_thread_flag@tpoff]",
            "mov byte ptr fs:[squall_thread_flag@tpoff], {1}",
            out(reg) old,
            in(reg_byte) u8::from(value),
            options(nostack, preserves_flags),
        );
    }
    old != 0
}

/// The part of glibc's control block for this thread that a run may change.
pub fn control_block() -> Range<usize> {
    const LEN: usize = 2048;
    let start: usize;
    // SAFETY: a thread's control block starts with its own address.
    unsafe { asm!("mov {}, fs:0", out(reg) start, options(nostack, readonly)) };
    start..start + LEN
}
