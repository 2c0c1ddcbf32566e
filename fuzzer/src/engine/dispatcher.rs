//! A worker's way to its target: it runs batches on either variant, and hands every failure to triage.

use super::adaptive_timeout::AdaptiveTimeout;
use super::cost::Costs;
use super::coverage::Coverage;
use super::exchange::Tally;
use super::worker::Assignment;
use crate::exec::{Batch, Options, Results, Target};
use crate::model::{Case, Limits, Variant};
use crate::triage::{FailedRun, TWIN_SLOWDOWN, Triage};
use anyhow::Result;
use std::time::Instant;

pub struct Dispatcher {
    pub assignment: Assignment,
    pub target: Target,
    pub triage: Triage,
    pub timeout: AdaptiveTimeout,
    pub costs: Costs,
    pub tally: Tally,
    /// How many of the target's counters belong to no edge.
    spare_counters: usize,
}

impl Dispatcher {
    pub fn new(assignment: Assignment, target: Target) -> Self {
        Self {
            triage: Triage::new(assignment.recorder.clone(), &target),
            timeout: AdaptiveTimeout::new(assignment.budget.is_limited, target.launch.spec.limits.timeout()),
            costs: Costs::new(&*target.fast),
            // A worker that takes the place of an earlier one carries on from its figures.
            tally: assignment.exchange.tally(assignment.index),
            spare_counters: target.launch.build.spare_counters(),
            target,
            assignment,
        }
    }

    pub fn limits(&self) -> Limits {
        self.target.launch.spec.limits
    }

    pub fn full_timeout(&self) -> Options<'static> {
        Options::within(self.timeout.full)
    }

    /// Runs a batch on the fast variant for the sake of its results alone. The feedback does not see it, and the runs
    /// are not counted.
    pub fn run_aside(&mut self, batch: &mut Batch, options: &Options, coverage: &mut Coverage) -> Result<Results> {
        let mut results = Results::default();
        self.target.fast.run(batch, options, &mut results)?;
        self.check_failures(Variant::Fast, batch, &results, coverage)?;
        Ok(results)
    }

    /// Runs a batch on the twin, with the twin's longer timeout in place of the one in `options`.
    pub fn run_on_twin(&mut self, batch: &mut Batch, options: Options, coverage: &mut Coverage) -> Result<Results> {
        let (start, mut results) = (Instant::now(), Results::default());
        let options = Options { timeout: self.timeout.full * TWIN_SLOWDOWN, ..options };
        self.target.twin.run(batch, &options, &mut results)?;
        self.check_failures(Variant::Twin, batch, &results, coverage)?;
        self.tally.twin_runs += results.outcomes.len() as u64;
        self.tally.twin_seconds += start.elapsed().as_secs_f64();
        Ok(results)
    }

    /// Hands each of a batch's incidents to triage.
    pub fn check_failures(
        &mut self,
        variant: Variant,
        batch: &Batch,
        results: &Results,
        coverage: &mut Coverage,
    ) -> Result<()> {
        for incident in &results.incidents {
            let slot = incident.slot;
            let run = FailedRun {
                variant,
                input: batch.input(slot),
                // The twin was given the faults as they had fired on the fast variant.
                faults: if variant == Variant::Fast { results.fired(slot) } else { batch.faults(slot) },
                ending: results.outcomes[slot].ending,
                incident,
                has_new_edge: coverage.note_failure(results.hits(slot)),
            };
            self.triage.check_failure(&mut self.target, run)?;
        }
        Ok(())
    }

    /// Unpacks a slot that has run on the fast variant. A plan of which no fault fired made no difference, and is left out.
    pub fn case_in(&self, batch: &Batch, results: &Results, slot: usize) -> Case {
        match results.fired(slot) {
            [] => Case::of(batch.input(slot)),
            _ => batch.case(slot, &*self.target.fast),
        }
    }

    /// Shows the campaign this worker's figures.
    pub fn report(&mut self, coverage: &Coverage) {
        let (tally, fast) = (&mut self.tally, &self.target.fast);
        (tally.mode, tally.mode_reason) = (Some(fast.mode()), fast.mode_reason().map(String::from));
        (tally.edges, tally.unstable_edges, tally.replies) =
            (coverage.covered(), coverage.unstable(), coverage.replies());
        tally.total_edges = fast.edge_map().total.saturating_sub(self.spare_counters);
        self.assignment.exchange.report(self.assignment.index, tally);
    }
}
