//! Fails each call context once in each way that it can fail.

use super::survey::{fault_at, push_with, survey};
use crate::abi::faults::{Effect, Fault, Reached, fault, trace};
use crate::abi::request;
use crate::engine::evaluate::Evaluated;
use crate::engine::origin::Origin;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Listener, Pipeline};
use crate::exec::{Batch, MAX_BATCH_BYTES};
use crate::model::Case;
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Mutex;
use std::time::Instant;

/// A case that is not in the corpus is dropped if this many wait, or if its input is this long.
const MAX_WAITING: usize = 4096;
const MAX_WAITING_LEN: usize = MAX_BATCH_BYTES / 64;
const MAX_RUNS: usize = 256;

/// The contexts that all of a target's workers have reached, each with a bit for every way in which it has been failed.
#[derive(Default)]
pub struct TriedFaults(Mutex<FxHashMap<u64, u64>>);

impl TriedFaults {
    /// How many contexts have been reached, and how many of them have been failed.
    pub fn counts(&self) -> (usize, usize) {
        let all = self.0.lock().unwrap();
        (all.len(), all.values().filter(|&&ways| ways != 0).count())
    }

    /// Notes that a context has been reached, and returns a fault for each way in which it has not been failed.
    fn untried(&self, reached: &Reached) -> impl Iterator<Item = Fault> {
        let ways = *self.0.lock().unwrap().entry(reached.context).or_default();
        let once = Effect::each(reached.allowed).map(|effect| (effect, false));
        let lasting = Effect::each(reached.allowed).filter(|effect| effect.may_last()).map(|effect| (effect, true));
        let all = once.chain(lasting).map(|(effect, lasts)| fault_at(reached, effect, reached.first_after, lasts));
        all.filter(move |fault| ways & way(fault) == 0)
    }

    fn note(&self, fault: &Fault) {
        *self.0.lock().unwrap().entry(fault.context).or_default() |= way(fault);
    }
}

fn way(fault: &Fault) -> u64 {
    1 << (fault.effect + if fault.flags & fault::LASTS != 0 { 32 } else { 0 })
}

/// Cases that may reach contexts which have not been tried.
type Waiting = Rc<RefCell<VecDeque<Case>>>;

pub fn register(pipeline: &mut Pipeline) {
    let waiting = Waiting::default();
    pipeline.listener(Collector { waiting: waiting.clone() });
    pipeline.stage(Sweep { waiting, batch: Batch::default() });
}

struct Collector {
    waiting: Waiting,
}

impl Listener for Collector {
    /// The runtime follows a run's calls only if the run has a plan, even an empty one. A mutation that has been given
    /// no plan gets its parent's.
    fn before_batch(&mut self, batch: &mut Batch, origin: &Origin) {
        batch.arm(if let Origin::Mutation(parent) = origin { &parent.faults } else { &[] }, request::BUDGET);
    }

    fn after_batch(&mut self, search: &mut Search, batch: &Batch, evaluated: &Evaluated) -> Result<()> {
        let (results, mut waiting) = (&evaluated.results, self.waiting.borrow_mut());
        let are_entries = evaluated.origin.is_other_worker() || evaluated.origin.is_seed();
        for (slot, is_find) in evaluated.slots().filter(|&(slot, _)| results.outcomes[slot].uneventful) {
            let has_room = waiting.len() < MAX_WAITING && batch.input(slot).len() < MAX_WAITING_LEN;
            if is_find || are_entries || has_room && results.trace(slot).flags & trace::NEW_SITE != 0 {
                waiting.push_back(search.dispatcher.case_in(batch, results, slot));
            }
        }
        search.state.has_untried_work = !waiting.is_empty();
        Ok(())
    }
}

struct Sweep {
    waiting: Waiting,
    batch: Batch,
}

impl Sweep {
    /// Returns whether every fault that was new for this case has now run.
    fn sweep(&mut self, search: &mut Search, case: &Case) -> Result<bool> {
        let (start, faults) = (Instant::now(), Vec::from_iter(case.faults.iter().map(crate::fault::encode)));
        let reached = survey(search.dispatcher, &case.input, &faults)?.reached;
        let (time, exchange) = (start.elapsed(), search.dispatcher.assignment.exchange.clone());
        let untried = Vec::from_iter(reached.iter().flat_map(|reached| exchange.tried_faults.untried(reached)));
        if untried.is_empty() {
            return Ok(true);
        }
        self.batch.clear();
        for fault in untried.iter().take(MAX_RUNS.min(MAX_BATCH_BYTES / (case.input.len() + 1) + 1)) {
            push_with(&mut self.batch, &case.input, &faults, *fault);
        }
        let ran = search.run(&mut self.batch, Origin::Variation(time))?.results.outcomes.len();
        untried[..ran].iter().for_each(|fault| exchange.tried_faults.note(fault));
        Ok(ran == untried.len())
    }
}

impl BatchStage for Sweep {
    /// Runs the cases with faults that earlier campaigns have saved.
    fn start(&mut self, search: &mut Search) -> Result<()> {
        let (assignment, max_len) = (search.dispatcher.assignment.clone(), search.dispatcher.limits().max_len);
        while let Some(stored) = assignment.exchange.next_fault_seed().filter(|_| !assignment.stop.is_requested()) {
            if let Ok(case) = stored.load() {
                self.batch.clear();
                self.batch.push_case(&case, max_len);
                search.run(&mut self.batch, Origin::Corpus)?;
            }
        }
        Ok(())
    }

    /// While cases are waiting, sweeping one of them takes the place of the entry's turn.
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        let Some(case) = self.waiting.borrow_mut().pop_front() else { return Ok(()) };
        if !self.sweep(search, &case)? {
            self.waiting.borrow_mut().push_back(case);
        }
        search.state.has_untried_work = !self.waiting.borrow().is_empty();
        search.state.turn.is_preempted = true;
        Ok(())
    }
}
