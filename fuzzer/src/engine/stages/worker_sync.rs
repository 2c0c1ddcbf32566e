//! Runs what the target's other workers have found.

use super::{Role, Setup};
use crate::engine::origin::Origin;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Pipeline};
use crate::exec::{Batch, MAX_BATCH_BYTES};
use anyhow::Result;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    let published_at_start = setup.dispatcher.assignment.exchange.published();
    pipeline.stage(WorkerSync { cursor: 0, published_at_start, takes_faults: setup.role == Role::Faults });
}

struct WorkerSync {
    /// How many of the published entries this worker has read.
    cursor: usize,
    /// An entry from before this worker started is new to it, even if an earlier worker with its index found that entry.
    published_at_start: usize,
    takes_faults: bool,
}

impl WorkerSync {
    /// Returns whether there was anything to run.
    fn run_next(&mut self, search: &mut Search) -> Result<bool> {
        let (assignment, max_len) = (&search.dispatcher.assignment, search.dispatcher.limits().max_len);
        let limit = 8 * MAX_BATCH_BYTES / max_len.max(1 << 17) + 1;
        let cases = assignment.exchange.collect(&mut self.cursor, limit, |position, finder, case| {
            (finder != assignment.index || position < self.published_at_start)
                && (self.takes_faults || case.faults.is_empty())
        });
        if !cases.is_empty() {
            let mut batch = Batch::default();
            cases.iter().for_each(|case| batch.push_case(case, max_len));
            search.run(&mut batch, Origin::OtherWorker)?;
        }
        Ok(!cases.is_empty())
    }
}

impl BatchStage for WorkerSync {
    fn start(&mut self, search: &mut Search) -> Result<()> {
        while self.run_next(search)? {}
        Ok(())
    }

    fn perform(&mut self, search: &mut Search) -> Result<()> {
        self.run_next(search).map(drop)
    }
}
