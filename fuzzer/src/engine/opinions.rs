//! Asks other programs about inputs: the further builds about each new entry, and the reference about those and as many
//! more as fit into half of the time.

use super::cost::{FORK, MILLISECOND};
use super::random::Choices;
use super::worker::Worker;
use crate::exec::{Batch, Options, Results, Until};
use crate::model::Variant;
use crate::triage::FailedRun;
use anyhow::Result;
use libafl::state::HasRand;
use rustc_hash::FxHashSet;
use std::time::{Duration, Instant};

/// What it costs to wake two programs that Squall has built.
const WAKING: u64 = 30_000;
const MAX_CREDIT: i64 = 50 * MILLISECOND as i64;
const MAX_PATTERNS: usize = 1 << 22;

#[derive(Default)]
pub(super) struct Opinions {
    /// New entries and seeds.
    pub required: Batch,
    credit: i64,
    patterns: FxHashSet<u32>,
}

impl Worker<'_> {
    pub fn has_other_programs(&self) -> bool {
        self.target.launch.reference.is_some() || !self.target.launch.also.is_empty()
    }

    /// For a batch that has just run, at this cost and in this time.
    pub fn ask_others(&mut self, batch: &Batch, results: &Results, cost: u64, time: Duration) -> Result<()> {
        let mut required = std::mem::take(&mut self.opinions.required);
        for build in if required.is_empty() { &mut [] } else { self.target.also()? } {
            let (options, mut results) =
                (Options::within(build.launch.spec.limits.timeout()).until(Until::Interrupted), Results::default());
            build.twin.run(&mut required, &options, &mut results)?;
            for incident in &results.incidents {
                let (input, ending) = (required.input(incident.slot), results.outcomes[incident.slot].ending);
                let run =
                    FailedRun { variant: Variant::Twin, input, faults: &[], ending, incident, has_new_edge: false };
                self.triage.check_failure(build, run)?;
            }
        }
        let Some(reference) = &self.target.launch.reference else { return Ok(()) };
        let are_direct = [reference, &self.target.launch].iter().all(|launch| launch.properties().is_called_directly);
        let counted = if are_direct { WAKING } else { FORK };
        for input in required.inputs().take_while(|_| !self.assignment.stop.is_requested()) {
            self.triage.compare_with_reference(&mut self.target, input)?;
        }
        if self.faults.is_some() {
            return Ok(());
        }
        let is_repeatable = self.assignment.budget.is_limited;
        let earned = if is_repeatable { cost } else { time.as_nanos() as u64 };
        self.opinions.credit = (self.opinions.credit + earned as i64).min(MAX_CREDIT.max(earned as i64));
        if self.opinions.patterns.len() > MAX_PATTERNS {
            self.opinions.patterns.clear();
        }
        // Those with a new set of edges take turns with any other, since a wrong value needs no edge of its own.
        let mut slots = (0..results.outcomes.len()).filter(|&slot| results.outcomes[slot].uneventful);
        for turn in 0..results.outcomes.len() {
            if self.opinions.credit <= 0 || self.assignment.stop.is_requested() {
                break;
            }
            let is_new = |&slot: &usize| self.opinions.patterns.insert(results.outcomes[slot].pattern);
            let slot = (turn % 2 == 0).then(|| slots.find(is_new)).flatten();
            let (slot, start) =
                (slot.unwrap_or_else(|| self.pool.state.rand_mut().under(results.outcomes.len())), Instant::now());
            if results.outcomes[slot].uneventful {
                self.triage.compare_with_reference(&mut self.target, batch.input(slot))?;
                self.opinions.credit -= if is_repeatable { counted as i64 } else { start.elapsed().as_nanos() as i64 };
            }
        }
        Ok(())
    }
}
