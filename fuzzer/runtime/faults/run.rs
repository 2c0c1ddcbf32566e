//! The state of the current run with faults.

use super::descriptors::Descriptors;
use super::injector::Injector;
use crate::sys::{List, Lock, StaticRef};
use crate::{arch, fault_log};
use core::sync::atomic::AtomicBool;

pub struct Run {
    pub slot: usize,
    pub injector: Injector,
    pub descriptors: Descriptors,
    /// The inodes of the copies of the files that the arguments name.
    pub copies: List<u64>,
}

/// It is in the arena, so a rewind leaves it alone.
pub static RUN: StaticRef<Lock<Run>> = StaticRef::new();
/// While this is false, every hook jumps straight to its original.
pub static IS_ARMED: AtomicBool = AtomicBool::new(false);

impl Run {
    pub fn new() -> Self {
        Self { slot: 0, injector: Injector::new(), descriptors: Descriptors::new(), copies: List::new(1024) }
    }

    /// Sets a flag in the run's trace.
    pub fn flag(&self, flag: u32) {
        fault_log::update_trace(self.slot, |trace| trace.flags |= flag);
    }
}

/// Says whether this thread is inside a hook or an allocator, and returns the previous answer. Calls that are made from
/// inside are not the target's, and never fail.
#[inline]
pub fn set_inside(is_inside: bool) -> bool {
    arch::thread::replace_flag(is_inside)
}

/// Returns `None` if the lock does not come free, as in the child of a fork during which another thread held it.
#[inline]
pub fn with_run<T>(work: impl FnOnce(&mut Run) -> T) -> Option<T> {
    let run = RUN.get()?;
    let was_inside = set_inside(true);
    let result = run.with(work);
    set_inside(was_inside);
    result
}
