//! What a runner does between batches. A runner is a process that the fork server has forked to run inputs.

use crate::abi::{batch, notice, phase, setup};
use crate::engine::{self, header};
use crate::slot;
use crate::sys::{self, Usage};
use core::sync::atomic::Ordering::Relaxed;

/// Hands the turn to the engine, and returns with the next batch. If that batch wants a new process, the runner exits
/// instead.
pub fn end_turn() {
    if engine::set_up_with(setup::ONCE) {
        retire();
    }
    if slot::over_memory(&Usage::own()) {
        engine::notify(notice::OVER_MEMORY);
    }
    header().phase.store(phase::IDLE, Relaxed);
    engine::hand_over();
    engine::await_turn();
    if engine::batch_has(batch::FRESH) {
        retire();
    }
}

/// Ends the runner between two slots. The fork server then forks another.
pub fn retire() -> ! {
    header().phase.store(phase::IDLE, Relaxed);
    sys::exit(0)
}
