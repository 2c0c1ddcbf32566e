//! Runs targets. The rest of Squall sees an [`Executor`], and never asks what kind of program is behind it.
//!
//! [`install`] copies a program into the campaign, a [`Launch`] says how to start the copy, and a [`Target`] holds an
//! executor for each of its variants. [`fork_server`] is that executor, and [`backend`] picks the server that it drives.

mod backend;
mod batch;
pub mod debuggee;
mod delivery;
mod executor;
#[cfg(test)]
pub mod fake;
mod fork_server;
mod install;
mod launch;
mod options;
mod pair;
pub mod proxy;
mod results;
pub mod sandbox;
mod sanitizers;
pub mod stress;
mod target;
pub mod unwind;

pub use backend::{BuildProperties, arguments_differ, own_arguments, spec_without_copy};
pub use batch::{Batch, MAX_BATCH_BYTES};
pub use delivery::{Delivered, session, terminal};
pub use executor::{Advice, Capability, Discoveries, EdgeMap, Executor, MAX_SETTLING_RUNS};
pub use install::{Build, Layout, install, names_input_file, temporary_entry, with_input_file};
pub use launch::Launch;
pub use options::{Detail, Isolation, Options, Probe, Until};
pub use pair::{Pair, Response};
pub use results::{Ending, Incident, Outcome, Results};
pub use sandbox::Sandbox;
pub use sanitizers::sanitizer_environment;
pub use target::Target;
