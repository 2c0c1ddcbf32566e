//! A target runs cases and returns outcomes, whichever mode is behind it.

mod backend;
mod batch;
pub mod debuggee;
mod delivery;
mod executor;
pub mod external;
#[cfg(test)]
#[allow(dead_code)]
pub mod fake;
mod fork_server;
mod install;
mod launch;
mod options;
mod output;
mod pair;
mod placement;
mod process;
mod regions;
mod rewinding;
pub mod sandbox;
pub mod session;
mod sites;
mod target;
pub mod terminal;
pub mod unwind;
mod watchdog;

pub use backend::{BuildProperties, arguments_differ, own_arguments, spec_without_copy};
pub use batch::{Batch, Ending, Incident, MAX_BATCH_BYTES, Outcome, Results};
pub use delivery::Delivered;
pub use executor::{Advice, Capability, Discoveries, EdgeMap, Executor, MAX_SETTLING_RUNS};
pub use install::{Build, install};
pub use launch::{Launch, sanitizer_environment};
pub use options::{Detail, Isolation, Options, Probe, Until};
pub use pair::{Answer, Pair};
pub use placement::{Layout, names_input_file, temporary_entry, with_input_file};
pub use sandbox::Sandbox;
pub use target::Target;
