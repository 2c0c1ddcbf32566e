//! Minimises the input of a disagreement between a target and its reference.

use super::shrink::{Predicate, shrink};
use crate::exec::{Pair, Response};
use crate::triage::oracles::mismatch::{Disagreement, compare};
use anyhow::Result;
use std::time::{Duration, Instant};

/// The `thorough_below` of [`shrink`]: first where each run needs a process, and then where it does not.
const THOROUGH_BELOW: [usize; 2] = [16, 96];

struct Search<'a> {
    pair: &'a mut Pair,
    wanted: Disagreement,
    /// The length of the smallest input so far.
    len: usize,
    deadline: Instant,
}

impl Predicate for Search<'_> {
    /// If the disagreement has no stated reason, a candidate of the same length must take no new edge. It could
    /// otherwise be any other disagreement.
    fn first_failing(&mut self, candidates: &[Vec<u8>]) -> Result<Option<usize>> {
        for (index, candidate) in candidates.iter().enumerate() {
            if self.is_out_of_time() {
                break;
            }
            let stays = |(now, before): (&Response, &Response)| {
                now.edges.iter().all(|edge| before.edges.binary_search(edge).is_ok())
            };
            let is_it = |found: Disagreement| {
                found.class == self.wanted.class
                    && (found.has_reason
                        || candidate.len() < self.len
                        || found.answers.iter().zip(&self.wanted.answers).all(stays))
            };
            if compare(self.pair, candidate, false)?.is_some_and(is_it) {
                self.len = candidate.len();
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn is_out_of_time(&self) -> bool {
        Instant::now() > self.deadline
    }
}

/// The smallest input on which the two programs disagree in the same way.
pub fn minimize(pair: &mut Pair, input: &[u8], time: Duration) -> Result<Vec<u8>> {
    let Some(wanted) = compare(pair, input, false)? else { return Ok(input.into()) };
    shrink(
        input.into(),
        THOROUGH_BELOW[usize::from(pair.is_quick())],
        &mut Search { pair, wanted, len: input.len(), deadline: Instant::now() + time },
    )
}
