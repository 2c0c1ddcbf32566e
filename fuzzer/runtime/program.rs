//! Gives a whole program its input. Each runner calls `main` once.

use crate::abi::{Span, batch, path, result, setup};
use crate::sys::{self, AT_FDCWD, File};
use crate::{counters, session, slot};

pub fn prepare() {
    let path = session::path(path::INPUT);
    let Some(file) = File::create(path) else { sys::fail(b"cannot create the input file") };
    if !sys::write(file.0, slot::bytes(slot::request().input)) {
        sys::fail(b"cannot write the input file");
    }
    if session::batch_has(batch::CHECK_READ) {
        file.backdate();
    }
    drop(file);
    if session::set_up_with(setup::STANDARD_INPUT)
        && let Some(file) = File::open(AT_FDCWD, path, 0)
    {
        file.install(&[0]);
    }
    if session::set_up_with(setup::FORK_EARLY) {
        counters::clear();
    }
    slot::begin(Span::default());
}

/// What the fork server can tell about the run that just ended.
pub fn flags() -> u16 {
    let touched = || sys::status(AT_FDCWD, session::path(path::INPUT)).is_none_or(|file| file.accessed[0] != 0);
    if session::batch_has(batch::CHECK_READ) && touched() { result::READ_INPUT } else { 0 }
}
