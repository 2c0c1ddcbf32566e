//! From a run that failed to a finding: reading reports, telling bugs apart, and confirming them.

mod diagnose;
mod examine;
mod report;
mod sequence;
mod sifter;

pub use diagnose::Diagnoser;
pub use examine::{Examiner, TWIN_SLOWDOWN};
pub use sifter::{Desk, News, Sifter};
