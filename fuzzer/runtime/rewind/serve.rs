//! Serves one of the target's system calls, and acts on what the call needs.

use super::checkpoint::{self, SESSION_OVER};
use super::escape::{escape, release_files};
use super::stop::{Served, Stop};
use super::{peer, state};
use crate::abi;
use crate::arch::{Arguments, nr};
use crate::sys::signal::SIGABRT;
use crate::{interception, scratch};

/// Returns the call's result, or `None` if the run has escaped and has to make the call itself. It does not return if
/// the call ends the run, and it returns once in each run if the checkpoint is taken at this call.
///
/// # Safety
/// Interception must be on, and the target must be making this call. The callers' frames must meet the conditions of
/// [`checkpoint::take`].
pub unsafe fn serve(number: usize, arguments: &Arguments) -> Option<isize> {
    let result = loop {
        // SAFETY: passed on to the caller. While interception is on, there is one thread.
        unsafe {
            match attempt(number, arguments) {
                Ok(result) => break Some(result),
                Err(Stop::MoveCheckpoint) => checkpoint::take(),
                Err(Stop::EndSetup) if state::create(false, true) => {
                    // The files that the set-up has made stay for all runs.
                    scratch::remember();
                    checkpoint::start_runs();
                }
                Err(Stop::Exit(status)) => checkpoint::end_run(status),
                Err(Stop::EndSession) => checkpoint::end_run(SESSION_OVER),
                Err(Stop::Escape | Stop::EndSetup) => escape(reason(number, arguments)),
                Err(Stop::EscapeAfter(result)) => {
                    escape(reason(number, arguments));
                    break Some(result);
                }
            }
        }
        if !interception::is_on() {
            break None;
        }
    };
    if !interception::is_on() {
        release_files();
    }
    result
}

/// # Safety
/// The target must be making this call.
#[inline(always)]
unsafe fn attempt(number: usize, arguments: &Arguments) -> Served {
    // SAFETY: passed on to the caller.
    unsafe {
        if peer::is_setting_up() {
            return peer::serve_setup(number, arguments);
        }
        let served = state::try_with(|state| {
            peer::serve(&mut state.files, number, arguments).unwrap_or_else(|| state.serve(number, arguments))
        });
        served.unwrap_or(Err(Stop::Escape))
    }
}

fn reason(number: usize, arguments: &Arguments) -> u32 {
    // A session in which the target aborts is over, and need not be repeated over real sockets.
    let aborts = number == nr::TGKILL && arguments[2] == SIGABRT as usize && peer::is_running();
    if aborts { abi::escape::SIGNAL } else { abi::escape::CALL + number as u32 }
}
