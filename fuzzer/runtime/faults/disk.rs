//! The handlers for calls on files, other than reads and writes.

use super::call::{Hooked, fail};
use super::descriptors::{self, Class, Descriptor};
use super::injector::Decision;
use super::outputs;
use super::run::{Run, with_run};
use crate::abi::faults::{Call, Effect, Facts, Function, trace};
use crate::arch::nr;
use crate::sys::{self, AT_FDCWD, O_CREAT, O_PATH, O_RDWR, O_TRUNC, O_WRONLY};
use crate::{fault_log, report, traps};
use core::ffi::CStr;

const EBADF: i32 = 9;

/// The path at this address, unless it is to get no faults.
///
/// # Safety
/// The address must be a path that the target has passed to the current call.
unsafe fn faultable<'a>(address: usize) -> Option<&'a CStr> {
    let is_the_kernels = |path: &[u8]| [&b"/proc/"[..], b"/sys/", b"/dev/"].iter().any(|start| path.starts_with(start));
    // SAFETY: passed on to the caller.
    let path = unsafe { sys::string_at(address) };
    path.filter(|path| !is_the_kernels(path.to_bytes()) && !descriptors::is_spared(path.to_bytes()))
}

fn exists(folder: usize, path: &CStr) -> bool {
    // SAFETY: the path is a C string.
    unsafe { traps::call(nr::FACCESSAT, &[folder, path.as_ptr().addr(), 0, 0, 0, 0]) == 0 }
}

/// `facts` is called only if a fault can still happen, since it may cost a system call.
fn decide_on_path(call: &Hooked, detail: usize, facts: impl FnOnce() -> Option<Facts>) -> Option<Decision> {
    with_run(|run| if run.injector.is_over() { None } else { run.injector.decide(call, detail, facts(), 0) })?
}

/// Also returns the descriptor as it was before the call.
fn decide_on_file(
    call: &Hooked,
    number: i32,
    facts: impl FnOnce(&Descriptor) -> Facts,
) -> (Descriptor, Option<Decision>) {
    let decide = |run: &mut Run| {
        let file = *run.descriptors.get(number);
        let facts = file.can_fail_as_file().then(|| facts(&file));
        (file, run.injector.decide(call, number as usize, facts, file.flags()))
    };
    with_run(decide).unwrap_or_default()
}

/// # Safety
/// `call` must be a call of `open`, `openat` or `creat` that has not been passed on.
pub unsafe fn open(call: &Hooked) -> isize {
    let [a, b, c, ..] = call.arguments;
    let (folder, name, flags) = match call.function() {
        Function::OpenAt => (a, b, c as u32 as usize),
        Function::Open => (AT_FDCWD as usize, a, b as u32 as usize),
        _ => (AT_FDCWD as usize, a, O_WRONLY | O_CREAT | O_TRUNC),
    };
    let facts = || {
        // SAFETY: passed on to the caller.
        let path = unsafe { faultable(name) }.filter(|_| flags & O_PATH == 0)?;
        let needs_space = flags & O_CREAT != 0 && !exists(folder, path);
        Some(Facts { needs_space, writes: needs_space || flags & (O_WRONLY | O_RDWR) != 0, ..Facts::of(Call::Open, 0) })
    };
    if let Some(Decision { effect, .. }) = decide_on_path(call, flags, facts) {
        return fail(effect.error());
    }
    // SAFETY: passed on to the caller.
    let result = unsafe { call.pass_narrow() };
    // SAFETY: passed on to the caller.
    if let Some(path) = unsafe { sys::string_at(name) }.filter(|_| result >= 0) {
        with_run(|run| run.descriptors.note_opened(result as i32, path.to_bytes()));
        if flags & O_TRUNC != 0 {
            outputs::note_rewritten(result as i32);
        }
    }
    result
}

/// # Safety
/// `call` must be a call of `mkdir` or `mkdirat` that has not been passed on.
pub unsafe fn make_folder(call: &Hooked) -> isize {
    let [a, b, ..] = call.arguments;
    let (folder, name) = if call.function() == Function::MkdirAt { (a, b) } else { (AT_FDCWD as usize, a) };
    // If the name is taken, the kernel says so before it looks at anything else. A length of 1 marks a call that needs
    // no descriptor.
    let facts = || {
        // SAFETY: passed on to the caller.
        unsafe { faultable(name).filter(|path| !exists(folder, path))? };
        Some(Facts { needs_space: true, writes: true, ..Facts::of(Call::Open, 1) })
    };
    // SAFETY: passed on to the caller.
    decide_on_path(call, 0, facts).map_or_else(|| unsafe { call.pass() }, |decision| fail(decision.effect.error()))
}

/// # Safety
/// `call` must be a call of `fallocate`, `posix_fallocate` or `ftruncate` that has not been passed on.
pub unsafe fn resize(call: &Hooked) -> isize {
    let ([_, b, c, d, ..], function) = (call.arguments, call.function());
    let end = match function {
        Function::Fallocate => c.saturating_add(d),
        Function::PosixFallocate => b.saturating_add(c),
        _ => b,
    };
    let mut growth = 0;
    let (_, decision) = decide_on_file(call, call.descriptor(), |_| {
        growth = end.saturating_sub(descriptors::status_of(call.descriptor()).map_or(0, |status| status.size));
        Facts { needs_space: growth > 0, ..Facts::of(Call::Resize, growth) }
    });
    match decision {
        Some(Decision { effect, .. }) if function == Function::PosixFallocate => effect.error() as isize,
        Some(Decision { effect, .. }) => fail(effect.error()),
        None => {
            with_run(|run| run.injector.disk_left = run.injector.disk_left.map(|left| left.saturating_sub(growth)));
            // SAFETY: passed on to the caller.
            unsafe { call.pass() }
        }
    }
}

/// Handles a copy from one descriptor to another inside the kernel.
///
/// # Safety
/// `call` must be a call of `sendfile` or `copy_file_range` that has not been passed on.
pub unsafe fn copy(call: &Hooked) -> isize {
    let (to, len) = if call.function() == Function::SendFile { (0, 3) } else { (2, 4) };
    let (mut arguments, number) = (call.arguments, call.arguments[to] as i32);
    match decide_on_file(call, number, |_| Facts::of(Call::Write, arguments[len])).1 {
        Some(Decision { effect: Effect::Short, amount }) => arguments[len] = amount as usize,
        Some(Decision { effect, .. }) => return fail(effect.error()),
        None => {}
    }
    // SAFETY: these are the target's own arguments, with at most a smaller length.
    let result = unsafe { call.pass_with(arguments) };
    with_run(|run| (result > 0).then(|| outputs::note_written(run, number, &[], result as usize)));
    result
}

/// # Safety
/// `call` must be a call of `fsync` or `fdatasync` that has not been passed on.
pub unsafe fn sync(call: &Hooked) -> isize {
    let (file, decision) = decide_on_file(call, call.descriptor(), |file| Facts {
        needs_space: file.is_dirty,
        ..Facts::of(Call::Sync, 0)
    });
    // As in Linux, the error is reported once, and the data that could not be written is given up.
    with_run(|run| run.descriptors.entry(call.descriptor()).is_dirty = false);
    // SAFETY: passed on to the caller.
    let Some(Decision { effect, .. }) = decision else { return unsafe { call.pass() } };
    outputs::note_unsaved(call.descriptor(), &file);
    fail(effect.error())
}

/// # Safety
/// `call` must be a call of `close` that has not been passed on.
pub unsafe fn close(call: &Hooked) -> isize {
    let (file, decision) = decide_on_file(call, call.descriptor(), |file| Facts {
        needs_space: file.is_dirty,
        ..Facts::of(Call::Close, 0)
    });
    if decision.is_some() {
        outputs::note_unsaved(call.descriptor(), &file);
    }
    // The entry is updated before the call, because another thread may get the number as soon as it is free.
    let closed = Descriptor { class: Class::Closed, ..Descriptor::default() };
    let is_known = file.class != Class::Unknown;
    with_run(|run| is_known.then(|| *run.descriptors.entry(call.descriptor()) = closed));
    // SAFETY: passed on to the caller.
    let result = unsafe { call.pass_narrow() };
    if result < 0 && sys::errno() == EBADF && call.descriptor() >= 0 {
        with_run(|run| {
            run.flag(if file.class == Class::Closed { trace::CLOSED_TWICE } else { trace::CLOSED_BLINDLY });
            if file.class == Class::Closed && run.injector.has_fired() {
                report::append(b"==squall==ERROR: Descriptor: double-close\n");
                report::append_stack(call.return_address);
            }
        });
    }
    decision.map_or(result, |decision| fail(decision.effect.error()))
}

/// # Safety
/// `call` must be a call of `rename`, `renameat` or `renameat2` that has not been passed on.
pub unsafe fn rename(call: &Hooked) -> isize {
    let [a, b, c, d, ..] = call.arguments;
    let (from, folder, to) = if call.function() == Function::RenameAt { (b, c, d) } else { (a, AT_FDCWD as usize, b) };
    // SAFETY: passed on to the caller.
    let facts = || unsafe { faultable(to) }.or(unsafe { faultable(from) }).map(|_| Facts::of(Call::Rename, 0));
    // SAFETY: passed on to the caller.
    decide_on_path(call, 0, facts)
        .map_or_else(|| unsafe { destroy(call, folder, to) }, |decision| fail(decision.effect.error()))
}

/// Passes on a call that deletes or replaces a file, and records the loss.
///
/// # Safety
/// `call` must not have been passed on, and `name` must be one of its paths.
unsafe fn destroy(call: &Hooked, folder: usize, name: usize) -> isize {
    // SAFETY: passed on to the caller.
    let path = unsafe { sys::string_at(name) };
    let doomed = path.filter(|path| exists(folder, path)).and_then(|path| outputs::doomed(folder as i32, path));
    // SAFETY: passed on to the caller.
    let result = unsafe { call.pass_narrow() };
    if let Some(note) = doomed.filter(|_| result == 0) {
        with_run(|run| run.flag(trace::DESTROYED));
        fault_log::list(note);
    }
    result
}

/// # Safety
/// `call` must be a call of `unlink` that has not been passed on.
pub unsafe fn unlink(call: &Hooked) -> isize {
    // SAFETY: passed on to the caller.
    unsafe { destroy(call, AT_FDCWD as usize, call.arguments[0]) }
}

/// # Safety
/// `call` must be a call of `unlinkat` that has not been passed on.
pub unsafe fn unlink_at(call: &Hooked) -> isize {
    // SAFETY: passed on to the caller.
    unsafe { destroy(call, call.arguments[0], call.arguments[1]) }
}

/// # Safety
/// `call` must be a call of `dup`, `dup2` or `dup3` that has not been passed on.
pub unsafe fn duplicate(call: &Hooked) -> isize {
    // SAFETY: passed on to the caller.
    let result = unsafe { call.pass_narrow() };
    if result >= 0 {
        with_run(|run| *run.descriptors.entry(result as i32) = *run.descriptors.get(call.descriptor()));
    }
    result
}
