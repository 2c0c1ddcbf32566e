//! Remembers a worker's failed runs by their signatures. A signature that has been seen before is only counted, except
//! now and then, in case two bugs share it.

use crate::model::{Diagnosis, Frame, Kind};
use crate::triage::diagnosis::Diagnoser;
use crate::triage::diagnosis::report::{self, Report, Source};
use crate::triage::diagnosis::signature::signature;
use crate::triage::failure::{FailedRun, SuspectRun};
use crate::triage::recorder::Recorder;
use crate::triage::rules;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;

/// How often a known failure is confirmed again only because its input is shorter.
const MAX_SHRINKS: u32 = 16;
/// With more signatures than this, all are forgotten. That only costs some confirming.
const MAX_SIGNATURES: usize = 1 << 18;

#[derive(Default)]
struct Seen {
    times: u64,
    shrinks: u32,
    /// The findings that the signature has turned out to be.
    ids: Vec<String>,
}

#[derive(Default)]
pub struct Deduplicator {
    seen: FxHashMap<u64, Seen>,
}

/// A run that is to be confirmed.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub signature: u64,
    /// How many runs have had this signature.
    pub times: u64,
}

/// Whether `number` is a power of `base`, which has to be a power of two.
fn is_power_of(number: u64, base: u64) -> bool {
    number.is_power_of_two() && number.ilog2().is_multiple_of(base.ilog2())
}

impl Deduplicator {
    /// Returns None, after counting the run, unless it is worth confirming. It is worth that if its signature is new, if
    /// the signature's count has doubled, if it took a new edge, or if its case is smaller than its finding's.
    pub fn admit(
        &mut self,
        recorder: &Recorder,
        diagnoser: &Diagnoser,
        run: FailedRun,
        reports: &[Report],
    ) -> Option<Sighting> {
        if self.seen.len() > MAX_SIGNATURES {
            self.seen.clear();
        }
        let (signature, was_stopped) = (signature(run.variant, run.ending, reports), run.ending.was_stopped());
        let seen = self.seen.entry(signature).or_default();
        seen.times += 1;
        let mut findings = recorder.findings();
        let is_shorter = !was_stopped
            && seen.shrinks < MAX_SHRINKS
            && seen.ids.iter().any(|id| findings.would_shrink(id, (run.faults.len(), 0, run.input.len())));
        seen.shrinks += u32::from(is_shorter);
        // Confirming a hang takes seconds, so a known hang is confirmed again more rarely.
        let is_due = is_power_of(seen.times, if was_stopped && !seen.ids.is_empty() { 256 } else { 2 });
        if !is_due && !is_shorter && !run.has_new_edge {
            // A stopped run is not counted, because one sample of its stack does not tell which finding it is.
            seen.ids.iter().filter(|_| !was_stopped).for_each(|id| findings.seen(id));
            return None;
        }
        drop(findings);
        // One bad error path is reached from countless stacks. The run's own report is enough to tell its finding.
        if !run.faults.is_empty()
            && !is_shorter
            && let Some(report) = reports.iter().find(|report| matches!(report.source, Source::Memory | Source::Signal))
            && let Some(id) = recorder.count_if_live(&diagnoser.diagnose(report, run.variant, &[]).key)
        {
            seen.ids = vec![id];
            return None;
        }
        Some(Sighting { signature, times: seen.times })
    }

    /// The same for a run without a report, whose signature is that of one of its faults.
    pub fn admit_suspect(&mut self, recorder: &Recorder, run: SuspectRun) -> Option<Sighting> {
        let mut signatures = run.faults.iter().map(|fault| FxBuildHasher.hash_one((fault.context, fault.effect)));
        // A fault that is known to do harm explains the run, whatever other faults came with it.
        let harmful =
            signatures.clone().find(|signature| self.seen.get(signature).is_some_and(|seen| !seen.ids.is_empty()));
        let last = signatures.next_back()?;
        // Another fault can excuse the harm that the last one does. So runs with several faults are counted apart, and
        // cannot use up the closer looks that the fault gets when it comes alone.
        let signature = harmful.unwrap_or(if run.faults.len() == 1 { last } else { !last });
        let seen = self.seen.entry(signature).or_default();
        seen.times += 1;
        let is_due = match harmful {
            Some(_) => is_power_of(seen.times, 256),
            None => is_power_of(seen.times, 16) || run.is_new,
        };
        if !is_due {
            seen.ids.iter().for_each(|id| recorder.findings().seen(id));
        }
        is_due.then_some(Sighting { signature, times: seen.times })
    }

    /// Notes which findings a sighting has turned out to be. Later runs with its signature count towards them.
    pub fn learn(&mut self, sighting: Sighting, ids: Vec<String>) {
        self.seen.entry(sighting.signature).or_default().ids = ids;
    }
}

/// Whether a run with faults was stopped inside a function that faults are known to hang.
pub fn is_known_hang(recorder: &Recorder, diagnoser: &Diagnoser, report: &str) -> bool {
    let stack = diagnoser.diagnose_stopped(Kind::Hang, String::new(), &report::parse(report)).frames;
    let is_on_stack = |frame: &Frame| stack.iter().any(|other| other.function == frame.function);
    let is_it =
        |bug: &Diagnosis| rules::is_slow(bug.kind) && bug.story.is_some() && bug.frame().is_some_and(is_on_stack);
    recorder.findings().all().any(|finding| finding.is_live() && is_it(&finding.diagnosis))
}
