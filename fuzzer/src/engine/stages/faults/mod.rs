//! The search over faults.
//!
//! A second worker on each thread does this, with a target and a corpus of its own. It takes in every corpus entry of
//! the other workers, fails each new call context once in each way, keeps the cases that reach new edges, and then
//! mutates inputs and fault plans together.

mod plans;
mod quiet_runs;
mod survey;
mod sweep;

pub use sweep::TriedFaults;

use super::{Role, Setup};
use crate::engine::stage::Pipeline;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    if setup.role == Role::Faults {
        sweep::register(pipeline);
        plans::register(pipeline);
        pipeline.listener(quiet_runs::QuietRuns);
    }
}
