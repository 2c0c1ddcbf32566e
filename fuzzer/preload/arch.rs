//! Everything in the preloaded library that is specific to x86-64.

use crate::ask;
use core::arch::asm;

/// The body of a naked function. It calls `$choose` with the [`ask::Saved`] registers, and then jumps to the address
/// that is returned, with the first four arguments unchanged.
macro_rules! choose_and_jump {
    ($choose:path) => {
        core::arch::naked_asm!(
            "push rbp; push rdi; push rsi; push rdx; push rcx",
            "mov rdi, rsp; call {}",
            "pop rcx; pop rdx; pop rsi; pop rdi; pop rbp; jmp rax",
            sym $choose
        )
    };
}
pub(crate) use choose_and_jump;

/// Makes the system call that [`ask`] describes, and returns the answer.
pub fn ask_tracer(function: usize, saved: &ask::Saved, key: u32) -> i64 {
    let answer: i64;
    // SAFETY: the kernel only refuses the call, and the tracer only reads memory.
    unsafe {
        asm!("syscall", inlateout("rax") ask::CALL => answer, in("rdi") u64::from(ask::MARK), in("rsi") function,
             in("rdx") saved, in("r10") u64::from(key), lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    answer
}

#[cfg(not(test))]
pub fn trap() -> ! {
    // SAFETY: the instruction only raises a signal.
    unsafe { asm!("ud2", options(noreturn)) }
}
