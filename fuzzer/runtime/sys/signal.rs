//! Installs signal handlers, and ends the process with a signal.

use super::process::{exit, pid};
use crate::arch::{self, Context, nr, syscall};

pub const SIGABRT: i32 = 6;
pub const SIGBUS: i32 = 7;
pub const SIGSEGV: i32 = 11;
pub const SIGSYS: i32 = 31;
pub const SIG_DFL: usize = 0;
pub const SIG_IGN: usize = 1;
pub const SIG_ERR: usize = usize::MAX;
pub const SIG_UNBLOCK: i32 = 1;
pub const SA_SIGINFO: u32 = 4;
pub const SA_ONSTACK: u32 = 0x0800_0000;
pub const SA_RESTART: u32 = 0x1000_0000;
pub const SA_NODEFER: u32 = 0x4000_0000;
pub const SA_RESETHAND: u32 = 0x8000_0000;
pub const SIG_SETMASK: i32 = 2;

/// glibc's `sigset_t`. The kernel uses only the first word.
pub type Mask = [usize; 16];
pub type Handler = unsafe extern "C" fn(i32, &Information, &mut Context);

/// glibc's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Action {
    pub handler: usize,
    pub mask: Mask,
    pub flags: u32,
    pub restorer: usize,
}

impl Action {
    pub const DEFAULT: Self = Self { handler: SIG_DFL, mask: [0; _], flags: 0, restorer: 0 };
}

/// The start of `siginfo_t`.
#[repr(C)]
pub struct Information {
    number: i32,
    error: i32,
    /// Positive if the kernel raised the signal.
    pub code: i32,
    /// The faulting address if the kernel raised the signal. Otherwise its low half is the sender's process id.
    pub detail: usize,
}

unsafe extern "C" {
    /// libc's own `sigaction`, by a name that the runtime does not replace.
    pub fn __sigaction(signal: i32, new: Option<&Action>, old: Option<&mut Action>) -> i32;
}

/// The signal's bit in a mask.
pub fn bit(signal: i32) -> usize {
    1 << (signal - 1)
}

/// The signals that this thread blocks.
pub fn blocked() -> u64 {
    let mut mask = 0u64;
    // SAFETY: the kernel writes one word.
    unsafe { syscall!(nr::RT_SIGPROCMASK, 0, 0, &raw mut mask, 8) };
    mask
}

/// Installs a handler that runs on the alternate stack.
///
/// # Safety
/// The handler must be safe to call whenever this signal arrives.
pub unsafe fn handle(signal: i32, handler: Handler) {
    let flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_NODEFER;
    // SAFETY: the handler has the signature that `SA_SIGINFO` asks for.
    unsafe { __sigaction(signal, Some(&Action { handler: handler as usize, flags, ..Action::DEFAULT }), None) };
}

/// Installs a handler that runs on the interrupted stack, and whose return is not intercepted.
///
/// # Safety
/// The handler must be safe to call whenever this signal arrives.
pub unsafe fn handle_on_own_stack(signal: i32, handler: Handler) {
    const SA_RESTORER: u32 = 0x0400_0000;
    let action = [handler as usize, (SA_SIGINFO | SA_NODEFER | SA_RESTORER) as usize, arch::gate::signal_return(), 0];
    // SAFETY: the array has the layout of the kernel's `sigaction`.
    unsafe { syscall!(nr::RT_SIGACTION, signal, action.as_ptr(), 0, 8) };
}

/// Ends the process with this signal, and leaves no core dump.
pub fn die(signal: i32) -> ! {
    const PR_SET_DUMPABLE: usize = 4;
    // SAFETY: this restores the default action, and sends the signal to this thread.
    unsafe {
        syscall!(nr::PRCTL, PR_SET_DUMPABLE, 0);
        __sigaction(signal, Some(&Action::DEFAULT), None);
        syscall!(nr::TGKILL, pid(), syscall!(nr::GETTID), signal);
    }
    exit(128 + signal)
}
