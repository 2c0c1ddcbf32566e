//! Records what a whole program prints and leaves behind, so that the engine can tell when a fault has cost data.

use super::descriptors::{self, Class, Descriptor};
use super::{Run, memory, update_trace, with_run};
use crate::abi::batch;
use crate::abi::faults::{Digest, FileNote, file, trace};
use crate::session::{self, header};
use crate::sys::{self, File, O_NOFOLLOW, O_NONBLOCK};
use crate::{rewind, text};
use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

/// Of the `len` bytes, only those that passed through the process are known.
pub fn note_written(run: &mut Run, number: i32, bytes: &[u8], len: usize) {
    let descriptor = run.descriptors.entry(number);
    descriptor.is_dirty = true;
    let (class, spoke) = (descriptor.class, if run.plan.has_fired() { trace::SPOKE } else { 0 });
    match class {
        Class::StandardOutput => update_trace(run.slot, |trace| {
            trace.output.add(bytes);
            trace.output.len += (len - bytes.len()) as u64;
        }),
        Class::StandardError => update_trace(run.slot, |trace| {
            trace.errors.add(bytes);
            trace.flags |= spoke;
        }),
        _ => {}
    }
    if matches!(class, Class::File | Class::StandardOutput) {
        run.plan.disk_left = run.plan.disk_left.map(|left| left.saturating_sub(len));
    }
}

/// A sync or close has failed. As on a real system, the file still reads as it was written.
pub fn note_unsaved(number: i32, descriptor: &Descriptor) {
    let inode = descriptors::status_of(number).map_or(0, |status| status.inode);
    with_run(|run| {
        update_trace(run.slot, |trace| match descriptor.class {
            _ if !descriptor.is_dirty => {}
            Class::StandardOutput => trace.output = Digest::default(),
            _ => trace.unsaved = inode,
        })
    });
}

pub fn note_rewritten(number: i32) {
    let inode = descriptors::status_of(number).map_or(0, |status| status.inode);
    with_run(|run| update_trace(run.slot, |trace| trace.unsaved *= u64::from(trace.unsaved != inode)));
}

fn describe(folder: i32, path: &CStr, fate: u64) -> FileNote {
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

pub fn note_input(file: &File) {
    if session::batch_has(batch::FAULTS) {
        memory().input_inode.store(file.status().map_or(0, |status| status.inode), Relaxed);
    }
}

/// A program may give its output the input's date, so that alone does not tell.
fn is_untouched_input(status: &sys::Status) -> bool {
    descriptors::is_backdated(status) && status.inode == memory().input_inode.load(Relaxed)
}

/// The file at this path, if it was there before the run.
pub fn doomed(folder: i32, path: &CStr) -> Option<FileNote> {
    rewind::make_files_real();
    let status = sys::status(folder, path)?;
    let is_copy = descriptors::is_backdated(&status) && with_run(|run| run.copies.contains(&status.inode))?;
    (is_copy || is_untouched_input(&status)).then(|| describe(folder, path, file::DESTROYED))
}

pub fn list(note: FileNote) {
    if session::batch_has(batch::CAPTURE) {
        memory().files.set(memory().file_count.fetch_add(1, Relaxed) as usize, note);
    }
}

/// Takes in a file that the last run has left, before it is removed.
pub fn note_file(folder: i32, name: &CStr, is_input: bool) {
    if !session::batch_has(batch::FAULTS) || session::has_trait(crate::abi::traits::HARNESS) {
        return;
    }
    // Reading the input would count as the program's reading it, and it is of no interest unless it has changed.
    let is_untouched = |status: &sys::Status| is_input && is_untouched_input(status);
    let Some(status) = sys::status(folder, name).filter(|status| status.is_file() && !is_untouched(status)) else {
        return;
    };
    update_trace((header().next.load(Relaxed) as usize).wrapping_sub(1), |trace| {
        let note = describe(folder, name, if status.inode == trace.unsaved { file::UNSAVED } else { file::LEFT });
        trace.files = trace.files.wrapping_add(text::hash(note.contents.hash ^ note.fate, name.to_bytes()));
        list(note);
    });
}
