//! Gets a runner ready for rewinding.

use super::escape::{escape, give_up_session};
use super::state::{self, HOOKS, Hooks};
use super::{checkpoint, early, heap, peer};
use crate::abi::{self, batch, setup};
use crate::arch::nr;
use crate::engine::{self, header};
use crate::{command_line, interception, objects, patch, sys};
use core::sync::atomic::Ordering::Relaxed;

/// Starts to list the memory that the program's constructors take.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn watch() {
    heap::watch();
    // SAFETY: passed on to the caller.
    unsafe { early::watch() };
}

/// Returns true at the start of each run, or false if this process cannot be rewound. For a session it returns only once,
/// and the runs start later, where the program's set-up ends.
///
/// # Safety
/// As for [`checkpoint::take`].
pub unsafe fn begin(hooks: &'static Hooks) -> bool {
    HOOKS.set(hooks);
    let is_session = engine::set_up_with(setup::SESSION);
    let refuse = |reason| {
        header().escape.store(reason, Relaxed);
        if is_session { give_up_session() } else { false }
    };
    // SAFETY: there is one thread.
    if !unsafe { heap::prepare() } {
        return refuse(abi::escape::SANITIZER);
    }
    // The checkpoint stays at `main` if the code before the input can get faults, or depends on fuzzed arguments.
    let may_move_checkpoint = !engine::batch_has(batch::FAULTS) && !command_line::are_fed();
    if !(hooks.install_traps)() || !is_session && !state::create(may_move_checkpoint, false) {
        return refuse(abi::escape::KERNEL);
    }
    // SAFETY: there is one thread, and the replacement has the signature of `_exit`.
    unsafe { patch::replace_function(objects::libc().and_then(|libc| libc.symbol(c"_exit")), exit as _) };
    if is_session {
        peer::begin();
        interception::switch(true);
    } else {
        // SAFETY: passed on to the caller.
        unsafe { checkpoint::start_runs() };
    }
    true
}

/// Replaces libc's `_exit`, which saves a trap in every run.
///
/// # Safety
/// Only the target may call this, as it would call `_exit`.
unsafe extern "C" fn exit(status: i32) -> ! {
    if peer::is_setting_up() {
        escape(abi::escape::CALL + nr::EXIT_GROUP as u32);
    }
    // SAFETY: a run in which interception is still on has not escaped.
    if interception::is_on() { unsafe { checkpoint::end_run(status) } } else { sys::exit(status) }
}
