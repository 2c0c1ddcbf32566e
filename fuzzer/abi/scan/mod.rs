//! The one pass over the edge counters that follows each run.
//!
//! Counters are read in lines of 64. Most lines are zero, so a first loop lists the others without a branch, and
//! everything else looks only at that list.

mod lines;
mod x86_64;

pub use lines::{LINE, Line, Map, Scan, Summary};
pub use x86_64::best;
