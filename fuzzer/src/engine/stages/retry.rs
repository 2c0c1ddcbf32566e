//! Gives the full timeout to some of the runs that the adaptive timeout has cut short, first to those that were
//! somewhere new. That is how the search finds hangs, and slow inputs with new edges.

use super::Setup;
use crate::engine::dispatcher::Dispatcher;
use crate::engine::evaluate::Evaluated;
use crate::engine::origin::Origin;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Listener, Pipeline};
use crate::exec::{Batch, Ending, Incident, Options, Results};
use crate::model::Case;
use anyhow::Result;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::time::{Duration, Instant};

const MAX_WAITING: usize = 16;
const MAX_STACKS: usize = 1 << 16;

type Waiting = Rc<RefCell<VecDeque<Case>>>;

pub fn register(_: &Setup, pipeline: &mut Pipeline) {
    let waiting = Waiting::default();
    pipeline.listener(Collector { waiting: waiting.clone(), stacks: FxHashSet::default() });
    pipeline.stage(Retry { waiting });
}

struct Collector {
    waiting: Waiting,
    /// A hash of each stack at which a run has been cut short.
    stacks: FxHashSet<u64>,
}

impl Listener for Collector {
    fn after_batch(&mut self, search: &mut Search, batch: &Batch, evaluated: &Evaluated) -> Result<()> {
        let (results, mut waiting) = (&evaluated.results, self.waiting.borrow_mut());
        for Incident { slot, report, .. } in &evaluated.cut_short {
            if !results.fired(*slot).is_empty() && search.dispatcher.triage.is_known_hang(report) {
                continue;
            }
            let case = || batch.case(*slot, &*search.dispatcher.target.fast);
            // An endless loop may have no counter at all, so a new stack counts as somewhere new too.
            let is_new_stack = self.stacks.len() < MAX_STACKS && self.stacks.insert(FxBuildHasher.hash_one(report));
            if search.state.coverage.note_cut_short(results.hits(*slot)) {
                waiting.push_front(case());
            } else if is_new_stack || waiting.is_empty() && search.state.time_shares.may_retry_ordinary() {
                waiting.push_back(case());
            }
            waiting.truncate(MAX_WAITING);
        }
        Ok(())
    }
}

struct Retry {
    waiting: Waiting,
}

impl Retry {
    /// Returns whether a case was waiting, and there was time for it.
    fn retry_one(&mut self, search: &mut Search, is_last_chance: bool) -> Result<bool> {
        let case = self.waiting.borrow_mut().pop_front_if(|_| search.state.time_shares.may_retry(is_last_chance));
        let Some(case) = case else { return Ok(false) };
        let (start, mut batch) = (Instant::now(), Batch::default());
        batch.push_case(&case, search.dispatcher.limits().max_len);
        if !is_known_hang(search.dispatcher, &mut batch)? {
            search.run(&mut batch, Origin::Rerun(None))?;
            search.flush()?;
            search.state.time_shares.note_retry(start.elapsed());
        }
        Ok(true)
    }
}

/// A case with faults may have been waiting since before its hang was found. A short run tells.
fn is_known_hang(dispatcher: &mut Dispatcher, batch: &mut Batch) -> Result<bool> {
    if !batch.has_faults() {
        return Ok(false);
    }
    let mut results = Results::default();
    dispatcher.target.fast.run(batch, &Options::within(dispatcher.timeout.after(Duration::ZERO)), &mut results)?;
    Ok(results.outcomes[0].ending == Ending::TimedOut && dispatcher.triage.is_known_hang(results.report(0)))
}

impl BatchStage for Retry {
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        self.retry_one(search, false).map(drop)
    }

    fn finish(&mut self, search: &mut Search) -> Result<()> {
        while !search.dispatcher.assignment.stop.is_requested() && self.retry_one(search, true)? {}
        Ok(())
    }
}
