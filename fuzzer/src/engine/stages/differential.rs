//! Chooses the inputs on which the target is compared with the reference that `--against` names: each seed, each new
//! corpus entry, and as many more as fit into half of the time.

use super::{Role, Setup};
use crate::engine::cost::{FORK, MILLISECOND};
use crate::engine::evaluate::Evaluated;
use crate::engine::random::Choices;
use crate::engine::search::Search;
use crate::engine::stage::{Listener, Pipeline};
use crate::exec::Batch;
use anyhow::Result;
use libafl::state::HasRand;
use rustc_hash::FxHashSet;
use std::time::Instant;

/// What it costs to wake two programs that need no new process for a run.
const WAKING: u64 = 30_000;
const MAX_CREDIT: i64 = 50 * MILLISECOND as i64;
const MAX_PATTERNS: usize = 1 << 22;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    if setup.dispatcher.target.launch.reference.is_some() {
        pipeline.listener(Differential {
            takes_samples: setup.role == Role::Inputs,
            credit: 0,
            patterns: FxHashSet::default(),
        });
    }
}

struct Differential {
    /// Whether inputs that bring no new coverage are compared too.
    takes_samples: bool,
    /// What may still be spent on those samples, in cost.
    credit: i64,
    /// A hash of each set of edges that has been sampled.
    patterns: FxHashSet<u32>,
}

impl Listener for Differential {
    fn after_batch(&mut self, search: &mut Search, batch: &Batch, evaluated: &Evaluated) -> Result<()> {
        let dispatcher = &mut *search.dispatcher;
        for input in evaluated.notable_inputs(batch).take_while(|_| !dispatcher.assignment.stop.is_requested()) {
            dispatcher.triage.compare_with_reference(&mut dispatcher.target, input)?;
        }
        if self.takes_samples && !evaluated.origin.is_other_worker() {
            self.sample(search, batch, evaluated)?;
        }
        Ok(())
    }
}

impl Differential {
    fn sample(&mut self, search: &mut Search, batch: &Batch, evaluated: &Evaluated) -> Result<()> {
        let (dispatcher, outcomes) = (&mut *search.dispatcher, &evaluated.results.outcomes);
        // A campaign that has to be repeatable counts the cost, and any other times it.
        let is_repeatable = dispatcher.assignment.budget.is_limited;
        let counted = if dispatcher.target.pair()?.is_some_and(|pair| pair.is_quick()) { WAKING } else { FORK };
        let earned = if is_repeatable { evaluated.cost } else { evaluated.time.as_nanos() as u64 } as i64;
        self.credit = (self.credit + earned).min(MAX_CREDIT.max(earned));
        if self.patterns.len() > MAX_PATTERNS {
            self.patterns.clear();
        }
        // Inputs with a new set of edges alternate with random ones, since a wrong value needs no edge of its own.
        let mut slots = (0..outcomes.len()).filter(|&slot| outcomes[slot].uneventful);
        for choice in 0..outcomes.len() {
            if self.credit <= 0 || dispatcher.assignment.stop.is_requested() {
                break;
            }
            let is_new = |&slot: &usize| self.patterns.insert(outcomes[slot].pattern);
            let slot = (choice % 2 == 0).then(|| slots.find(is_new)).flatten();
            let (slot, start) = (slot.unwrap_or_else(|| search.state.rand_mut().under(outcomes.len())), Instant::now());
            if outcomes[slot].uneventful {
                dispatcher.triage.compare_with_reference(&mut dispatcher.target, batch.input(slot))?;
                self.credit -= if is_repeatable { counted as i64 } else { start.elapsed().as_nanos() as i64 };
            }
        }
        Ok(())
    }
}
