//! Saves and restores a thread's registers, and moves it between stacks.

use core::arch::naked_asm;

/// Pushes the registers that a callee must preserve, including the floating-point control words. Then it moves to the
/// stack whose top is `other_stack`, and calls `then` with the old stack pointer. It returns each time that this
/// pointer is given to [`resume`].
///
/// # Safety
/// `other_stack` must be the 16-byte aligned top of an unused stack, and `then` must be safe to call on that stack.
#[unsafe(naked)]
pub unsafe extern "C" fn suspend(other_stack: usize, then: unsafe extern "C" fn(saved_stack: usize) -> !) {
    naked_asm!(
        "push rbp; push rbx; push r12; push r13; push r14; push r15",
        "push rax; stmxcsr [rsp]; fnstcw [rsp + 4]",
        "mov rax, rdi; mov rdi, rsp; mov rsp, rax; xor ebp, ebp",
        "call rsi",
    )
}

/// Returns from the call of [`suspend`] that saved this stack pointer.
///
/// # Safety
/// The stack from `saved_stack` upwards must hold exactly what it held when the thread was suspended.
#[unsafe(naked)]
pub unsafe extern "C" fn resume(saved_stack: usize) -> ! {
    naked_asm!(
        "mov rsp, rdi",
        "ldmxcsr [rsp]; fldcw [rsp + 4]; pop rax",
        "pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "ret",
    )
}

/// Abandons the current stack, and calls `then(argument)` on the stack whose top is `other_stack`.
///
/// # Safety
/// As for [`suspend`]. Nothing may use the abandoned frames afterwards.
#[unsafe(naked)]
pub unsafe extern "C" fn abandon(argument: i32, other_stack: usize, then: unsafe extern "C" fn(i32) -> !) -> ! {
    naked_asm!("mov rsp, rsi; xor ebp, ebp", "call rdx")
}
