//! Runs a command once under ptrace, with all of its threads and children.
//!
//! A seccomp filter stops them at only those system calls that this run needs to see. The loop in [`events`] passes
//! each stop to the parts that inject faults and keep records. Each part owns its state, and they share a [`run::Run`].

mod call;
mod events;
pub mod files;
mod inject;
mod network;
mod process_faults;
mod run;
mod stuck;
pub mod syscalls;
mod tasks;

pub use events::trace;
pub use process_faults::SUSPENSION;
pub use run::{Environment, RunSpec, TraceLog};
