//! What an entry goes through when it is chosen. The first time it is shortened, and has the operands of its
//! comparisons tried in it. Every time it gets a slice of havoc.

use super::checksums::MENDING_COST;
use super::cost::Costs;
use super::havoc::{Parent, Recipe};
use super::intake::Origin;
use super::operands;
use super::random::Choices;
use super::schedule::{MIN_RUNS, SLICE};
use super::worker::Worker;
use crate::abi::MAX_SLOTS;
use crate::exec::{Batch, Capability, MAX_BATCH_BYTES};
use anyhow::Result;
use libafl::HasMetadata;
use libafl::observers::CmpValuesMetadata;
use libafl::state::HasRand;
use libafl_bolts::rands::Rand;
use std::ops::Range;

/// A round of shortening tries cutting each of this many blocks, and the next round four times as many.
const FIRST_BLOCKS: usize = 8;
const SHORTENING_ROUNDS: usize = 2;
/// The most slices that shortening and operands may each take.
const SHORTENING_SLICES: u64 = 16;
const OPERAND_SLICES: u64 = 4;
/// Operands get this many runs however slow the entry is, unless those would take more slices than this.
const MIN_OPERAND_RUNS: usize = 64;
const MAX_OPERAND_SLICES: u64 = 200;
/// An entry's comparisons are logged again at this turn, and at each doubling.
const FIRST_RETRACE: u32 = 8;

impl Worker<'_> {
    pub fn fuzz_one_entry(&mut self) -> Result<()> {
        let index = self.schedule.choose(self.pool.state.rand_mut(), &self.pool.entries, &self.coverage);
        let entry = &self.pool.entries[index];
        let turns = entry.turns;
        // A harness with a mutator of its own may rely on getting nothing else.
        let has_own_mutator = self.target.fast.has(Capability::CustomMutator);
        // The ordinary worker does the rest for an entry without faults.
        let is_own = self.faults.is_none() || !entry.faults.is_empty();
        if turns == 0 && is_own && !has_own_mutator && entry.features.iter().any(|feature| feature.is_new_edge) {
            self.shorten(index)?;
        }
        let is_short = turns > 0 && self.pool.state.rand_mut().one_in(3);
        self.parent = self.pool.form(index, is_short);
        if self.faults.is_some() {
            self.survey_parent(index)?;
        }
        if has_own_mutator {
            self.hint_own_mutator(index)?;
        } else if is_own
            && self.target.twin.has(Capability::ComparisonLog)
            && (turns == 0 || turns >= FIRST_RETRACE && turns.is_power_of_two())
        {
            self.try_operands(index)?;
        }
        self.mutate(index, has_own_mutator)?;
        self.pool.entries[index].turns += 1;
        self.schedule.weigh(index, &self.pool.entries, &self.coverage);
        Ok(())
    }

    /// How many mutants of an entry fit into so many slices.
    pub fn runs_in(&self, slices: u64, index: usize) -> usize {
        // A target that sleeps, or works in code without counters, looks cheap. So batches start small.
        let limit = (self.tally.executions as usize / 8).clamp(MIN_RUNS, MAX_SLOTS);
        ((slices * SLICE / self.pool.entries[index].cost.max(1)) as usize).clamp(MIN_RUNS, limit)
    }

    fn mutate(&mut self, index: usize, has_own_mutator: bool) -> Result<()> {
        let has_checksum = self.pool.entries[index].has_checksum;
        let mends = has_checksum && self.checksums.choose_to_mend(self.pool.state.rand_mut());
        let runs = (self.runs_in(1, index) / if mends { MENDING_COST } else { 1 }).max(MIN_RUNS);
        let max_len = self.limits().max_len;
        let (parent, focus) = &self.parent;
        let is_cheap = self.pool.entries[index].cost < Costs::of_mutating(parent.len());
        let has_own_crossover = self.target.fast.has(Capability::CustomCrossover);
        self.batch.clear();
        while self.batch.len() < runs && self.batch.byte_len() < MAX_BATCH_BYTES {
            let random = self.pool.state.rand_mut();
            if has_own_crossover && random.one_in(8) {
                let (other, seed) = (random.under(self.pool.entries.len()), random.next() as u32);
                self.batch.push_mutation(parent, Some(&self.pool.input(other)), seed);
                self.recipes.push(Recipe::default());
            } else if has_own_mutator {
                self.batch.push_mutation(parent, None, random.next() as u32);
            } else {
                let parent = Parent { input: parent, focus, max_len, is_cheap };
                let emit = |mutant: &[u8], recipe| {
                    if self.batch.byte_len() < MAX_BATCH_BYTES {
                        self.batch.push(mutant);
                        self.recipes.push(recipe);
                    }
                };
                match self.target.launch.spec.feed.endpoint {
                    None => self.havoc.mutate(&mut self.pool.state, &self.vocabulary, &parent, emit),
                    Some(_) => {
                        super::messages::mutate(&mut self.havoc, &mut self.pool.state, &self.vocabulary, &parent, emit)
                    }
                }
            }
        }
        if mends {
            self.mend_batch()?;
        }
        self.mutate_plans(index);
        let known = self.pool.entries.len();
        self.run_batch(Origin::Entry(index))?;
        if has_checksum {
            self.checksums.note_turn(mends, self.pool.entries.len() - known);
        }
        Ok(())
    }

    /// Tries cutting each block alone, and then together those that could go. Any run of an entry's mutants can
    /// shorten it, so these only have to be made.
    fn shorten(&mut self, index: usize) -> Result<()> {
        for round in 0..SHORTENING_ROUNDS {
            self.parent = self.pool.form(index, true);
            let len = self.parent.0.len();
            let size = len.div_ceil(FIRST_BLOCKS << (2 * round)).max(1);
            let blocks = (0..len).step_by(size).map(|start| start..len.min(start + size));
            // A parser that stops early never looks at the rest.
            let tails = blocks.clone().skip(1).map(|block| block.start..len).filter(|_| round == 0);
            let cuts: Vec<_> = blocks.chain(tails).collect();
            if len < 4 || len * cuts.len() > 4 * MAX_BATCH_BYTES || cuts.len() > self.runs_in(SHORTENING_SLICES, index)
            {
                break;
            }
            self.run_without(index, cuts.chunks(1))?;
            let spare = cuts.into_iter().zip(&self.results.outcomes).filter(|(_, outcome)| outcome.kept_watched());
            let spare: Vec<_> = spare.map(|(cut, _)| cut).rev().collect();
            self.run_without(index, (2..=spare.len()).map(|count| &spare[..count]))?;
        }
        Ok(())
    }

    /// Runs the parent once without each set of cuts.
    fn run_without<'a>(&mut self, index: usize, sets: impl Iterator<Item = &'a [Range<usize>]>) -> Result<()> {
        self.batch.clear();
        for cuts in sets {
            let mut bytes: Vec<_> = self.parent.0.iter().copied().map(Some).collect();
            cuts.iter().for_each(|cut| bytes[cut.clone()].fill(None));
            self.batch.push(&bytes.into_iter().flatten().collect::<Vec<_>>());
        }
        self.run_batch(Origin::Entry(index))
    }

    /// Runs the parent on the twin with its comparisons logged. That also shows what it really costs.
    fn log_comparisons(&mut self, index: usize) -> Result<Vec<crate::abi::Comparison>> {
        let log = self.trace(&mut Batch::from_iter([&self.parent.0[..]]), &[])?;
        self.pool.entries[index].reveal_cost(self.costs.of_comparisons(log.outcomes[0].cost));
        Ok(log.comparisons(0).into())
    }

    fn try_operands(&mut self, index: usize) -> Result<()> {
        let comparisons = self.log_comparisons(index)?;
        let affordable = (MAX_OPERAND_SLICES * SLICE / self.pool.entries[index].cost.max(1)) as usize;
        let limit = self.runs_in(OPERAND_SLICES, index).max(MIN_OPERAND_RUNS.min(affordable));
        let max_len = self.limits().max_len;
        let has_checksum = self.has_checksum(&comparisons, limit)?;
        self.pool.entries[index].has_checksum = has_checksum;
        if self.pool.entries[index].turns == 0 && self.faults.is_none() {
            self.climber.note(index, &self.parent.0, &comparisons);
        }
        let ((parent, focus), random) = (&self.parent, self.pool.state.rand_mut());
        let mut hints = self.operands.hints(&comparisons, parent, random, &mut self.vocabulary);
        self.batch.clear();
        operands::apply(&mut hints, parent, focus.end, random, |mutant| {
            if let Some(framing) = self.vocabulary.records.framing {
                framing.repair_length(parent, mutant);
                framing.repair_checksums(mutant);
            }
            if mutant.len() <= max_len {
                self.batch.push(mutant);
            }
            self.batch.len() < limit && self.batch.byte_len() < MAX_BATCH_BYTES
        });
        self.pool.state.add_metadata(CmpValuesMetadata { list: operands::for_libafl(&hints) });
        if has_checksum {
            self.mend_batch()?;
        }
        self.run_batch(Origin::Entry(index))
    }

    /// Gives `LLVMFuzzerMutate` the parent's comparisons, and a few of the dictionary's tokens.
    fn hint_own_mutator(&mut self, index: usize) -> Result<()> {
        let comparisons = self.log_comparisons(index)?;
        let tokens = (0..8).filter_map(|_| self.pool.state.rand_mut().pick(self.assignment.dictionary));
        self.target.fast.set_hints(&operands::for_own_mutator(&comparisons, tokens));
        Ok(())
    }
}
