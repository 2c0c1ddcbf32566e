//! The fork server: keeps a process that has finished its set-up, and forks a runner from it whenever one is needed.

use crate::abi::{SlotResult, batch, ending, notice, phase, setup, traits};
use crate::arch::{nr, optional, syscall};
use crate::engine::{self, header};
use crate::sys::{self, AT_FDCWD, File, O_WRONLY, TIOCSCTTY, Usage};
use crate::{counters, faults, input_file, scratch, slot};
use core::sync::atomic::Ordering::Relaxed;

const PR_SET_CHILD_SUBREAPER: usize = 36;
const SIGKILL: usize = 9;
const ANY_CHILD: i32 = -1;
const WNOHANG: usize = 1;

/// Becomes the fork server, unless that happened before the target's set-up. Returns in each new runner.
///
/// # Safety
/// As for [`serve`]. If the set-up has started threads, the engine learns of it and starts the target again with
/// [`setup::FORK_EARLY`].
pub unsafe fn serve_after_setup() {
    if engine::set_up_with(setup::FORK_EARLY) {
        return;
    }
    // The folder has one link for each thread, beside its own two.
    if sys::status(AT_FDCWD, c"/proc/self/task").is_some_and(|tasks| tasks.links > 3) {
        header().traits.fetch_or(traits::THREADS_IN_SETUP, Relaxed);
    }
    // SAFETY: passed on to the caller.
    unsafe { serve() };
}

/// Becomes the fork server. Returns in each new runner, and never in the server.
///
/// # Safety
/// No other thread may be using the runtime or libc's locks, since a runner has only this thread.
pub unsafe fn serve() {
    if !engine::set_up_with(setup::FORK_EARLY) {
        sys::flush_output();
    }
    // SAFETY: takes no pointer.
    unsafe { syscall!(nr::PRCTL, PR_SET_CHILD_SUBREAPER, 1) };
    // AddressSanitizer takes a millisecond to make its fake stack on first use. Making it here saves that time in each
    // runner.
    if let Some(make_fake_stack) = optional!(unsafe "__asan_get_current_fake_stack" as extern "C" fn() -> usize) {
        make_fake_stack();
    }
    scratch::remember();
    counters::clear();
    if engine::set_up_with(setup::ONCE) {
        // SAFETY: passed on to the caller.
        return unsafe { prepare_faults() };
    }
    engine::hand_over();
    loop {
        engine::await_turn();
        header().batch.fetch_and(!batch::FRESH, Relaxed);
        header().phase.store(phase::STARTING, Relaxed);
        // SAFETY: passed on to the caller.
        unsafe { prepare_faults() };
        // SAFETY: passed on to the caller.
        match unsafe { fork_runner() } {
            0 => return become_runner(),
            ..0 => sys::fail(b"cannot fork the target"),
            runner => {
                let (status, usage) = sys::wait_for(runner);
                end_strays(runner);
                let hand_over = runner_ended(status, &usage);
                if scratch::tidy() {
                    engine::notify(notice::LEFT_FILES);
                }
                if hand_over {
                    engine::hand_over();
                }
            }
        }
    }
}

/// # Safety
/// The process must have one thread.
unsafe fn prepare_faults() {
    if engine::batch_has(batch::FAULTS) {
        // SAFETY: passed on to the caller.
        unsafe { faults::install() };
    }
}

/// Forks. Under AddressSanitizer it skips the fork handlers, because the sanitizer's handler walks a million locks,
/// which are all free in a process with one thread.
///
/// # Safety
/// The process must have one thread.
unsafe fn fork_runner() -> i32 {
    let without_handlers = optional!(unsafe "_Fork" as unsafe extern "C" fn() -> i32);
    let has_asan = optional!(unsafe "__asan_init" as unsafe extern "C" fn()).is_some();
    // SAFETY: passed on to the caller.
    unsafe { without_handlers.filter(|_| has_asan).unwrap_or(sys::fork)() }
}

fn become_runner() {
    if engine::set_up_with(setup::TERMINAL) {
        // SAFETY: neither takes a pointer.
        unsafe {
            syscall!(nr::SETSID);
            syscall!(nr::IOCTL, 1, TIOCSCTTY, 0);
        }
        return;
    }
    // SAFETY: takes no pointer.
    unsafe { syscall!(nr::SETPGID, 0, 0) };
    if !engine::batch_has(batch::CAPTURE)
        && let Some(null) = File::open(AT_FDCWD, c"/dev/null", O_WRONLY)
    {
        null.install(&[1, 2]);
    }
}

/// Kills the children that a runner has left behind, whose edges would otherwise count towards the next run.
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
    engine::notify(notice::PROCESS_ENDED);
    let is_harness = engine::has_trait(traits::HARNESS);
    let flags = if is_harness { 0 } else { input_file::flags() };
    let goes_on = slot::finish(SlotResult { ending, code, flags, ..slot::begun() });
    is_harness || !goes_on
}
