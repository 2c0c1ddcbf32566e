//! A signature is a cheap substitute for a diagnosis. It needs no symbols, and failures that share one are nearly
//! always the same bug.

use super::report::{Report, Source};
use crate::exec::Ending;
use crate::model::Variant;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

/// How many frames of a report's first stack and of its second go into a signature. They include the sanitizer's own
/// frames and libc's.
const FRAMES: usize = 8;
const OTHER_FRAMES: usize = 3;

pub fn is_fatal(ending: Ending, reports: &[Report]) -> bool {
    matches!(ending, Ending::Crashed(_))
        || reports.iter().any(|report| matches!(report.source, Source::Memory | Source::Thread))
}

/// Undefined behaviour is left out of a crash's signature, because each process reports it only once.
pub fn signature(variant: Variant, ending: Ending, reports: &[Report]) -> u64 {
    let is_fatal = is_fatal(ending, reports);
    let relevant =
        reports.iter().filter(|report| !is_fatal || !matches!(report.source, Source::Undefined | Source::Sample));
    let tops = relevant.map(|report| {
        // The stack runs out at a different frame each time.
        let depths = match () {
            _ if report.is_stack_overflow() => [0, 0],
            _ if is_fatal => [FRAMES, OTHER_FRAMES],
            _ => [1, 0],
        };
        let stacks = report.stacks.iter().zip(depths).map(|((_, stack), depth)| &stack[..stack.len().min(depth)]);
        (&report.class, stacks.collect::<Vec<_>>())
    });
    let ending =
        Some(ending).filter(|ending| !matches!(ending, Ending::Returned | Ending::Rejected | Ending::Exited(_)));
    FxBuildHasher.hash_one((variant, ending, tops.collect::<Vec<_>>()))
}
