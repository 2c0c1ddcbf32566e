//! Takes the checkpoint, and goes back to it at the end of each run.

use super::escape::escape;
use super::heap;
use super::state::{self, HOOKS, STATE, State};
use crate::abi::{self, SlotResult, Span, batch, ending, phase, result};
use crate::arch::{self, optional};
use crate::engine::{self, header};
use crate::variant::IS_TWIN;
use crate::{command_line, counters, interception, runner, slot, sys};
use core::sync::atomic::Ordering::Relaxed;

/// In place of an exit status: a session's script has run out.
pub const SESSION_OVER: i32 = i32::MIN;

/// Starts the first run, and takes the first checkpoint. Returns at the start of each run.
///
/// # Safety
/// As for [`take`].
pub unsafe fn start_runs() {
    state::with(begin_run);
    // SAFETY: passed on to the caller.
    unsafe { take() }
}

fn begin_run(state: &mut State) {
    slot::begin(Span::default());
    // SAFETY: this is done again for each run, so the last run's input is not used once the engine has had its turn.
    state.files.begin_run(unsafe { command_line::rest() });
}

/// Saves everything. Returns now, and again after each rewind.
///
/// # Safety
/// The process must have one thread. No caller may hold a lock or own anything outside the memory that is rewound,
/// because the callers' frames are used again in each run.
pub unsafe fn take() {
    let service_stack = state::with(|state| state.service_stack);
    // SAFETY: the service stack is used only between runs.
    unsafe { arch::stack::suspend(service_stack, save) }
}

/// # Safety
/// Only [`take`] may call this, on the service stack.
unsafe extern "C" fn save(saved_stack: usize) -> ! {
    interception::switch(false);
    // Saving a large image can take longer than a run is allowed, so the run's timeout must not apply.
    header().phase.store(phase::STARTING, Relaxed);
    let is_saved = state::with(|state| {
        state.saved_stack = saved_stack;
        if !IS_TWIN {
            counters::scan();
            counters::each_hit(|hit| _ = state.early_hits.push(hit));
        }
        state.mappings.keep();
        state.settings.keep();
        heap::keep();
        // SAFETY: the program's only thread is suspended.
        let has_memory = unsafe { state.memory.take(saved_stack, state.is_inside_main) };
        has_memory && !state.early_hits.is_full()
    });
    header().phase.store(phase::RUNNING, Relaxed);
    interception::switch(true);
    if !is_saved {
        escape(abi::escape::MEMORY);
    }
    // SAFETY: nothing has changed the program's stack.
    unsafe { arch::stack::resume(saved_stack) }
}

/// Ends the run, and starts the next one at the checkpoint.
///
/// # Safety
/// There must be a checkpoint, and the run must not have done anything that cannot be undone.
pub unsafe fn end_run(status: i32) -> ! {
    interception::switch(false);
    HOOKS.get().into_iter().for_each(|hooks| (hooks.at_end_of_run)());
    // The program's frames are abandoned without returning, so the sanitizer must forget their red zones.
    if let Some(unpoison_stack) = optional!(unsafe "__asan_handle_no_return" as extern "C" fn()) {
        unpoison_stack();
    }
    // SAFETY: every frame of this run is abandoned. That includes a frame which holds the state, if a signal handler has
    // interrupted it and called `_exit`.
    unsafe {
        STATE.get().into_iter().for_each(|state| state.force_release());
        arch::stack::abandon(status, state::with(|state| state.service_stack), between_runs)
    }
}

/// # Safety
/// Only [`end_run`] may call this, on the service stack.
unsafe extern "C" fn between_runs(status: i32) -> ! {
    // SAFETY: the run is over.
    if !unsafe { heap::free_all() } {
        sys::exit(status);
    }
    let saved_stack = state::with(|state| {
        let goes_on = finish_slot(state, status);
        // SAFETY: the run is over, and this code is on another stack.
        unsafe {
            state.mappings.restore();
            state.memory.restore();
        }
        state.files.restore();
        state.settings.restore();
        state.may_move_checkpoint = false;
        if !goes_on {
            runner::end_turn();
        }
        if !engine::batch_has(batch::REWIND) {
            runner::retire();
        }
        counters::set(&state.early_hits);
        begin_run(state);
        state.saved_stack
    });
    interception::switch(true);
    // SAFETY: the program's stack has been restored with the rest of its memory.
    unsafe { arch::stack::resume(saved_stack) }
}

/// Returns whether the batch can go on without the engine.
fn finish_slot(state: &State, status: i32) -> bool {
    let ending = match status {
        _ if slot::is_too_heavy() => ending::OVER_MEMORY,
        SESSION_OVER => ending::RETURNED,
        _ => ending::EXITED,
    };
    let cost = state.early_hits.iter().map(|hit| u32::from(hit.count())).sum();
    slot::finish(SlotResult { ending, code: status as u8, flags: result::REWOUND, cost, ..SlotResult::default() })
}
