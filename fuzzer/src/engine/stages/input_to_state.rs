//! Where one operand of a logged comparison is in the input, tries the other operand in its place.

use super::{Setup, comparison_log};
use crate::engine::mutators::input_to_state::{self, Goals};
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Mutation, Pipeline};
use crate::engine::state::State;
use crate::exec::{Batch, MAX_BATCH_BYTES};
use anyhow::Result;
use libafl::HasMetadata;
use libafl::observers::CmpValuesMetadata;
use libafl::state::HasRand;

pub fn register(_: &Setup, pipeline: &mut Pipeline) {
    pipeline.stage(InputToState::default());
}

#[derive(Default)]
struct InputToState {
    goals: Goals,
    batch: Batch,
}

impl BatchStage for InputToState {
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        let Some(comparisons) = search.state.turn.comparisons.clone() else { return Ok(()) };
        let (limit, max_len) = (comparison_log::most_runs(search), search.dispatcher.limits().max_len);
        let fill = |search: &mut Search, batch: &mut Batch, _| {
            let State { libafl, vocabulary, turn, .. } = &mut *search.state;
            let (parent, random) = (&turn.parent, libafl.rand_mut());
            let mut hints = self.goals.hints(&comparisons, &parent.input, random, vocabulary);

            input_to_state::apply(&mut hints, &parent.input, parent.focus.end, random, |mutated| {
                if let Some(framing) = vocabulary.records.framing {
                    framing.repair_length(&parent.input, mutated);
                    framing.repair_checksums(mutated);
                }
                if mutated.len() <= max_len {
                    batch.push(mutated);
                }
                batch.len() < limit && batch.byte_len() < MAX_BATCH_BYTES
            });
            libafl.add_metadata(CmpValuesMetadata { list: input_to_state::for_libafl(&hints) });
        };
        search.run_mutations(&mut self.batch, Mutation::Directed, fill).map(drop)
    }
}
