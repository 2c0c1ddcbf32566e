//! Sees every fatal signal, whatever handlers and masks the target sets.
//!
//! The runtime stands in for libc's `sigaction`, `signal` and `sigprocmask`. It keeps the target's handlers for the
//! signals below in a table, and calls them from its own. A fault counts as a crash unless the target's handler returns
//! having repaired it, as a garbage collector's does.

use crate::abi::{FATAL_SIGNALS, SAMPLE_SIGNAL, escape, is_stack_overflow, phase};
use crate::session::{self, header};
use crate::sys::{self, Global, nr};
use crate::text::Text;
use crate::{faults, intercept, report, rewind};
use core::sync::atomic::Ordering::Relaxed;

const SIGBUS: i32 = 7;
const SIGSEGV: i32 = 11;
pub const SIGSYS: i32 = 31;

const SIG_DFL: usize = 0;
const SIG_IGN: usize = 1;
const SIG_ERR: usize = usize::MAX;
const SIG_UNBLOCK: i32 = 1;
const SA_SIGINFO: u32 = 4;
const SA_ONSTACK: u32 = 0x0800_0000;
const SA_RESTART: u32 = 0x1000_0000;
const SA_NODEFER: u32 = 0x4000_0000;
const SA_RESETHAND: u32 = 0x8000_0000;
const ALTERNATE_STACK: usize = 1 << 18;

type Mask = [u64; 16];
pub type Handler = extern "C" fn(i32, &Information, &mut Context);

/// glibc's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Action {
    handler: usize,
    mask: Mask,
    flags: u32,
    restorer: usize,
}

const DEFAULT: Action = Action { handler: SIG_DFL, mask: [0; _], flags: 0, restorer: 0 };

/// The start of `siginfo_t`.
#[repr(C)]
pub struct Information {
    number: i32,
    error: i32,
    /// Positive when the kernel raised the signal.
    pub code: i32,
    /// The faulting address, or in its low half the sender.
    detail: usize,
}

/// The start of `ucontext_t`.
#[repr(C)]
pub struct Context {
    head: [usize; 5],
    pub registers: [usize; 23],
    floating_point: [usize; 9],
    pub mask: u64,
}

pub mod register {
    /// Those that hold the arguments of a system call, in order.
    pub const ARGUMENTS: [usize; 6] = [8, 9, 12, 2, 0, 1];
    pub const RAX: usize = 13;
    pub const RSP: usize = 15;
    pub const RIP: usize = 16;
    pub const ERROR: usize = 19;
    pub const TRAP: usize = 20;
}

unsafe extern "C" {
    fn __sigaction(signal: i32, new: Option<&Action>, old: Option<&mut Action>) -> i32;
}

static TARGET_ACTIONS: Global<[Action; 65]> = Global::new([DEFAULT; _]);

fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The signals that the target can neither take over nor block.
fn reserved() -> u64 {
    if session::attached().is_none() {
        return 0;
    }
    FATAL_SIGNALS.iter().fold(bit(SAMPLE_SIGNAL) | bit(SIGSYS), |mask, (signal, _)| mask | bit(*signal))
}

/// For a handler that runs on the interrupted stack, and whose return is not intercepted.
pub fn handle_on_own_stack(signal: i32, handler: Handler) {
    const SA_RESTORER: u32 = 0x0400_0000;
    let action = [handler as usize, (SA_SIGINFO | SA_NODEFER | SA_RESTORER) as usize, sys::signal_return(), 0];
    // SAFETY: the array has the layout of the kernel's `sigaction`.
    unsafe { syscall!(nr::RT_SIGACTION, signal, action.as_ptr(), 0, 8) };
}

fn handle(signal: i32, handler: Handler) {
    let action =
        Action { handler: handler as usize, flags: SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_NODEFER, ..DEFAULT };
    // SAFETY: the handler has the signature that `SA_SIGINFO` asks for.
    unsafe { __sigaction(signal, Some(&action), None) };
}

pub fn install() {
    let stack = [sys::allocate(ALTERNATE_STACK).as_ptr().addr(), 0, ALTERNATE_STACK];
    // SAFETY: the array has the layout of `stack_t`, and the stack is never freed.
    unsafe { syscall!(nr::SIGALTSTACK, stack.as_ptr(), 0) };
    for (signal, _) in FATAL_SIGNALS {
        handle(signal, on_fatal);
    }
    handle(SAMPLE_SIGNAL, on_sample);
}

extern "C" fn on_sample(_: i32, _: &Information, context: &mut Context) {
    if header().phase.load(Relaxed) == phase::RUNNING {
        faults::note_sample();
        report::append(b"==squall==SAMPLE\n");
        report::append_stack(context.registers[register::RIP]);
    }
}

extern "C" fn on_fatal(signal: i32, information: &Information, context: &mut Context) {
    static REPORTING: Global<bool> = Global::new(false);
    static LAST_REPAIRED: Global<([usize; 23], u32)> = Global::new(([0; _], 0));
    // SAFETY: a race between two faulting threads can only change which of them is reported.
    let (reporting, last_repaired, action) =
        unsafe { (REPORTING.get(), LAST_REPAIRED.get(), &mut TARGET_ACTIONS.get()[signal as usize]) };
    let from_outside = information.code <= 0 && information.detail as i32 != sys::pid();
    if from_outside || *reporting {
        die(signal);
    }
    rewind::escape(escape::SIGNAL);
    let (report_len, earlier_fault) = (header().report_len.load(Relaxed), header().fault.load(Relaxed));
    if earlier_fault == 0 {
        header().fault.store(signal as u32, Relaxed);
        *reporting = true;
        describe(signal, information, context);
        *reporting = false;
    }
    // The same fault again and again, with the same registers, was not repaired.
    const MAX_REPEATS: u32 = 16;
    let repeats = if last_repaired.0 == context.registers { last_repaired.1 + 1 } else { 0 };
    *last_repaired = (context.registers, repeats);
    if action.handler <= SIG_IGN || information.code <= 0 || earlier_fault != 0 || repeats > MAX_REPEATS {
        die(signal);
    }
    // SAFETY: a handler that takes only the signal ignores the other two registers.
    let handler = unsafe { core::mem::transmute::<usize, Handler>(action.handler) };
    if action.flags & SA_RESETHAND != 0 {
        *action = DEFAULT;
    }
    handler(signal, information, context);
    header().fault.store(0, Relaxed);
    header().report_len.store(report_len, Relaxed);
}

fn describe(signal: i32, information: &Information, context: &mut Context) {
    const PAGE_FAULT: usize = 14;
    const WRITE: usize = 2;
    const FETCH: usize = 16;
    let saved = context.registers;
    let (address, stack) = (information.detail, saved[register::RSP]);
    let page_fault = information.code > 0 && saved[register::TRAP] == PAGE_FAULT && matches!(signal, SIGSEGV | SIGBUS);
    let jumped = page_fault && saved[register::ERROR] & FETCH != 0;
    let name = FATAL_SIGNALS.iter().find(|(fatal, _)| *fatal == signal).map_or(&b""[..], |(_, name)| name.as_bytes());
    let overflow = page_fault && !jumped && is_stack_overflow(address, stack);

    let mut line = Text::of(&[b"==squall==ERROR: Signal: ", if overflow { b"stack-overflow" } else { name }]);
    if page_fault {
        let access: &[u8] = if jumped {
            b"jump"
        } else if saved[register::ERROR] & WRITE != 0 {
            b"WRITE"
        } else {
            b"READ"
        };
        line.push(b" on address 0x").number(address, 16).push(b" (").push(access).push(b")");
    }
    report::append(line.push(b"\n").bytes());
    if jumped {
        // No code is there to unwind from, so start at the call that went astray.
        // SAFETY: if the stack is bad too, the second fault ends the process.
        context.registers[register::RIP] = unsafe { (stack as *const usize).read() }.wrapping_sub(1);
        context.registers[register::RSP] += 8;
    }
    report::append_stack(context.registers[register::RIP]);
    context.registers = saved;
}

pub fn die(signal: i32) -> ! {
    const SET_DUMPABLE: usize = 4;
    intercept::switch(false);
    // SAFETY: restores the default action, and sends the signal to this thread.
    unsafe {
        syscall!(nr::PRCTL, SET_DUMPABLE, 0);
        __sigaction(signal, Some(&DEFAULT), None);
        syscall!(nr::TGKILL, sys::pid(), syscall!(nr::GETTID), signal);
    }
    sys::exit(128 + signal)
}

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
    // SAFETY: a race here is the target's own.
    let kept = unsafe { &mut TARGET_ACTIONS.get()[signal as usize] };
    if let Some(old) = old {
        *old = *kept;
        crate::twin::define(core::ptr::from_mut(old).cast(), size_of::<Action>());
    }
    *kept = new.unwrap_or(*kept);
    0
}

fn set_handler(signal: i32, handler: usize, flags: u32) -> usize {
    let mut old = DEFAULT;
    // SAFETY: both actions are valid.
    if unsafe { sigaction(signal, &Action { handler, flags, ..DEFAULT }, &mut old) } == 0 {
        old.handler
    } else {
        SIG_ERR
    }
}

#[unsafe(no_mangle)]
extern "C" fn signal(signal: i32, handler: usize) -> usize {
    set_handler(signal, handler, SA_RESTART)
}

/// What `signal` means in strict ISO C.
#[unsafe(no_mangle)]
extern "C" fn __sysv_signal(signal: i32, handler: usize) -> usize {
    set_handler(signal, handler, SA_RESETHAND | SA_NODEFER)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_sigmask(how: i32, new: *const u64, old: *mut u64) -> i32 {
    rewind::note_signal_mask();
    // glibc never lets the two signals behind its threads be blocked.
    let unblockable = if how == SIG_UNBLOCK { 0 } else { reserved() | bit(32) | bit(33) };
    // SAFETY: the caller passes valid pointers or null.
    unsafe {
        let new = new.as_ref().map(|mask| mask & !unblockable);
        let result =
            syscall!(nr::RT_SIGPROCMASK, how, new.as_ref().map_or(core::ptr::null(), core::ptr::from_ref), old, 8);
        if !old.is_null() {
            crate::twin::define(old.cast(), size_of::<Mask>());
        }
        -result as i32
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigprocmask(how: i32, new: *const u64, old: *mut u64) -> i32 {
    // SAFETY: the target's own call, passed on.
    unsafe {
        match pthread_sigmask(how, new, old) {
            0 => 0,
            error => {
                *sys::__errno_location() = error;
                -1
            }
        }
    }
}
