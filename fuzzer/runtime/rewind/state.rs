//! Everything that is needed to undo a run.

use super::files::Files;
use super::mappings::Mappings;
use super::memory::Snapshot;
use super::settings::Settings;
use crate::abi::Hit;
use crate::sys::{self, List, Lock, StaticRef};

const SERVICE_STACK: usize = 256 << 10;
const MAX_EARLY_HITS: usize = 1 << 20;

/// What rewinding needs from the layers above it.
pub struct Hooks {
    /// Gets interception ready, and returns whether the kernel can do it.
    pub install_traps: fn() -> bool,
    /// Called as each run ends, before anything is restored.
    pub at_end_of_run: fn(),
}

pub struct State {
    /// The top of the stack that is used while the program's own stack is saved or restored.
    pub service_stack: usize,
    /// The program's stack pointer at the checkpoint.
    pub saved_stack: usize,
    pub memory: Snapshot,
    pub mappings: Mappings,
    pub files: Files,
    pub settings: Settings,
    /// The edges that were taken before the checkpoint. Each run counts them, as a new process would.
    pub early_hits: List<Hit>,
    pub may_move_checkpoint: bool,
    /// The checkpoint is no longer at the start of `main`.
    pub is_inside_main: bool,
}

pub static HOOKS: StaticRef<Hooks> = StaticRef::new();
/// It is in the arena, so a rewind leaves it alone.
pub static STATE: StaticRef<Lock<State>> = StaticRef::new();

/// Makes the state. Returns false if the kernel refuses something that it needs.
pub fn create(may_move_checkpoint: bool, is_inside_main: bool) -> bool {
    let Some(files) = Files::new() else { return false };
    STATE.set(sys::keep(Lock::new(State {
        files,
        service_stack: sys::allocate(SERVICE_STACK).as_ptr_range().end.addr(),
        saved_stack: 0,
        memory: Snapshot::new(),
        mappings: Mappings::new(),
        settings: Settings::new(),
        early_hits: List::new(MAX_EARLY_HITS),
        may_move_checkpoint,
        is_inside_main,
    })));
    true
}

/// Returns `None` if there is no state yet, or in a signal handler that has interrupted another use of it.
#[inline]
pub fn try_with<R>(work: impl FnOnce(&mut State) -> R) -> Option<R> {
    STATE.get()?.try_with(work)
}

/// For a caller that knows that the state exists and is free.
#[inline]
pub fn with<R>(work: impl FnOnce(&mut State) -> R) -> R {
    try_with(work).unwrap_or_else(|| sys::fail(b"internal error in the runtime: the state for rewinding is in use"))
}
