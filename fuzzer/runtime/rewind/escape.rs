//! Lets a run go on without rewinding, and keeps the state true when something bypasses interception.

use super::{peer, state};
use crate::abi::{self, SlotResult, ending, setup};
use crate::engine::{self, header};
use crate::{interception, runner, slot};
use core::sync::atomic::Ordering::Relaxed;

/// Lets the run go on as an ordinary process, which ends with the run. `reason` is an [`abi::escape`] value.
pub fn escape(reason: u32) {
    if interception::is_on() {
        interception::switch(false);
        header().escape.store(reason, Relaxed);
        if engine::set_up_with(setup::SESSION) && reason != abi::escape::SIGNAL {
            give_up_session();
        }
        release_files();
    }
}

/// Gives the kernel the files of a run that has escaped. It does nothing in a signal handler that has interrupted the
/// serving of a call, so `serve` calls this again afterwards.
pub fn release_files() {
    if !engine::set_up_with(setup::SESSION) {
        state::try_with(|state| state.files.release());
    }
}

/// Ends the runner, and tells the engine to run this session over real sockets.
pub fn give_up_session() -> ! {
    header().report_len.store(0, Relaxed);
    slot::finish(SlotResult { ending: ending::ESCAPED, code: (!peer::is_running()).into(), ..SlotResult::default() });
    runner::end_turn();
    runner::retire()
}

/// Does nothing outside a run that is being rewound.
fn during_run(work: impl FnOnce(&mut state::State)) {
    if interception::is_on() {
        state::try_with(work);
    }
}

/// Call this before the runtime itself looks at the run's files.
pub fn make_files_real() {
    during_run(|state| state.files.make_real());
}

/// Call this before the runtime changes the signal mask for the target, since the runtime's calls are not intercepted.
pub fn note_signal_mask() {
    during_run(|state| state.settings.save_mask());
}

/// UBSan marks a place that it has reported by setting the place's column to all ones. The mark is copied into the
/// snapshot, or every run would print the report again.
///
/// # Safety
/// Only UBSan may call this, while it makes a report.
#[cfg(any(twin, clippy))]
#[unsafe(no_mangle)]
unsafe extern "C" fn __ubsan_on_report() {
    type Describe = unsafe extern "C" fn(&mut usize, &mut usize, &mut usize, &mut u32, &mut u32, &mut usize);
    let Some(describe) = crate::arch::optional!(unsafe "__ubsan_get_current_report_data" as Describe) else { return };
    if interception::is_on() {
        let (mut line, mut column) = (0, 0);
        // SAFETY: there is a current report.
        unsafe { describe(&mut 0, &mut 0, &mut 0, &mut line, &mut column, &mut 0) };
        // SAFETY: a run that unmaps or protects memory from the snapshot has escaped.
        during_run(|state| unsafe { state.memory.keep_change([line, column], [line, u32::MAX]) });
    }
}
