//! Records what a whole program prints and destroys, so that the engine can tell when a fault has cost data.

use super::descriptors::{self, Class, Descriptor};
use super::run::{Run, with_run};
use crate::abi::faults::{Digest, FileNote, file, trace};
use crate::{fault_log, rewind, sys};
use core::ffi::CStr;

/// Records a write of `len` bytes. `bytes` is empty if the kernel copied them without passing them through the process.
pub fn note_written(run: &mut Run, number: i32, bytes: &[u8], len: usize) {
    let descriptor = run.descriptors.entry(number);
    descriptor.is_dirty = true;
    let (class, spoke) = (descriptor.class, if run.injector.has_fired() { trace::SPOKE } else { 0 });
    match class {
        Class::StandardOutput => fault_log::update_trace(run.slot, |trace| {
            trace.output.add(bytes);
            trace.output.len += (len - bytes.len()) as u64;
        }),
        Class::StandardError => fault_log::update_trace(run.slot, |trace| {
            trace.errors.add(bytes);
            trace.flags |= spoke;
        }),
        _ => {}
    }
    if matches!(class, Class::File | Class::StandardOutput) {
        run.injector.disk_left = run.injector.disk_left.map(|left| left.saturating_sub(len));
    }
}

/// Records that a sync or close has failed. As on a real system, the file still reads as it was written.
pub fn note_unsaved(number: i32, descriptor: &Descriptor) {
    let inode = descriptors::status_of(number).map_or(0, |status| status.inode);
    with_run(|run| {
        fault_log::update_trace(run.slot, |trace| match descriptor.class {
            _ if !descriptor.is_dirty => {}
            Class::StandardOutput => trace.output = Digest::default(),
            _ => trace.unsaved = inode,
        })
    });
}

/// Records that a file has been truncated, so data that was lost from it before no longer matters.
pub fn note_rewritten(number: i32) {
    let inode = descriptors::status_of(number).map_or(0, |status| status.inode);
    with_run(|run| fault_log::update_trace(run.slot, |trace| trace.unsaved *= u64::from(trace.unsaved != inode)));
}

/// Describes a file that is about to be destroyed, if the file existed before the run.
pub fn doomed(folder: i32, path: &CStr) -> Option<FileNote> {
    rewind::make_files_real();
    let status = sys::status(folder, path)?;
    let is_copy = fault_log::is_backdated(&status) && with_run(|run| run.copies.contains(&status.inode))?;
    (is_copy || fault_log::is_untouched_input(&status)).then(|| fault_log::describe(folder, path, file::DESTROYED))
}
