//! From a run that failed to a finding: reading reports, telling bugs apart, confirming and minimising them.

mod blame;
mod classes;
mod desk;
mod diagnose;
mod examine;
mod faulted;
mod grouping;
mod leaks;
mod minimize;
mod mismatch;
mod report;
mod sequence;
mod shrink;
mod sifter;
mod signature;
pub mod story;

pub use desk::{Desk, MINIMIZING_TIME, News};
pub use diagnose::Diagnoser;
pub use examine::{Examiner, HANG_MARGIN, Replayed, TRIES, TWIN_SLOWDOWN};
pub use faulted::is_deliberate;
pub use grouping::asker;
pub use leaks::can_leak;
pub use minimize::{Minimized, minimize};
pub use sifter::Sifter;
