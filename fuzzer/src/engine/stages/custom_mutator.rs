//! Has the target's own `LLVMFuzzerCustomMutator` and `LLVMFuzzerCustomCrossOver` make inputs. They run inside the target.

use super::{Setup, comparison_log};

use crate::engine::mutators::input_to_state;
use crate::engine::random::Choices;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Mutation, Pipeline};
use crate::exec::{Batch, Capability, MAX_BATCH_BYTES};
use anyhow::Result;
use libafl::state::HasRand;
use libafl_bolts::rands::Rand;

/// One input in this many is a crossover, if the target has that function.
const CROSSOVER_ODDS: usize = 8;
/// `LLVMFuzzerMutate` gets this many of the dictionary's tokens in each turn.
const TOKENS: usize = 8;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    let fast = &setup.dispatcher.target.fast;
    let (has_mutator, has_crossover) = (fast.has(Capability::CustomMutator), fast.has(Capability::CustomCrossover));
    if has_mutator || has_crossover {
        pipeline.stage(CustomMutator { has_mutator, has_crossover, batch: Batch::default() });
    }
}

struct CustomMutator {
    has_mutator: bool,
    has_crossover: bool,
    batch: Batch,
}

impl BatchStage for CustomMutator {
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        if self.has_mutator {
            send_hints(search)?;
        }
        let parent = search.state.turn.parent.clone();
        let fill = |search: &mut Search, batch: &mut Batch, cost: usize| {
            for _ in 0..search.runs_in(1, parent.index) / cost {
                let (count, random) = (search.state.entries.len(), search.state.libafl.rand_mut());
                if batch.byte_len() >= MAX_BATCH_BYTES {
                    break;
                } else if self.has_crossover && random.one_in(CROSSOVER_ODDS) {
                    let (other, seed) = (random.under(count), random.next() as u32);
                    batch.push_mutation(&parent.input, Some(&search.state.vocabulary.inputs[other]), seed);
                } else if self.has_mutator {
                    batch.push_mutation(&parent.input, None, random.next() as u32);
                }
            }
        };
        search.run_mutations(&mut self.batch, Mutation::ByTarget, fill).map(drop)
    }
}

/// Gives `LLVMFuzzerMutate` the parent's comparisons, and a few of the dictionary's tokens.
fn send_hints(search: &mut Search) -> Result<()> {
    let (comparisons, dispatcher) = (comparison_log::log_parent(search)?, &mut *search.dispatcher);
    let tokens = (0..TOKENS).filter_map(|_| search.state.rand_mut().pick(&dispatcher.assignment.dictionary));
    dispatcher.target.fast.set_hints(&input_to_state::for_custom_mutator(&comparisons, tokens));
    Ok(())
}
