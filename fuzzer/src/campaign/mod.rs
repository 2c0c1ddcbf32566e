//! The work behind the commands: fuzzing a campaign's targets, sorting files into findings, replaying findings, and
//! maintaining the corpus.

mod afl_sync;
mod audit;
mod auxiliary;
pub mod captures;
mod core_allocator;
pub mod corpus;
mod debug;
pub mod farm;
mod farm_node;
mod finding_hook;
pub mod forecast;
pub mod health;
pub mod inputs;
pub mod listing;
mod metrics;
mod replay;
mod requests;
mod run;
mod running_target;
mod saving;
mod seeds;
mod setup;
mod sidecars;
pub mod stress;
mod suppressions;
pub mod triage;
mod watcher;

pub use audit::audit;
pub use auxiliary::AuxiliaryPrograms;
pub use replay::{Replay, Subject, debug_form};
pub use requests::submit;
pub use run::{Event, Extras, RunOptions, run};
pub use setup::{LimitOverrides, TargetChoice, TargetRequest, is_only_stressed, named, saved_spec};
