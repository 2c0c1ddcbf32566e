//! Runs a campaign: gets its targets ready, starts their workers, and keeps the folder up to date.

mod audit;
mod replay;
mod run;
mod seeds;
mod setup;

pub use audit::audit;
pub use replay::{Replay, Subject, Verdict};
pub use run::{Event, Plan, run};
pub use setup::{Request, Requested, named};
