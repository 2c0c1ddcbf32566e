//! Writes down for the engine what a run with faults did, and which files it left.

use crate::abi::faults::{FileNote, Memory, Trace, file};
use crate::abi::{batch, traits};
use crate::arch::layout::Status;
use crate::engine::{self, shared};
use crate::sys::{self, File, O_NOFOLLOW, O_NONBLOCK};
use crate::{repeatable, text};
use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

pub fn memory() -> &'static Memory {
    &shared().faults
}

pub fn update_trace(slot: usize, change: impl FnOnce(&mut Trace)) {
    let mut trace = memory().traces.get(slot).unwrap_or_default();
    change(&mut trace);
    memory().traces.set(slot, trace);
}

/// Whether nothing has written to the input, or to a copy of a user's file, since the runtime gave it an old date.
pub fn is_backdated(status: &Status) -> bool {
    status.is_file() && [0, repeatable::EPOCH_SECONDS].contains(&status.modified[0])
}

/// Reads a file, and returns its name and a digest of its contents.
pub fn describe(folder: i32, path: &CStr, fate: u64) -> FileNote {
    let mut note = FileNote { fate, ..FileNote::default() };
    note.name.iter_mut().zip(text::folder_and_name(path.to_bytes()).1).for_each(|(to, from)| *to = *from);
    let mut buffer = [0; 1024];
    if let Some(file) = File::open(folder, path, O_NOFOLLOW | O_NONBLOCK) {
        while let len @ 1.. = file.read(&mut buffer) {
            note.contents.add(&buffer[..len]);
        }
    }
    note
}

/// Records which file is the input.
pub fn note_input(file: &File) {
    if engine::batch_has(batch::FAULTS) {
        memory().input_inode.store(file.status().map_or(0, |status| status.inode), Relaxed);
    }
}

/// The date alone does not tell, because a program may give its output the input's date.
pub fn is_untouched_input(status: &Status) -> bool {
    is_backdated(status) && status.inode == memory().input_inode.load(Relaxed)
}

/// Adds a file to the list for the engine.
pub fn list(note: FileNote) {
    if engine::batch_has(batch::CAPTURE) {
        memory().files.set(memory().file_count.fetch_add(1, Relaxed) as usize, note);
    }
}

/// Records a file that the last run has left, before the file is removed.
pub fn note_file(folder: i32, name: &CStr, is_input: bool) {
    if !engine::batch_has(batch::FAULTS) || engine::has_trait(traits::HARNESS) {
        return;
    }
    // The input is read only if it has changed, because a read here would look like a read by the program.
    let is_untouched = |status: &Status| is_input && is_untouched_input(status);
    let Some(status) = sys::status(folder, name).filter(|status| status.is_file() && !is_untouched(status)) else {
        return;
    };
    update_trace(engine::slot_index().wrapping_sub(1), |trace| {
        let note = describe(folder, name, if status.inode == trace.unsaved { file::UNSAVED } else { file::LEFT });
        trace.files = trace.files.wrapping_add(text::hash(note.contents.hash ^ note.fate, name.to_bytes()));
        list(note);
    });
}
