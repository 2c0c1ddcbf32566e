//! Picks out of LeakSanitizer's reports those that an input, or a fault, is to blame for.

use super::confirmer::{Confirmer, TWIN_SLOWDOWN};
use super::report::{self, Report, Source};
use crate::exec::{Capability, Options, Probe, Target};
use crate::fault::Place;
use crate::model::{Case, Diagnosis, Variant};
use anyhow::Result;

type Leak<'a> = (&'a Report, Diagnosis);

/// Memory that is left when a whole program exits is no leak.
pub fn can_leak(target: &Target) -> bool {
    !target.launch.is_further && target.twin.has(Capability::LeakCheck)
}

impl Confirmer {
    /// The leaks that are left once a fresh twin has run these inputs.
    pub(super) fn leaks_after(&mut self, target: &mut Target, inputs: &[Vec<u8>]) -> Result<Vec<Diagnosis>> {
        let options = Options::within(target.launch.spec.limits.timeout() * TWIN_SLOWDOWN).fresh().probe(Probe::Leaks);
        let results = target.twin.run_inputs(inputs.iter().map(Vec::as_slice), &options)?;
        let reports = report::parse(results.report(inputs.len() - 1));
        Ok(self.leaks_in(target, &reports)?.into_iter().map(|(_, leak)| leak).collect())
    }

    pub(super) fn leaks_in<'a>(&mut self, target: &mut Target, reports: &'a [Report]) -> Result<Vec<Leak<'a>>> {
        let mut leaks = self.root_leaks(reports);
        if !leaks.is_empty() && self.setup_leaks.is_none() {
            let reports = report::parse(&target.twin.leaks_of_setup()?);
            self.setup_leaks = Some(self.root_leaks(&reports).into_iter().map(|(_, leak)| leak.key).collect());
        }
        leaks.retain(|(_, leak)| leak.frames.iter().all(|frame| frame.function != "LLVMFuzzerInitialize"));
        leaks.retain(|(_, leak)| !self.setup_leaks.as_ref().is_some_and(|setup| setup.contains(&leak.key)));
        Ok(leaks)
    }

    /// What a run lost that it frees without its faults, the last of which was at `place`. An error path is one bug
    /// however many blocks it loses, and goes by the one whose owner is nearest to the fault.
    pub(super) fn leak_after_fault(
        &mut self,
        target: &mut Target,
        case: &Case,
        place: &Place,
        reports: &[Report],
    ) -> Result<Option<Diagnosis>> {
        let mut leaks = self.leaks_in(target, reports)?;
        if !leaks.is_empty() {
            let without = self.leaks_after(target, &Vec::from_iter(case.inputs().map(Vec::from)))?;
            leaks.retain(|(_, leak)| without.iter().all(|other| other.key != leak.key));
        }
        let leaks = leaks
            .into_iter()
            .map(|(report, _)| self.diagnoser.diagnose_after(report, Variant::Twin, &[], &place.stack));
        let depth = |leak: &Diagnosis| {
            let owner = leak
                .frame()
                .and_then(|owner| place.stack.iter().position(|symbol| symbol.frame.function == owner.function));
            (owner.unwrap_or(usize::MAX), leak.frame().and_then(|frame| frame.line))
        };
        Ok(leaks.min_by_key(depth))
    }

    /// Blocks that only other leaked blocks point to are part of the same leak. A cycle has no other kind.
    fn root_leaks<'a>(&self, reports: &'a [Report]) -> Vec<Leak<'a>> {
        let of_class =
            |class| reports.iter().filter(move |report| report.source == Source::Leak && report.class == class);
        let diagnose = |report| (report, self.diagnoser.diagnose(report, Variant::Twin, &[]));
        match of_class("Direct").next() {
            Some(_) => of_class("Direct").map(diagnose).collect(),
            None => of_class("Indirect").map(diagnose).min_by_key(|(_, leak)| leak.key.clone()).into_iter().collect(),
        }
    }
}
