//! Spends one slice of each turn on stacks of random mutations. Most runs come from here.

use super::Setup;
use crate::engine::cost::{Costs, MIN_RUNS};
use crate::engine::mutators::havoc::{Havoc, Recipe, Source};
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Mutation, Pipeline};
use crate::engine::state::State;
use crate::exec::{Batch, Capability, MAX_BATCH_BYTES};
use anyhow::Result;

/// What a mutation earns when it only takes a known edge more often. A new edge earns 1.
const COUNT_REWARD: f32 = 0.1;
/// The odds of the mutations are worked out again after this many batches.
const LEARNING_INTERVAL: u64 = 32;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    let target = &setup.dispatcher.target;
    // A harness with a mutator of its own may rely on getting nothing else.
    if !target.fast.has(Capability::CustomMutator) {
        let (batch, recipes, lessons) = Default::default();
        pipeline.stage(HavocStage { havoc: Havoc::for_target(&target.launch), batch, recipes, lessons });
    }
}

struct HavocStage {
    havoc: Havoc,
    batch: Batch,
    /// How each input of the batch was made.
    recipes: Vec<Recipe>,
    /// How many learning intervals have been taken in.
    lessons: u64,
}

impl BatchStage for HavocStage {
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        while self.lessons < search.state.effort.batches / LEARNING_INTERVAL {
            self.lessons += 1;
            self.havoc.learn();
        }
        let fill = |search: &mut Search, batch: &mut Batch, cost: usize| {
            let (parent, max_len) = (search.state.turn.parent.clone(), search.dispatcher.limits().max_len);
            let runs = (search.runs_in(1, parent.index) / cost).max(MIN_RUNS);
            let is_cheap = search.state.entry().cost < Costs::of_mutating(parent.input.len());
            let source = Source { input: &parent.input, focus: &parent.focus, max_len, is_cheap };
            let State { libafl, vocabulary, .. } = &mut *search.state;
            self.recipes.clear();
            while batch.len() < runs && batch.byte_len() < MAX_BATCH_BYTES {
                self.havoc.mutate(libafl, vocabulary, &source, |mutated, recipe| {
                    if batch.byte_len() < MAX_BATCH_BYTES {
                        batch.push(mutated);
                        self.recipes.push(recipe);
                    }
                });
            }
        };
        let finds = search.run_mutations(&mut self.batch, Mutation::Random, fill)?.finds.clone();
        // A post-processor may have added slots, which have no recipe.
        for (recipe, entry) in finds.iter().filter_map(|find| self.recipes.get(find.slot).zip(find.entry)) {
            self.havoc.reward(*recipe, if search.state.entries[entry].has_new_edge() { 1.0 } else { COUNT_REWARD });
        }
        Ok(())
    }
}
