//! Switches faults on and off around each run.

use super::run::{IS_ARMED, RUN, Run, set_inside, with_run};
use super::{hooks, memory, waits};
use crate::abi::faults::{Trace, trace};
use crate::abi::{batch, path, request, result, traits};
use crate::sys::{self, AT_FDCWD, Lock};
use crate::{engine, fault_log, objects, repeatable};
use core::sync::atomic::Ordering::Relaxed;

/// Says whether faults can be injected. A static program has no symbols by which to find libc's functions.
pub fn traits() -> u32 {
    objects::shared_libc().map_or(0, |_| traits::FAULTS)
}

/// Hooks the functions, unless that has been done.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn install() {
    if RUN.get().is_none() && traits() != 0 {
        RUN.set(sys::keep(Lock::new(Run::new())));
        memory::find_helpers();
        // SAFETY: passed on to the caller.
        unsafe { hooks::install() };
    }
}

/// Starts the current slot's faults. Call it just before the target's own code starts on an input.
///
/// # Safety
/// No thread may be inside a hook, other than in frames that an earlier run has abandoned.
#[inline]
pub unsafe fn arm() {
    if let Some(run) = RUN.get().filter(|_| engine::batch_has(batch::FAULTS)) {
        // SAFETY: passed on to the caller. A run that ended by `longjmp` or `exit` may not have released the lock.
        unsafe { run.force_release() };
        arm_with_plan();
    }
}

#[cold]
fn arm_with_plan() {
    let (request, slot) = (engine::request(), engine::slot_index());
    fault_log::memory().traces.set(slot, Trace::default());
    fault_log::memory().file_count.store(0, Relaxed);
    if request.flags & request::FAULTS == 0 {
        return;
    }
    if request.flags & request::VARY != 0 {
        repeatable::vary();
    }
    // A run that ended by `longjmp` or `exit` may have left this set.
    set_inside(false);
    with_run(|run| {
        run.slot = slot;
        run.injector.begin(slot, &request);
        run.descriptors.begin();
        run.copies.clear();
        for status in engine::paths(path::COPY).filter_map(|path| sys::status(AT_FDCWD, path)) {
            run.copies.push(status.inode);
        }
    });
    memory::begin();
    waits::begin();
    IS_ARMED.store(true, Relaxed);
}

#[inline]
pub fn disarm() {
    if IS_ARMED.load(Relaxed) {
        IS_ARMED.store(false, Relaxed);
        with_run(|run| run.descriptors.has_open().then(|| run.flag(trace::LEFT_OPEN)));
    }
}

/// The [`result`] flags for the run that has just ended.
#[inline]
pub fn take_flags() -> u16 {
    if memory::take_balance() > 0 { result::UNBALANCED } else { 0 }
}
