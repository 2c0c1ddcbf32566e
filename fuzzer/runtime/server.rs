//! The fork server: keeps a process that has finished its set-up, and forks a runner from it whenever one is needed.

use crate::abi::{SlotResult, batch, ending, notice, phase, setup, traits};
use crate::session::{self, header};
use crate::sys::{self, AT_FDCWD, File, O_WRONLY, Usage, nr};
use crate::{counters, faults, program, scratch, slot};
use core::sync::atomic::Ordering::Relaxed;

unsafe extern "C" {
    /// libc's, so that its locks and fork handlers are dealt with.
    pub fn fork() -> i32;
    fn fflush(stream: usize) -> i32;
}

const PR_SET_CHILD_SUBREAPER: usize = 36;
const SIGKILL: usize = 9;
const ANY_CHILD: i32 = -1;
const WNOHANG: usize = 1;

/// Returns in each new runner, and never in the server.
pub fn serve() {
    if !session::set_up_with(setup::FORK_EARLY) {
        flush_output();
    }
    // SAFETY: takes no pointer.
    unsafe { syscall!(nr::PRCTL, PR_SET_CHILD_SUBREAPER, 1) };
    // AddressSanitizer takes a millisecond to make this on first use, which would be in each runner.
    if let Some(make_fake_stack) = optional!("__asan_get_current_fake_stack" as extern "C" fn() -> usize) {
        make_fake_stack();
    }
    scratch::remember();
    counters::clear();
    if session::set_up_with(setup::ONCE) {
        return prepare_faults();
    }
    session::hand_over();
    loop {
        session::await_turn();
        header().batch.fetch_and(!batch::FRESH, Relaxed);
        header().phase.store(phase::STARTING, Relaxed);
        prepare_faults();
        match fork_runner() {
            0 => return become_runner(),
            ..0 => sys::fail(b"cannot fork the target"),
            runner => {
                let (status, usage) = sys::wait_for(runner);
                end_strays(runner);
                let hand_over = runner_ended(status, &usage);
                if scratch::tidy() {
                    session::notify(notice::LEFT_FILES);
                }
                if hand_over {
                    session::hand_over();
                }
            }
        }
    }
}

fn prepare_faults() {
    if session::batch_has(batch::FAULTS) {
        faults::install();
    }
}

/// AddressSanitizer's fork handler walks a table of a million locks, which with one thread are all free.
fn fork_runner() -> i32 {
    let without_handlers = optional!("_Fork" as unsafe extern "C" fn() -> i32);
    let has_asan = optional!("__asan_init" as extern "C" fn()).is_some();
    // SAFETY: this process has one thread.
    unsafe { without_handlers.filter(|_| has_asan).unwrap_or(fork)() }
}

/// For a runner that outlives its batch: hands over, and returns with the next batch unless that wants a new process.
pub fn end_turn() {
    if session::set_up_with(setup::ONCE) {
        retire();
    }
    if slot::over_memory(&Usage::own()) {
        session::notify(notice::OVER_MEMORY);
    }
    header().phase.store(phase::IDLE, Relaxed);
    session::hand_over();
    session::await_turn();
    if session::batch_has(batch::FRESH) {
        retire();
    }
}

/// Ends a runner between two slots. The server forks another.
pub fn retire() -> ! {
    header().phase.store(phase::IDLE, Relaxed);
    sys::exit(0)
}

pub fn flush_output() {
    // SAFETY: null means every stream.
    unsafe { fflush(0) };
}

fn become_runner() {
    const TIOCSCTTY: usize = 0x540e;
    if session::set_up_with(setup::TERMINAL) {
        // SAFETY: neither takes a pointer.
        unsafe {
            syscall!(nr::SETSID);
            syscall!(nr::IOCTL, 1, TIOCSCTTY, 0);
        }
        return;
    }
    // SAFETY: takes no pointer.
    unsafe { syscall!(nr::SETPGID, 0, 0) };
    if !session::batch_has(batch::CAPTURE)
        && let Some(null) = File::open(AT_FDCWD, c"/dev/null", O_WRONLY)
    {
        null.install(&[1, 2]);
    }
}

/// Children that a runner leaves behind would count towards the next run.
fn end_strays(runner: i32) {
    // SAFETY: a null status pointer is allowed.
    unsafe {
        if syscall!(nr::WAIT4, ANY_CHILD, 0, WNOHANG) >= 0 {
            syscall!(nr::KILL, -runner, SIGKILL);
            while syscall!(nr::WAIT4, -runner, 0, 0) > 0 {}
            while syscall!(nr::WAIT4, ANY_CHILD, 0, WNOHANG) > 0 {}
        }
    }
}

/// Completes the slot that the runner was in. Returns whether it is the engine's turn.
fn runner_ended(status: i32, usage: &Usage) -> bool {
    let signal = (status & 0x7f) as u8;
    let exited = if signal == 0 { (ending::EXITED, (status >> 8) as u8) } else { (ending::SIGNALLED, signal) };
    let (ending, code) = match header().phase.swap(phase::IDLE, Relaxed) {
        phase::IDLE => return false,
        phase::CHECKING_LEAKS => return true,
        phase::STARTING => (ending::SETUP_FAILED, exited.1),
        phase::MUTATING => (ending::MUTATOR_FAILED, exited.1),
        _ if slot::over_memory(usage) => (ending::OVER_MEMORY, 0),
        _ => exited,
    };
    session::notify(notice::PROCESS_ENDED);
    let is_harness = session::has_trait(traits::HARNESS);
    let flags = if is_harness { 0 } else { program::flags() };
    let goes_on = slot::finish(SlotResult { ending, code, flags, ..slot::begun() });
    is_harness || !goes_on
}
