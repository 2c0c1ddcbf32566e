//! The real file that holds a whole program's input.

use crate::abi::{batch, path, result};
use crate::sys::{self, AT_FDCWD, File};
use crate::{engine, fault_log, repeatable};

pub fn write(input: &[u8]) {
    let Some(file) = File::create(engine::path(path::INPUT)).filter(|file| sys::write(file.0, input)) else {
        sys::fail(b"cannot write the input file")
    };
    fault_log::note_input(&file);
    // With an access time of 0, any later read shows as a change.
    file.backdate(if engine::batch_has(batch::CHECK_READ) { 0 } else { repeatable::EPOCH_SECONDS });
}

/// The [`result`] flags that the file's access time gives the run that has just ended.
pub fn flags() -> u16 {
    let touched = || sys::status(AT_FDCWD, engine::path(path::INPUT)).is_none_or(|file| file.accessed[0] != 0);
    if engine::batch_has(batch::CHECK_READ) && touched() { result::READ_INPUT } else { 0 }
}
