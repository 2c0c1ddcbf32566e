//! The runtime that `squall cc` links into every executable.
//!
//! It does nothing unless the engine started the process. Then it forks runners, feeds them the engine's batches and
//! reads the edge counters. It makes its own system calls, and it keeps its own data out of the target's allocator.
//!
//! `build.rs` compiles it twice: for the fast variant, and with `--cfg twin`. Unit tests cover the parts that need no
//! target, and the rest is tested through real programs.
//!
//! The modules below are listed in layers, from the top down. A module imports only from its own layer and those below
//! it, and a test checks that there is no cycle. Where a lower layer must call a higher one, the function is passed in.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(test, allow(dead_code, unused_imports, unused_macros))]

// The ways in. `entry` and `signals` would take over the process that runs the unit tests.
mod by_hand;
#[cfg(not(test))]
mod entry;
mod harness;
mod plugins;
mod program;
mod server;
#[cfg(not(test))]
mod signals;

// Changing what the target's calls do.
mod faults;
mod rewind;
mod traps;

// The life of a run.
mod command_line;
mod fault_log;
mod input_file;
mod repeatable;
mod runner;
mod scratch;
mod slot;

// The engine, and the process that the runtime is in.
mod counters;
mod engine;
mod interception;
mod objects;
mod patch;
mod redirect;
mod report;
mod twin;

// Foundations.
#[path = "../abi/mod.rs"]
mod abi;
mod arch;
mod mutate;
mod sys;
mod text;
mod variant;

#[cfg(not(test))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    sys::fail(b"internal error in the runtime")
}
