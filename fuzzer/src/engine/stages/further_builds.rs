//! Runs each seed and each new corpus entry on the builds that `--also` names.

use super::Setup;
use crate::engine::dispatcher::Dispatcher;
use crate::engine::evaluate::Evaluated;
use crate::engine::search::Search;
use crate::engine::stage::{Listener, Pipeline};
use crate::exec::{Batch, Options, Results, Until};
use crate::model::Variant;
use crate::triage::FailedRun;
use anyhow::Result;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    if !setup.dispatcher.target.launch.also.is_empty() {
        pipeline.listener(FurtherBuilds);
    }
}

struct FurtherBuilds;

impl Listener for FurtherBuilds {
    fn after_batch(&mut self, search: &mut Search, batch: &Batch, evaluated: &Evaluated) -> Result<()> {
        let mut inputs = Batch::from_iter(evaluated.notable_inputs(batch));
        if inputs.is_empty() {
            return Ok(());
        }
        let (Dispatcher { target, triage, .. }, mut results) = (&mut *search.dispatcher, Results::default());
        for build in target.also()? {
            let options = Options::within(build.launch.spec.limits.timeout()).until(Until::Interrupted);
            build.twin.run(&mut inputs, &options, &mut results)?;
            for incident in &results.incidents {
                let (input, ending) = (inputs.input(incident.slot), results.outcomes[incident.slot].ending);
                let run =
                    FailedRun { variant: Variant::Twin, input, faults: &[], ending, incident, has_new_edge: false };
                triage.check_failure(build, run)?;
            }
        }
        Ok(())
    }
}
