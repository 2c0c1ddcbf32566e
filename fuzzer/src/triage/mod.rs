//! From a run that failed to a finding: reading reports, telling bugs apart, confirming and minimising them.

mod blame;
mod classes;
mod confirmer;
mod deduplicator;
mod diagnose;
mod failure;
mod faulted;
mod grouping;
mod leaks;
mod minimize;
mod mismatch;
mod recorder;
mod report;
mod sequence;
mod shrink;
mod signature;
pub mod story;

pub use confirmer::{Confirmer, HANG_MARGIN, Replayed, TRIES, TWIN_SLOWDOWN};
pub use deduplicator::Triage;
pub use diagnose::Diagnoser;
pub use failure::{FailedRun, SuspectRun};
pub use faulted::is_deliberate;
pub use grouping::asker;
pub use leaks::can_leak;
pub use minimize::{Minimized, minimize};
pub use recorder::{MINIMIZING_TIME, News, Recorder};
