//! What commands do with a campaign: fuzz its targets, sort files into findings, replay those, and tend the corpus.

mod afl_sync;
mod announcing;
mod audit;
pub mod captures;
pub mod corpus;
mod debug;
pub mod farm;
mod fuzzing;
pub mod health;
pub mod inputs;
pub mod listing;
mod metrics;
mod others;
pub mod outlook;
mod replay;
mod requests;
mod run;
mod saving;
mod seeds;
mod setup;
mod shares;
mod sharing;
mod sidecars;
pub mod stress;
mod suppressions;
pub mod triage;
mod watcher;

pub use audit::audit;
pub use others::Others;
pub use replay::{Replay, Subject, debug_form};
pub use requests::submit;
pub use run::{Event, Extras, Plan, run};
pub use setup::{Bounds, Request, Requested, is_only_stressed, named, saved_spec};
