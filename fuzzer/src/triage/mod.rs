//! The one path from a failure to a finding, for `run`, `stress` and `triage` alike.
//!
//! 1. [`dedup`] decides whether a failure is worth a closer look, or only has to be counted.
//! 2. [`confirm`] runs its case again in new processes. [`observe`] collects what those runs did, the [`oracles`] turn
//!    that into failures, and [`diagnosis`] names each failure and gives it the key that identifies its bug.
//! 3. The [`Recorder`] stores it as a finding.
//! 4. [`minimize`](mod@minimize) makes the finding's case smaller, and measures how often it fails.
//! 5. On a new build, the case is replayed, and [`Recorder::recheck`] marks the finding as fixed if it has gone.
//!
//! [`rules`] holds the decisions that these steps share. [`Triage`] takes one worker's failures through the steps.

mod confirm;
mod dedup;
mod diagnosis;
mod failure;
mod minimize;
mod observe;
mod oracles;
mod pipeline;
mod recorder;
mod rules;
#[cfg(test)]
mod tests;

pub use confirm::{Confirmer, replay};
pub use dedup::KeyIndex;
#[cfg(any(test, fuzzing))]
pub use diagnosis::Diagnoser;
pub use diagnosis::grouping::asker;
pub use failure::{FailedRun, SuspectRun};
pub use minimize::{MINIMIZING_TIME, Minimized, minimize};
pub use observe::command::survey;
pub use observe::input::can_leak;
pub use oracles::Goal;
pub use pipeline::Triage;
pub use recorder::{News, Recorder};
pub use rules::{HANG_MARGIN, Recheck, Replayed, TRIES, TWIN_SLOWDOWN};
