//! Gives a whole program its input. A runner either calls `main` once, or is rewound.

use crate::abi::{Span, batch, path, result, setup};
use crate::sys::{self, AT_FDCWD, File};
use crate::{counters, faults, repeatable, rewind, session, slot, words};

/// Returns when `main` is to be called.
pub fn prepare() {
    if session::batch_has(batch::REWIND) && rewind::begin() {
        return;
    }
    write_input(words::rest());
    if session::set_up_with(setup::TERMINAL) {
        File(1).install(&[0, 1, 2]);
    } else if session::set_up_with(setup::STANDARD_INPUT)
        && let Some(file) = File::open(AT_FDCWD, session::path(path::INPUT), 0)
    {
        file.install(&[0]);
    }
    if session::set_up_with(setup::FORK_EARLY) {
        counters::clear();
    }
    slot::begin(Span::default());
    faults::arm();
}

pub fn write_input(input: &[u8]) {
    let Some(file) = File::create(session::path(path::INPUT)).filter(|file| sys::write(file.0, input)) else {
        sys::fail(b"cannot write the input file")
    };
    faults::note_input(&file);
    // At 0, any later read shows.
    file.backdate(if session::batch_has(batch::CHECK_READ) { 0 } else { repeatable::EPOCH_SECONDS });
}

/// What the fork server can tell about the run that just ended.
pub fn flags() -> u16 {
    let touched = || sys::status(AT_FDCWD, session::path(path::INPUT)).is_none_or(|file| file.accessed[0] != 0);
    if session::batch_has(batch::CHECK_READ) && touched() { result::READ_INPUT } else { 0 }
}
