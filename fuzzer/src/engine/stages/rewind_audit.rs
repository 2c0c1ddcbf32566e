//! Now and then compares a rewound run with a run of the same input in a new process.

use super::{Role, Setup};
use crate::engine::evaluate::Evaluated;
use crate::engine::search::Search;
use crate::engine::stage::{Listener, Pipeline};
use crate::exec::Batch;
use anyhow::Result;

/// The first audits come whenever the number of batches has doubled, and the later ones after this many batches.
const INTERVAL: u64 = 1024;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    if setup.role == Role::Inputs {
        pipeline.listener(RewindAudit);
    }
}

struct RewindAudit;

impl Listener for RewindAudit {
    fn after_batch(&mut self, search: &mut Search, batch: &Batch, evaluated: &Evaluated) -> Result<()> {
        let batches = search.state.effort.batches;
        if (batches.is_power_of_two() || batches.is_multiple_of(INTERVAL))
            && let Some(slot) = evaluated.results.outcomes.iter().rposition(|outcome| outcome.uneventful)
        {
            search.dispatcher.target.audit_rewinding(batch.input(slot))?;
        }
        Ok(())
    }
}
