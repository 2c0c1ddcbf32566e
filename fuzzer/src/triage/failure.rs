//! What a fuzzing worker hands to [`Triage`](super::Triage).

use crate::abi::faults::Fault;
use crate::exec::{Ending, Incident};
use crate::model::Variant;

/// A run that ended badly, or that a sanitizer reported on.
#[derive(Clone, Copy)]
pub struct FailedRun<'a> {
    pub variant: Variant,
    pub input: &'a [u8],
    /// The faults that fired, named by the fast variant's contexts.
    pub faults: &'a [Fault],
    pub ending: Ending,
    pub incident: &'a Incident,
    /// The run took an edge that no corpus entry and no earlier failure has taken.
    pub has_new_edge: bool,
}

/// A run with faults that did not crash, but may have leaked memory, lost data or stopped on purpose.
#[derive(Clone, Copy)]
pub struct SuspectRun<'a> {
    pub input: &'a [u8],
    /// The faults that fired, named by the fast variant's contexts.
    pub faults: &'a [Fault],
    /// The run brought new coverage.
    pub is_new: bool,
}
