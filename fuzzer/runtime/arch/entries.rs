//! The assembly through which patched or instrumented code enters the runtime.
//!
//! Each macro is the whole body of a naked function, and takes the Rust function to enter.

use super::gate::Arguments;

/// A call of a hooked function, as [`enter_hook`] leaves it on the stack. It cannot be made in any other way.
#[repr(C)]
pub struct CallFrame {
    pub arguments: Arguments,
    original: unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> isize,
    /// The number that was given to the hook's stub.
    pub index: usize,
    pub frame_pointer: usize,
    pub return_address: usize,
}

impl CallFrame {
    /// The stack pointer that the caller will have once the call has returned.
    pub fn stack_pointer(&self) -> usize {
        (&raw const self.return_address).addr() + size_of::<usize>()
    }

    /// Calls the original function with other arguments.
    ///
    /// # Safety
    /// The arguments must be valid for the function.
    #[inline]
    pub unsafe fn pass_with(&self, [a, b, c, d, e, f]: Arguments) -> isize {
        // SAFETY: passed on to the caller.
        unsafe { (self.original)(a, b, c, d, e, f) }
    }
}

/// The target of every hook's stub, which passes the original function in `r10` and its index in `r11`.
///
/// While the byte `$is_armed` is zero, this jumps straight to the original. Otherwise it calls `$dispatch` with a
/// [`CallFrame`]. C++ exceptions and thread cancellation unwind through it.
macro_rules! enter_hook {
    ($is_armed:path, $dispatch:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "cmp byte ptr [rip + {is_armed}], 0",
            "jne 2f",
            "jmp r10",
            "2: push rbp",
            ".cfi_def_cfa_offset 16",
            ".cfi_offset rbp, -16",
            "mov rbp, rsp",
            ".cfi_def_cfa_register rbp",
            "push r11; push r10; push r9; push r8; push rcx; push rdx; push rsi; push rdi",
            "mov rdi, rsp; and rsp, -16",
            "call {dispatch}",
            "leave",
            ".cfi_def_cfa rsp, 8",
            "ret",
            ".cfi_endproc",
            is_armed = sym $is_armed,
            dispatch = sym $dispatch,
        )
    };
}

/// Takes a system call in the kernel's registers, and calls `$serve(number, &arguments)`. Like the kernel, it changes
/// only `rax`, `rcx` and `r11`.
macro_rules! enter_patched_call {
    ($serve:path) => {
        core::arch::naked_asm!(
            "push rbp; mov rbp, rsp",
            "push r9; push r8; push r10; push rdx; push rsi; push rdi",
            "mov rsi, rsp; mov rdi, rax",
            "and rsp, -16; sub rsp, 256",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movaps [rsp + 16 * \\n], xmm\\n; .endr",
            "call {serve}",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movaps xmm\\n, [rsp + 16 * \\n]; .endr",
            "lea rsp, [rbp - 48]",
            "pop rdi; pop rsi; pop rdx; pop r10; pop r8; pop r9; pop rbp",
            "ret",
            serve = sym $serve,
        )
    };
}

/// Jumps to `$function` with the first two arguments unchanged, and the return address as a third.
#[cfg(any(twin, clippy))]
macro_rules! pass_return_address {
    ($function:path) => {
        core::arch::naked_asm!("mov rdx, [rsp]", "jmp {}", sym $function)
    };
}

/// Calls `$observe` with the first four arguments and the return address, and then jumps to the symbol `$real`.
#[cfg(any(twin, clippy))]
macro_rules! observe_then_jump {
    ($observe:path, $real:literal) => {
        core::arch::naked_asm!(
            "mov r8, [rsp]",
            "push rdi; push rsi; push rdx; push rcx; push rcx",
            "call {}",
            "pop rcx; pop rcx; pop rdx; pop rsi; pop rdi",
            concat!("jmp ", $real, "@PLT"),
            sym $observe,
        )
    };
}

/// Does nothing, in a way that the compiler cannot remove and a debugger can unwind from.
macro_rules! return_at_once {
    () => {
        core::arch::naked_asm!(".cfi_startproc", "ret", ".cfi_endproc")
    };
}

pub(crate) use {enter_hook, enter_patched_call, return_at_once};
#[cfg(any(twin, clippy))]
pub(crate) use {observe_then_jump, pass_return_address};
