//! Calls on files that fail, other than reads and writes.

use super::descriptors::{self, Class, Descriptor};
use super::hooks::{Hooked, errno, fail};
use super::plan::Decision;
use super::{outputs, with_run};
use crate::abi::faults::{Call, Effect, Facts, Function, trace};
use crate::sys::{self, AT_FDCWD, O_CREAT, O_WRONLY, nr};
use crate::{intercept, report};
use core::ffi::CStr;

const O_RDWR: usize = 2;
const O_TRUNC: usize = 0o1000;
const O_PATH: usize = 0o10000000;
const EBADF: i32 = 9;

/// None for a path that is to be left alone.
fn faultable(address: usize) -> Option<&'static CStr> {
    let is_the_kernels = |path: &[u8]| [&b"/proc/"[..], b"/sys/", b"/dev/"].iter().any(|start| path.starts_with(start));
    sys::string_at(address).filter(|path| !is_the_kernels(path.to_bytes()) && !descriptors::is_spared(path.to_bytes()))
}

fn exists(folder: usize, path: &CStr) -> bool {
    // SAFETY: the path is a C string.
    unsafe { intercept::call(nr::FACCESSAT, &[folder, path.as_ptr().addr(), 0, 0, 0, 0]) == 0 }
}

/// `facts` is asked only if something can still happen.
fn decide_on_path(call: &Hooked, detail: usize, facts: impl FnOnce() -> Option<Facts>) -> Option<Decision> {
    with_run(|run| if run.plan.is_over() { None } else { run.plan.decide(call, detail, facts(), 0) })?
}

/// Returns the descriptor as it was too.
fn decide_on_file(
    call: &Hooked,
    number: i32,
    facts: impl FnOnce(&Descriptor) -> Facts,
) -> (Descriptor, Option<Decision>) {
    let decide = |run: &mut super::Run| {
        let file = *run.descriptors.get(number);
        let facts = file.can_fail_as_file().then(|| facts(&file));
        (file, run.plan.decide(call, number as usize, facts, file.flags()))
    };
    with_run(decide).unwrap_or_default()
}

pub fn open(call: &Hooked) -> isize {
    let [a, b, c, ..] = call.arguments;
    let (folder, name, flags) = match call.function() {
        Function::OpenAt => (a, b, c as u32 as usize),
        Function::Open => (AT_FDCWD as usize, a, b as u32 as usize),
        _ => (AT_FDCWD as usize, a, O_WRONLY | O_CREAT | O_TRUNC),
    };
    let facts = || {
        let path = faultable(name).filter(|_| flags & O_PATH == 0)?;
        let needs_space = flags & O_CREAT != 0 && !exists(folder, path);
        Some(Facts { needs_space, writes: needs_space || flags & (O_WRONLY | O_RDWR) != 0, ..Facts::of(Call::Open, 0) })
    };
    if let Some(Decision { effect, .. }) = decide_on_path(call, flags, facts) {
        return fail(effect.error());
    }
    let result = call.pass_narrow();
    if let Some(path) = sys::string_at(name).filter(|_| result >= 0) {
        with_run(|run| run.descriptors.note_opened(result as i32, path.to_bytes()));
        if flags & O_TRUNC != 0 {
            outputs::note_rewritten(result as i32);
        }
    }
    result
}

pub fn make_folder(call: &Hooked) -> isize {
    let [a, b, ..] = call.arguments;
    let (folder, name) = if call.function() == Function::MkdirAt { (a, b) } else { (AT_FDCWD as usize, a) };
    // Where the name is taken, the kernel says so before it looks at anything else. It takes no descriptor.
    let facts = || {
        faultable(name).filter(|path| !exists(folder, path))?;
        Some(Facts { needs_space: true, writes: true, ..Facts::of(Call::Open, 1) })
    };
    decide_on_path(call, 0, facts).map_or_else(|| call.pass(), |decision| fail(decision.effect.error()))
}

pub fn resize(call: &Hooked) -> isize {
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
            with_run(|run| run.plan.disk_left = run.plan.disk_left.map(|left| left.saturating_sub(growth)));
            call.pass()
        }
    }
}

/// From one descriptor to another, inside the kernel.
pub fn copy(call: &Hooked) -> isize {
    let (to, len) = if call.function() == Function::SendFile { (0, 3) } else { (2, 4) };
    let (mut arguments, number) = (call.arguments, call.arguments[to] as i32);
    match decide_on_file(call, number, |_| Facts::of(Call::Write, arguments[len])).1 {
        Some(Decision { effect: Effect::Short, amount }) => arguments[len] = amount as usize,
        Some(Decision { effect, .. }) => return fail(effect.error()),
        None => {}
    }
    let result = call.pass_with(arguments);
    with_run(|run| (result > 0).then(|| outputs::note_written(run, number, &[], result as usize)));
    result
}

pub fn sync(call: &Hooked) -> isize {
    let (file, decision) = decide_on_file(call, call.descriptor(), |file| Facts {
        needs_space: file.is_dirty,
        ..Facts::of(Call::Sync, 0)
    });
    // As in Linux, the error is told once, and what could not be written is given up.
    with_run(|run| run.descriptors.entry(call.descriptor()).is_dirty = false);
    let Some(Decision { effect, .. }) = decision else { return call.pass() };
    outputs::note_unsaved(call.descriptor(), &file);
    fail(effect.error())
}

pub fn close(call: &Hooked) -> isize {
    let (file, decision) = decide_on_file(call, call.descriptor(), |file| Facts {
        needs_space: file.is_dirty,
        ..Facts::of(Call::Close, 0)
    });
    if decision.is_some() {
        outputs::note_unsaved(call.descriptor(), &file);
    }
    // Another thread may get the number as soon as it is free.
    let closed = Descriptor { class: Class::Closed, ..Descriptor::default() };
    let is_known = file.class != Class::Unknown;
    with_run(|run| is_known.then(|| *run.descriptors.entry(call.descriptor()) = closed));
    let result = call.pass_narrow();
    if result < 0 && *errno() == EBADF && call.descriptor() >= 0 {
        with_run(|run| {
            run.flag(if file.class == Class::Closed { trace::CLOSED_TWICE } else { trace::CLOSED_BLINDLY });
            if file.class == Class::Closed && run.plan.has_fired() {
                report::append(b"==squall==ERROR: Descriptor: double-close\n");
                report::append_stack(call.return_address);
            }
        });
    }
    decision.map_or(result, |decision| fail(decision.effect.error()))
}

pub fn rename(call: &Hooked) -> isize {
    let [a, b, c, d, ..] = call.arguments;
    let (from, folder, to) = if call.function() == Function::RenameAt { (b, c, d) } else { (a, AT_FDCWD as usize, b) };
    let facts = || faultable(to).or(faultable(from)).map(|_| Facts::of(Call::Rename, 0));
    decide_on_path(call, 0, facts).map_or_else(|| destroy(call, folder, to), |decision| fail(decision.effect.error()))
}

/// For a call that deletes or replaces the file with this name.
pub fn destroy(call: &Hooked, folder: usize, name: usize) -> isize {
    let doomed =
        sys::string_at(name).filter(|path| exists(folder, path)).and_then(|path| outputs::doomed(folder as i32, path));
    let result = call.pass_narrow();
    if let Some(note) = doomed.filter(|_| result == 0) {
        with_run(|run| run.flag(trace::DESTROYED));
        outputs::list(note);
    }
    result
}
