//! Mutates fault plans, together with the inputs that other stages mutate.

use super::survey::{CallSurvey, fault_at, push_with, survey};
use crate::abi::faults::{Effect, Fault, Reached};
use crate::abi::request;
use crate::engine::cost::FORK;
use crate::engine::evaluate::Evaluated;
use crate::engine::origin::Origin;
use crate::engine::random::Choices;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Listener, Mutation, Pipeline, PostProcessor};
use crate::exec::{Batch, MAX_BATCH_BYTES};
use anyhow::Result;
use libafl::state::HasRand;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;

/// In its first turn, an entry gets this many slices for failing each of its contexts.
const COVERING_SLICES: u64 = 8;
/// Of this many random contexts, the one that has been failed least is chosen.
const CONTESTANTS: usize = 3;
/// Runs that end their process get one part in this many of the cost. Past that, contexts that mostly do so are spared.
const FATAL_SHARE: u64 = 5;
const MAX_FATAL_PER_BATCH: u64 = 16;

pub fn register(pipeline: &mut Pipeline) {
    let planner = Planner::default();
    pipeline.stage(planner.clone());
    pipeline.post_processor(planner.clone());
    pipeline.listener(planner);
}

/// As a stage it surveys the turn's parent, as a post-processor it gives the parent's mutations their plans, and as a
/// listener it learns what each fault costs.
#[derive(Default, Clone)]
struct Planner(Rc<RefCell<Knowledge>>);

#[derive(Default)]
struct Knowledge {
    /// The contexts that the turn's parent reaches after its own faults.
    reached: Vec<Reached>,
    records: FxHashMap<u64, Record>,
    /// What all runs have cost, and what those that ended their process have.
    cost: u64,
    fatal_cost: u64,
}

/// How often a context has been failed, and how often that ended the process.
#[derive(Default, Clone, Copy)]
struct Record {
    times: u64,
    fatal: u64,
}

impl Record {
    fn is_mostly_fatal(self) -> bool {
        self.fatal * FATAL_SHARE > self.times
    }
}

impl Knowledge {
    /// `allowance` is how many more of the batch's runs may be likely to end their process.
    fn draw(&self, random: &mut impl Choices, allowance: &mut u64) -> Option<Fault> {
        let contestants = (0..CONTESTANTS).filter_map(|_| random.pick(&self.reached));
        let with_record =
            contestants.map(|reached| (reached, self.records.get(&reached.context).copied().unwrap_or_default()));
        let affordable = with_record.filter(|(_, record)| *allowance > 0 || !record.is_mostly_fatal());
        let (&chosen, record) = affordable.min_by_key(|(_, record)| record.times)?;
        *allowance -= u64::from(record.is_mostly_fatal());
        Some(any_fault_at(&chosen, random))
    }
}

fn any_fault_at(reached: &Reached, random: &mut impl Choices) -> Fault {
    let mut effects = Effect::each(reached.allowed);
    let effect = effects.nth(random.under(effects.clone().count())).unwrap_or(Effect::NoMemory);
    let later = if random.one_in(4) { 0 } else { random.under((reached.count - reached.first_after) as usize + 1) };
    let longest = if random.one_in(2) { 8 } else { reached.len.max(1) };
    let fault = fault_at(reached, effect, reached.first_after + later as u32, effect.may_last() && random.one_in(4));
    Fault { amount: 1 + random.under(longest as usize) as u32, ..fault }
}

impl BatchStage for Planner {
    /// Learns where the parent can be failed. In its first turn, it is failed at each of those places.
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        let parent = search.state.turn.parent.clone();
        let CallSurvey { reached, fired } = survey(search.dispatcher, &parent.input, &parent.faults)?;
        // An entry without faults is in the corpus of the worker for inputs too.
        (search.state.turn.fired, search.state.turn.is_analysed_elsewhere) = (fired, parent.faults.is_empty());
        if search.state.entry().turns == 0 {
            let room = search.runs_in(COVERING_SLICES, parent.index).min(MAX_BATCH_BYTES / (parent.input.len() + 1));
            let (random, mut batch) = (search.state.rand_mut(), Batch::default());
            for place in reached.iter().cycle().skip(random.under(reached.len().max(1))).take(room.min(reached.len())) {
                push_with(&mut batch, &parent.input, &parent.faults, any_fault_at(place, random));
            }
            search.run(&mut batch, Origin::Mutation(parent))?;
        }
        self.0.borrow_mut().reached = reached;
        Ok(())
    }
}

impl PostProcessor for Planner {
    /// Gives most random mutations another plan than their parent's, and adds the parent's own input under a few plans.
    fn process(&mut self, search: &mut Search, mutation: Mutation, batch: &mut Batch) -> Result<()> {
        if mutation == Mutation::Directed {
            return Ok(());
        }
        let (known, parent, mutated) = (self.0.borrow(), search.state.turn.parent.clone(), batch.len());
        if !known.reached.is_empty() && parent.input.len() * mutated < MAX_BATCH_BYTES {
            (0..mutated / 8).for_each(|_| batch.push(&parent.input));
        }
        let affordable = (known.cost / FATAL_SHARE).saturating_sub(known.fatal_cost).div_ceil(FORK);
        let (allowance, random, mut plan) =
            (&mut affordable.min(MAX_FATAL_PER_BATCH), search.state.rand_mut(), Vec::new());
        for slot in 0..batch.len() {
            plan.clone_from(&parent.faults);
            // The parent's own input always gets a further fault.
            let choice = if slot < mutated { random.under(8) } else { 5 + random.under(3) };
            match (choice, plan.last_mut()) {
                (0..4, Some(_)) | (0, None) => {}
                (4, Some(last)) => {
                    last.occurrence = (last.occurrence + random.under(5) as u32).saturating_sub(2).max(1)
                }
                (7, None) => {
                    plan.extend([known.draw(random, allowance), known.draw(random, allowance)].into_iter().flatten())
                }
                _ => plan.extend(known.draw(random, allowance)),
            }
            batch.set_faults(slot, &plan, request::BUDGET);
        }
        Ok(())
    }
}

impl Listener for Planner {
    fn after_batch(&mut self, _: &mut Search, batch: &Batch, evaluated: &Evaluated) -> Result<()> {
        let known = &mut *self.0.borrow_mut();
        known.cost += evaluated.cost;
        for (slot, outcome) in evaluated.results.outcomes.iter().enumerate() {
            if !outcome.uneventful {
                known.fatal_cost += evaluated.cost_of(batch, slot);
            }
            for fault in evaluated.results.fired(slot) {
                let record = known.records.entry(fault.context).or_default();
                (record.times, record.fatal) = (record.times + 1, record.fatal + u64::from(!outcome.uneventful));
            }
        }
        Ok(())
    }
}
