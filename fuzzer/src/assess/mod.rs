//! Says how good a campaign's testing was: what its corpus covers, and which mistakes it would notice.
//!
//! Both `coverage` and `mutants` build the target again from the commands that are recorded in it, and run the new build
//! like any other target.

mod assessment;
pub mod coverage;
pub mod mutants;
mod rebuilt;

pub use assessment::Assessment;
use assessment::read_input;
