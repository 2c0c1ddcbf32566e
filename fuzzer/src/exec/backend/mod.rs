//! The back ends that can serve the shared-memory protocol for a program, and the choice among them.
//!
//! To support a new kind of program, implement [`Backend`] in a file of its own and add it to [`choose`].

mod afl;
mod choice;
mod interface;
mod ptrace;
mod runtime;

pub(super) use choice::choose;
pub use choice::{BuildProperties, arguments_differ, own_arguments, spec_without_copy};
pub(super) use interface::Backend;
