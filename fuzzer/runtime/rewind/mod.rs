//! Runs a whole program again and again in one process.
//!
//! A checkpoint saves the writable memory, the stack and the registers. When the program exits, these are put back, along
//! with its mappings, descriptors and signal state, and the checkpoint returns once more. The first checkpoint is at
//! `main`. If the program reaches its input without having written a file, a second checkpoint there replaces the first.
//!
//! A run that does something which cannot be undone *escapes*: its input becomes a real file, interception ends, and it
//! goes on as an ordinary forked process.
//!
//! `calls` and `peer` only decide what a system call needs. `serve` then takes the checkpoint, ends the run or escapes,
//! so that none of those happens while the state is borrowed.

mod calls;
mod checkpoint;
mod early;
mod escape;
mod files;
mod heap;
mod mappings;
mod memory;
mod pages;
mod peer;
mod serve;
mod settings;
mod start;
mod state;
mod stop;

pub use early::stop_watching;
pub use escape::{escape, make_files_real, note_signal_mask};
pub use heap::note_allocation;
pub use serve::serve;
pub use start::{begin, watch};
pub use state::Hooks;
