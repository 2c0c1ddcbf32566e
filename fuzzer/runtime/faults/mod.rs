//! Makes calls fail as the engine's plan says.
//!
//! Nothing is hooked until a batch has faults, and the hooks do nothing outside a run that has. [`plan`] decides what
//! happens to a call, and `memory`, `disk`, `network` and `transfers` make that look as the real thing does.

mod descriptors;
mod disk;
mod frames;
mod hooks;
mod memory;
mod network;
mod outputs;
mod plan;
mod sites;
mod transfers;
mod waits;

pub use outputs::{note_file, note_input};
pub use waits::note_sample;

use crate::abi::faults::{Memory, Trace, trace};
use crate::abi::{request, result, traits};
use crate::session::{self, header, shared};
use crate::sys::{self, AT_FDCWD, Global, List, nr};
use crate::{objects, repeatable, slot};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Lives outside the memory that is rewound.
struct Run {
    slot: usize,
    plan: plan::Plan,
    descriptors: descriptors::Descriptors,
    /// The inodes of the files that the arguments name.
    copies: List<u64>,
}

static RUN: Global<*mut Run> = Global::new(core::ptr::null_mut());
static IS_ARMED: AtomicBool = AtomicBool::new(false);
static IS_LOCKED: AtomicBool = AtomicBool::new(false);

core::arch::global_asm!(".section .tbss, \"awT\", @nobits", "squall_is_inside: .zero 1", ".text");

fn memory() -> &'static Memory {
    &shared().faults
}

/// A static program has no symbols by which to find libc's functions.
pub fn traits() -> u32 {
    objects::named(b"libc.so").map_or(0, |_| traits::FAULTS)
}

/// Hooks the functions, unless that has been done. There must be one thread.
pub fn install() {
    // SAFETY: there is one thread.
    let run = unsafe { RUN.get() };
    if run.is_null() && traits() != 0 {
        *run = sys::keep(Run {
            slot: 0,
            plan: plan::Plan::new(),
            descriptors: descriptors::Descriptors::new(),
            copies: List::new(1024),
        });
        memory::find_helpers();
        hooks::install();
    }
}

/// Called as the target's own code starts on an input.
#[inline]
pub fn arm() {
    // SAFETY: only written before the first run.
    if !unsafe { RUN.get() }.is_null() && session::batch_has(crate::abi::batch::FAULTS) {
        arm_with_plan();
    }
}

#[cold]
fn arm_with_plan() {
    let (request, slot) = (slot::request(), header().next.load(Relaxed) as usize);
    memory().traces.set(slot, Trace::default());
    memory().file_count.store(0, Relaxed);
    if request.flags & request::FAULTS == 0 {
        return;
    }
    if request.flags & request::VARY != 0 {
        repeatable::vary();
    }
    // A run that was left by `longjmp` or `exit` may not have let go.
    set_inside(false);
    IS_LOCKED.store(false, Relaxed);
    with_run(|run| {
        run.slot = slot;
        run.plan.begin(slot, &request);
        run.descriptors.begin();
        run.copies.clear();
        for status in session::paths(crate::abi::path::COPY).filter_map(|path| sys::status(AT_FDCWD, path)) {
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

impl Run {
    fn flag(&self, flag: u32) {
        update_trace(self.slot, |trace| trace.flags |= flag);
    }
}

fn update_trace(slot: usize, change: impl FnOnce(&mut Trace)) {
    let mut trace = memory().traces.get(slot).unwrap_or_default();
    change(&mut trace);
    memory().traces.set(slot, trace);
}

/// Returns whether this thread was inside the hooks' own work, or an allocator's, whose calls are not the target's.
#[inline]
fn set_inside(is_inside: bool) -> bool {
    let was_inside: u32;
    // SAFETY: the byte is this thread's own, and the runtime is always in the executable.
    unsafe {
        core::arch::asm!(
            "movzx {0:e}, byte ptr fs:[squall_is_inside@tpoff]",
            "mov byte ptr fs:[squall_is_inside@tpoff], {1}",
            out(reg) was_inside,
            in(reg_byte) u8::from(is_inside),
            options(nostack, preserves_flags),
        );
    }
    was_inside != 0
}

/// None if the lock does not come free, as in the child of a fork that another thread was holding it across.
#[inline]
fn with_run<T>(work: impl FnOnce(&mut Run) -> T) -> Option<T> {
    const PATIENCE: usize = 10_000;
    let was_inside = set_inside(true);
    let has_threads = repeatable::has_threads();
    // SAFETY: takes no pointer.
    let take = |_| !IS_LOCKED.swap(true, Acquire) || unsafe { syscall!(nr::SCHED_YIELD) } > 0;
    let result = (!has_threads || (0..PATIENCE).any(take)).then(|| {
        // SAFETY: set before any hook is, and the lock keeps other threads out.
        let result = work(unsafe { &mut **RUN.get() });
        IS_LOCKED.store(false, Release);
        result
    });
    set_inside(was_inside);
    result
}
