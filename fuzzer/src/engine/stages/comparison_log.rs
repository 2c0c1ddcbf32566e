//! Runs an entry on the twin with its comparisons logged, for the stages that follow.

use super::Setup;
use crate::abi::Comparison;
use crate::engine::cost::SLICE;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Pipeline};
use crate::exec::{Batch, Capability};
use anyhow::Result;
use std::rc::Rc;

/// An entry's comparisons are logged in its first turn, again in this turn, and then whenever its turns have doubled.
const FIRST_REPEAT: u32 = 8;
/// A stage that works from the log gets this many slices.
const SLICES: u64 = 4;
/// It gets this many runs however slow the entry is, unless those runs would take more than this many slices.
const MIN_RUNS: usize = 64;
const MAX_SLICES: u64 = 200;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    let target = &setup.dispatcher.target;
    // The stages that use the log make inputs, and a harness with a mutator of its own may rely on getting only its own.
    if target.twin.has(Capability::ComparisonLog) && !target.fast.has(Capability::CustomMutator) {
        pipeline.stage(ComparisonLog);
    }
}

struct ComparisonLog;

impl BatchStage for ComparisonLog {
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        let turns = search.state.entry().turns;
        let is_due = turns == 0 || turns >= FIRST_REPEAT && turns.is_power_of_two();
        if is_due && !search.state.turn.is_analysed_elsewhere {
            search.state.turn.comparisons = Some(log_parent(search)?);
        }
        Ok(())
    }
}

/// Logs the comparisons of the turn's parent. Their number also shows what the entry really costs.
pub fn log_parent(search: &mut Search) -> Result<Rc<[Comparison]>> {
    let parent = search.state.turn.parent.clone();
    let log = search.log_comparisons(&mut Batch::from_iter([&parent.input[..]]), &[])?;
    search.state.entries[parent.index].reveal_cost(search.dispatcher.costs.of_comparisons(log.outcomes[0].cost));
    Ok(log.comparisons(0).into())
}

/// The most runs that a stage may spend on the log of the turn's parent.
pub fn most_runs(search: &Search) -> usize {
    let affordable = (MAX_SLICES * SLICE / search.state.entry().cost.max(1)) as usize;
    search.runs_in(SLICES, search.state.turn.parent.index).max(MIN_RUNS.min(affordable))
}
