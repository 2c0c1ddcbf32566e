//! Minimises findings within their share of the time, and the rest of them when the campaign ends.

use super::{Role, Setup};
use crate::engine::dispatcher::Dispatcher;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Pipeline};
use crate::triage::MINIMIZING_TIME;
use anyhow::Result;
use std::time::Instant;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    if setup.role == Role::Inputs {
        pipeline.stage(Minimize);
    }
}

struct Minimize;

impl BatchStage for Minimize {
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        let (Dispatcher { assignment, triage, target, timeout, .. }, shares) =
            (&mut *search.dispatcher, &mut search.state.time_shares);
        // A campaign that has to be repeatable leaves all minimising to its end.
        if timeout.uses_clock()
            && assignment.recorder.next_is_slow().is_some_and(|is_slow| shares.may_minimize(is_slow))
        {
            let start = Instant::now();
            triage.minimize_next(target, shares.minimizing_limit())?;
            shares.note_minimizing(start.elapsed());
        }
        Ok(())
    }

    fn finish(&mut self, search: &mut Search) -> Result<()> {
        let Dispatcher { assignment, triage, target, .. } = search.dispatcher;
        // A worker that only gives up its core leaves the findings to those that stay.
        let is_the_end = assignment.stop.is_requested() || assignment.budget.is_spent();
        while is_the_end && triage.minimize_next(target, MINIMIZING_TIME)? {}
        Ok(())
    }
}
