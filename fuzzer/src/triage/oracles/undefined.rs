//! Undefined behaviour that UBSan reports, after which the run goes on.

use super::{Context, Failure, Judgement, Oracle};
use crate::model::Variant;
use crate::triage::diagnosis::report::Source;
use crate::triage::observe::Observation;
use anyhow::Result;

pub struct UndefinedBehaviour;

impl Oracle for UndefinedBehaviour {
    fn judge(&mut self, observation: &Observation, context: &mut Context) -> Result<Vec<Judgement>> {
        let Some(twin) = observation.input_runs().and_then(|runs| runs.undisturbed_twin()) else {
            return Ok(Vec::new());
        };
        let reports = twin.reports.iter().filter(|report| report.source == Source::Undefined);
        let diagnoses = reports.map(|report| context.diagnoser.diagnose(report, Variant::Twin, &[]));
        Ok(diagnoses
            .map(|bug| Failure::seen(twin.evidence(context.diagnoser, bug, &observation.case)).into())
            .collect())
    }
}
