//! Hands triage the runs with faults that ended well, and yet may have leaked memory or lost data.

use crate::abi::faults::trace;
use crate::engine::dispatcher::Dispatcher;
use crate::engine::evaluate::Evaluated;
use crate::engine::search::Search;
use crate::engine::stage::Listener;
use crate::exec::{Batch, Capability, Ending, Results, Until};
use crate::fault::loss;
use crate::triage::{SuspectRun, can_leak};
use anyhow::Result;

pub struct QuietRuns;

impl Listener for QuietRuns {
    fn after_batch(&mut self, search: &mut Search, batch: &Batch, evaluated: &Evaluated) -> Result<()> {
        if evaluated.origin.is_other_worker() {
            return Ok(());
        }
        let (dispatcher, results) = (&mut *search.dispatcher, &evaluated.results);
        let faulted = (0..results.outcomes.len())
            .filter(|&slot| results.outcomes[slot].uneventful && !results.fired(slot).is_empty());
        // Only a harness can leak, and only a whole program has output to lose.
        let suspects = match dispatcher.target.fast.has(Capability::Persistent) {
            true => faulted.filter(|&slot| results.outcomes[slot].may_leak() && can_leak(&dispatcher.target)).collect(),
            false => may_have_lost_data(dispatcher, batch, results, faulted)?,
        };
        for slot in suspects {
            let (input, faults, is_new) = (batch.input(slot), results.fired(slot), results.outcomes[slot].is_new());
            dispatcher.triage.check_suspect(&mut dispatcher.target, SuspectRun { input, faults, is_new })?;
        }
        Ok(())
    }
}

/// Picks the slots that claimed success or destroyed a file, and whose output differs from a run's without faults.
fn may_have_lost_data(
    dispatcher: &mut Dispatcher,
    batch: &Batch,
    results: &Results,
    slots: impl Iterator<Item = usize>,
) -> Result<Vec<usize>> {
    let is_suspect = |&slot: &usize| {
        results.outcomes[slot].ending == Ending::Exited(0) || results.trace(slot).flags & trace::DESTROYED != 0
    };
    let mut suspects = Vec::from_iter(slots.filter(is_suspect));
    if !suspects.is_empty() {
        let (mut plain, mut without) =
            (Batch::from_iter(suspects.iter().map(|&slot| batch.input(slot))), Results::default());
        let options = dispatcher.full_timeout().until(Until::Interrupted);
        plain.arm(&[], 0);
        dispatcher.target.fast.run(&mut plain, &options, &mut without)?;
        let mut plain = (0..without.outcomes.len()).map(|slot| without.trace(slot));
        suspects.retain(|&slot| plain.next().is_some_and(|plain| loss::may_differ(&results.trace(slot), &plain)));
    }
    Ok(suspects)
}
