//! Runs one batch from the import queue in each turn.

use super::{Role, Setup};
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Pipeline};
use anyhow::Result;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    pipeline.stage(Imports { takes_faults: setup.role == Role::Faults });
}

struct Imports {
    /// A worker takes either the cases that have faults, or those that have none.
    takes_faults: bool,
}

impl BatchStage for Imports {
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        let (exchange, max_len) = (search.dispatcher.assignment.exchange.clone(), search.dispatcher.limits().max_len);
        exchange.imports.run_next(self.takes_faults, max_len, |batch, origin| search.run(batch, origin).map(drop))
    }
}
