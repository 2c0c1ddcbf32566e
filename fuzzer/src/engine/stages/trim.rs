//! Cuts a new entry down to what keeps its features.
//!
//! The stage tries cutting each block alone, and then cuts together the blocks that could go. Any mutation of an entry
//! that is shorter and keeps its features becomes its shortest form, so the stage only has to make the candidates.

use super::Setup;
use crate::engine::corpus::{Form, Parent};
use crate::engine::origin::Origin;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Pipeline};
use crate::exec::{Batch, Capability, MAX_BATCH_BYTES};
use anyhow::Result;
use std::ops::Range;

/// The first round tries cutting each of this many blocks, and the next round four times as many.
const FIRST_BLOCKS: usize = 8;
const ROUNDS: usize = 2;
/// The most slices that a round may take.
const MAX_SLICES: u64 = 16;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    // A harness with a mutator of its own may rely on getting nothing else.
    if !setup.dispatcher.target.fast.has(Capability::CustomMutator) {
        pipeline.stage(Trim::default());
    }
}

#[derive(Default)]
struct Trim {
    batch: Batch,
}

impl Trim {
    /// Fills the batch with the parent, once without each set of cuts.
    fn cut<'a>(&mut self, parent: &Parent, sets: impl Iterator<Item = &'a [Range<usize>]>) -> &mut Batch {
        self.batch.clear();
        for cuts in sets {
            let mut bytes: Vec<_> = parent.input.iter().copied().map(Some).collect();
            cuts.iter().for_each(|cut| bytes[cut.clone()].fill(None));
            self.batch.push(&bytes.into_iter().flatten().collect::<Vec<_>>());
        }
        &mut self.batch
    }
}

impl BatchStage for Trim {
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        let (entry, turn) = (search.state.entry(), &search.state.turn);
        if entry.turns > 0 || !entry.has_new_edge() || turn.is_analysed_elsewhere {
            return Ok(());
        }
        let index = turn.parent.index;
        for round in 0..ROUNDS {
            let parent = search.state.parent(index, Form::Shortest);
            let len = parent.input.len();
            let size = len.div_ceil(FIRST_BLOCKS << (2 * round)).max(1);
            let blocks = (0..len).step_by(size).map(|start| start..len.min(start + size));
            // A parser that stops early never looks at the rest.
            let tails = blocks.clone().skip(1).map(|block| block.start..len).filter(|_| round == 0);
            let cuts: Vec<_> = blocks.chain(tails).collect();
            if len < 4 || len * cuts.len() > 4 * MAX_BATCH_BYTES || cuts.len() > search.runs_in(MAX_SLICES, index) {
                break;
            }
            let origin = Origin::Mutation(parent.clone());
            let alone = search.run(self.cut(&parent, cuts.chunks(1)), origin.clone())?;
            let spare = cuts.into_iter().zip(&alone.results.outcomes).filter(|(_, outcome)| outcome.kept_watched());
            let spare: Vec<_> = spare.map(|(cut, _)| cut).rev().collect();
            search.run(self.cut(&parent, (2..=spare.len()).map(|count| &spare[..count])), origin)?;
        }
        Ok(())
    }
}
