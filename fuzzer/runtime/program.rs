//! Gives a whole program its input. A runner either calls `main` once, or is rewound.

use crate::abi::{Span, batch, path, setup};
use crate::sys::{AT_FDCWD, File};
use crate::{command_line, counters, engine, faults, input_file, rewind, slot, traps};

/// Returns when `main` is to be called, which for a rewound program is once for each run.
///
/// # Safety
/// The process must be a new runner with one thread, and the caller must call `main` next.
pub unsafe fn prepare() {
    static HOOKS: rewind::Hooks = rewind::Hooks { install_traps: traps::install, at_end_of_run: faults::disarm };
    // SAFETY: passed on to the caller.
    if engine::batch_has(batch::REWIND) && unsafe { rewind::begin(&HOOKS) } {
        if !engine::set_up_with(setup::SESSION) {
            // SAFETY: the last run has ended, and it had no other thread.
            unsafe { faults::arm() };
        }
        return;
    }
    // SAFETY: the bytes are written at once.
    input_file::write(unsafe { command_line::rest() });
    if engine::set_up_with(setup::TERMINAL) {
        File(1).install(&[0, 1, 2]);
    } else if engine::set_up_with(setup::STANDARD_INPUT)
        && let Some(file) = File::open(AT_FDCWD, engine::path(path::INPUT), 0)
    {
        file.install(&[0]);
    }
    if engine::set_up_with(setup::FORK_EARLY) {
        counters::clear();
    }
    slot::begin(Span::default());
    // SAFETY: this is the first run in the process.
    unsafe { faults::arm() };
}
