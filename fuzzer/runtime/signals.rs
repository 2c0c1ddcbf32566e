//! Sees every fatal signal, whatever handlers and masks the target sets.
//!
//! The runtime replaces libc's `sigaction`, `signal` and `sigprocmask`. It keeps the target's handlers for the signals
//! that it reserves in a table, and calls them from its own handler. A fault counts as a crash unless the target's
//! handler repairs it and returns, as a garbage collector's does.

use crate::abi::{FATAL_SIGNALS, SAMPLE_SIGNAL, escape, is_stack_overflow, phase};
use crate::arch::{self, Access, Context, nr, syscall};
use crate::engine::{self, header};
use crate::sys::signal::*;
use crate::sys::{self, AtomicWords};
use crate::text::Text;
use crate::{faults, interception, report, rewind, twin};
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

const ALTERNATE_STACK: usize = 1 << 18;

/// The action that the target has set for each reserved signal, as its handler, flags, restorer and mask.
static TARGET_ACTIONS: [(AtomicWords<3>, AtomicWords<16>); 65] =
    [const { (AtomicWords::zeroed(), AtomicWords::zeroed()) }; _];

fn target_action(signal: i32) -> Action {
    let (fields, mask) = &TARGET_ACTIONS[signal as usize];
    let [handler, flags, restorer] = fields.load();
    Action { handler, mask: mask.load(), flags: flags as u32, restorer }
}

/// # Safety
/// The action's handler must be safe to call whenever this signal arrives.
unsafe fn set_target_action(signal: i32, action: &Action) {
    let (fields, mask) = &TARGET_ACTIONS[signal as usize];
    fields.store([action.handler, action.flags as usize, action.restorer]);
    mask.store(action.mask);
}

/// The signals that the target can neither take over nor block.
fn reserved() -> usize {
    if engine::attached().is_none() {
        return 0;
    }
    FATAL_SIGNALS.iter().fold(bit(SAMPLE_SIGNAL) | bit(SIGSYS), |mask, (signal, _)| mask | bit(*signal))
}

pub fn install() {
    let stack = [sys::allocate(ALTERNATE_STACK).as_ptr().addr(), 0, ALTERNATE_STACK];
    // SAFETY: the array has the layout of `stack_t`, the stack is never freed, and each handler is for its signals.
    unsafe {
        syscall!(nr::SIGALTSTACK, stack.as_ptr(), 0);
        for (signal, _) in FATAL_SIGNALS {
            handle(signal, on_fatal);
        }
        handle(SAMPLE_SIGNAL, on_sample);
    }
}

extern "C" fn on_sample(_: i32, _: &Information, context: &mut Context) {
    if header().phase.load(Relaxed) == phase::RUNNING {
        faults::note_sample();
        report::append(b"==squall==SAMPLE\n");
        report::append_stack(context.instruction_pointer());
    }
}

/// # Safety
/// The arguments must be those that the kernel passed for a fatal signal.
unsafe extern "C" fn on_fatal(signal: i32, information: &Information, context: &mut Context) {
    // A race between two faulting threads can only change which of them is reported.
    static IS_REPORTING: AtomicBool = AtomicBool::new(false);
    let is_from_outside = information.code <= 0 && information.detail as i32 != sys::pid();
    if is_from_outside || IS_REPORTING.load(Relaxed) {
        interception::die(signal);
    }
    rewind::escape(escape::SIGNAL);
    let (report_len, earlier_fault) = (header().report_len.load(Relaxed), header().fault.load(Relaxed));
    if earlier_fault == 0 {
        header().fault.store(signal as u32, Relaxed);
        IS_REPORTING.store(true, Relaxed);
        // SAFETY: if the stack is bad too, the second fault ends the process.
        unsafe { describe(signal, information, context) };
        IS_REPORTING.store(false, Relaxed);
    }
    let action = target_action(signal);
    if keeps_repeating(context) || action.handler <= SIG_IGN || information.code <= 0 || earlier_fault != 0 {
        interception::die(signal);
    }
    // SAFETY: the target installed this handler. If it takes only the signal, it ignores the other two arguments.
    unsafe {
        if action.flags & SA_RESETHAND != 0 {
            set_target_action(signal, &Action::DEFAULT);
        }
        core::mem::transmute::<usize, Handler>(action.handler)(signal, information, context);
    }
    header().fault.store(0, Relaxed);
    header().report_len.store(report_len, Relaxed);
}

/// Whether a fault has come many times in a row with the same registers, which shows that it is not being repaired.
fn keeps_repeating(context: &Context) -> bool {
    const MAX_REPEATS: u32 = 16;
    static LAST_REGISTERS: AtomicWords<{ arch::REGISTERS }> = AtomicWords::zeroed();
    static REPEATS: AtomicU32 = AtomicU32::new(0);
    let repeats = if LAST_REGISTERS.load() == context.registers() { REPEATS.load(Relaxed) + 1 } else { 0 };
    LAST_REGISTERS.store(context.registers());
    REPEATS.store(repeats, Relaxed);
    repeats > MAX_REPEATS
}

/// Adds the signal and its stack to the report.
///
/// # Safety
/// After a jump to a bad address, the interrupted stack must be readable.
unsafe fn describe(signal: i32, information: &Information, context: &mut Context) {
    let address = information.detail;
    let access = context.page_fault().filter(|_| information.code > 0 && matches!(signal, SIGSEGV | SIGBUS));
    let name = FATAL_SIGNALS.iter().find(|(fatal, _)| *fatal == signal).map_or(&b""[..], |(_, name)| name.as_bytes());
    let overflow =
        matches!(access, Some(Access::Read | Access::Write)) && is_stack_overflow(address, context.stack_pointer());

    let mut line = Text::of(&[b"==squall==ERROR: Signal: ", if overflow { b"stack-overflow" } else { name }]);
    if let Some(access) = access {
        let access: &[u8] = match access {
            Access::Jump => b"jump",
            Access::Write => b"WRITE",
            Access::Read => b"READ",
        };
        line.push(b" on address 0x").number(address, 16).push(b" (").push(access).push(b")");
    }
    report::append(line.push(b"\n").bytes());
    if access == Some(Access::Jump) {
        // There is no code at a bad address to unwind from, so the stack starts at the call that went there.
        // SAFETY: passed on to the caller.
        unsafe { context.at_caller(report::append_stack) };
    } else {
        report::append_stack(context.instruction_pointer());
    }
}

/// # Safety
/// As for libc's function of this name.
#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(signal: i32, new: *const Action, old: *mut Action) -> i32 {
    // SAFETY: the caller passes valid pointers or null. `new` is copied first, since the two may be the same.
    let (mut new, old) = unsafe { (new.as_ref().copied(), old.as_mut()) };
    if !(1..=64).contains(&signal) || reserved() & bit(signal) == 0 {
        if let Some(new) = &mut new {
            new.mask[0] &= !reserved();
        }
        // SAFETY: the target's own call, passed on.
        return unsafe { __sigaction(signal, new.as_ref(), old) };
    }
    if let Some(old) = old {
        *old = target_action(signal);
        // SAFETY: passed on to the caller.
        unsafe { twin::define(core::ptr::from_mut(old).cast(), size_of::<Action>()) };
    }
    if let Some(new) = new {
        // SAFETY: the target vouches for its handler.
        unsafe { set_target_action(signal, &new) };
    }
    0
}

/// Returns the old handler.
///
/// # Safety
/// As for libc's `signal`.
unsafe fn set_handler(signal: i32, handler: usize, flags: u32) -> usize {
    let mut old = Action::DEFAULT;
    // SAFETY: both actions are valid, and the caller vouches for the handler.
    if unsafe { sigaction(signal, &Action { handler, flags, ..Action::DEFAULT }, &mut old) } == 0 {
        old.handler
    } else {
        SIG_ERR
    }
}

/// # Safety
/// As for libc's `signal`.
#[unsafe(no_mangle)]
unsafe extern "C" fn signal(signal: i32, handler: usize) -> usize {
    // SAFETY: passed on to the caller.
    unsafe { set_handler(signal, handler, SA_RESTART) }
}

/// What `signal` means in strict ISO C.
///
/// # Safety
/// As for libc's `signal`.
#[unsafe(no_mangle)]
unsafe extern "C" fn __sysv_signal(signal: i32, handler: usize) -> usize {
    // SAFETY: passed on to the caller.
    unsafe { set_handler(signal, handler, SA_RESETHAND | SA_NODEFER) }
}

/// # Safety
/// As for libc's function of this name.
#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_sigmask(how: i32, new: *const usize, old: *mut usize) -> i32 {
    rewind::note_signal_mask();
    // glibc uses signals 32 and 33 for its threads, and never lets them be blocked.
    let unblockable = if how == SIG_UNBLOCK { 0 } else { reserved() | bit(32) | bit(33) };
    // SAFETY: the caller passes valid pointers or null.
    unsafe {
        let new = new.as_ref().map(|mask| mask & !unblockable);
        let result =
            syscall!(nr::RT_SIGPROCMASK, how, new.as_ref().map_or(core::ptr::null(), core::ptr::from_ref), old, 8);
        if !old.is_null() {
            twin::define(old.cast(), size_of::<Mask>());
        }
        -result as i32
    }
}

/// # Safety
/// As for libc's function of this name.
#[unsafe(no_mangle)]
unsafe extern "C" fn sigprocmask(how: i32, new: *const usize, old: *mut usize) -> i32 {
    // SAFETY: the target's own call, passed on.
    unsafe {
        match pthread_sigmask(how, new, old) {
            0 => 0,
            error => {
                sys::set_errno(error);
                -1
            }
        }
    }
}
