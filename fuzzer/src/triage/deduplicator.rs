//! Decides which of a worker's failed runs are worth examining, and files what they show.
//!
//! Examining takes milliseconds, and a shallow bug fails millions of runs. So each failure gets a cheap signature, and
//! one that has been seen before is only counted, except now and then, in case two bugs share it.

use super::confirmer::{Confirmer, TWIN_SLOWDOWN};
use super::leaks::can_leak;
use super::mismatch::Mismatches;
use super::report::{self, Source};
use super::signature::{is_fatal, signature};
use super::{FailedRun, Recorder, SuspectRun, sequence};
use crate::abi::{WARM_UP_INPUT, faults};
use crate::exec::{Advice, Batch, Capability, Ending, Incident, Isolation, Options, Results, Target, Until};
use crate::model::{Case, Diagnosis, Evidence, Fault, Frame, Kind, Variant};
use anyhow::Result;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::sync::Arc;

/// A failure that depends on threads or chance gets this many tries.
const ATTEMPTS: usize = 3;
/// When a crash has come this often, it is looked into even if something before it has corrupted memory.
const PERSISTENT: u64 = 16;
/// How often a known failure is examined again only because its input is shorter.
const MAX_SHRINKS: u32 = 16;
/// A crash that needs an earlier fault is tried after this many of the latest runs that had one.
const EARLIER_FAULTS: usize = 8;
/// Past this many it starts afresh, which only costs some examining.
const MAX_SIGNATURES: usize = 1 << 18;

#[derive(Default)]
struct Seen {
    times: u64,
    shrinks: u32,
    /// The findings that it turned out to be.
    ids: Vec<String>,
}

pub struct Triage {
    recorder: Arc<Recorder>,
    confirmer: Confirmer,
    seen: FxHashMap<u64, Seen>,
    mismatches: Mismatches,
}

impl Triage {
    pub fn new(recorder: Arc<Recorder>, target: &Target) -> Self {
        Self {
            confirmer: Confirmer::new(target),
            recorder,
            seen: FxHashMap::default(),
            mismatches: Mismatches::default(),
        }
    }

    pub fn check_failure(&mut self, target: &mut Target, run: FailedRun) -> Result<()> {
        let FailedRun { variant, input, faults: fired, ending, incident, has_new_edge } = run;
        let reports = report::parse(&incident.report);
        let is_fatal = is_fatal(ending, &reports);
        let has_complaint = is_fatal || reports.iter().any(|report| report.source != Source::Sample);
        match (ending, variant) {
            (Ending::TimedOut, Variant::Fast) if !fired.is_empty() && self.is_known_hang(&incident.report) => {
                return Ok(());
            }
            _ if has_complaint && ending != Ending::MutatorFailed => {}
            (Ending::TimedOut | Ending::OverMemory, Variant::Fast) => {}
            (Ending::Exited(_) | Ending::Killed(_), Variant::Fast) if !fired.is_empty() => {
                return self.check_suspect(target, SuspectRun { input, faults: fired, is_new: false });
            }
            (_, Variant::Fast) => {
                note_about(ending).into_iter().for_each(|note| self.recorder.note(note));
                return Ok(());
            }
            (_, Variant::Twin) => return Ok(()),
        }
        if self.seen.len() > MAX_SIGNATURES {
            self.seen.clear();
        }
        let signature = signature(variant, ending, &reports);
        let seen = self.seen.entry(signature).or_default();
        seen.times += 1;
        let was_stopped = matches!(ending, Ending::TimedOut | Ending::OverMemory);
        let mut findings = self.recorder.findings();
        let is_shorter = !was_stopped
            && seen.shrinks < MAX_SHRINKS
            && seen.ids.iter().any(|id| findings.would_shrink(id, (fired.len(), 0, input.len())));
        seen.shrinks += u32::from(is_shorter);
        // Examining a hang takes seconds, so those are looked at again more rarely.
        let is_due = seen.times.is_power_of_two()
            && (!was_stopped || seen.ids.is_empty() || seen.times.ilog2().is_multiple_of(8));
        if !is_due && !is_shorter && !has_new_edge {
            // One sample of its stack does not tell which finding a stopped run is.
            seen.ids.iter().filter(|_| !was_stopped).for_each(|id| findings.seen(id));
            return Ok(());
        }
        drop(findings);
        let is_persistent = seen.times == PERSISTENT;
        // One bad error path is reached from countless stacks, and its own report tells which finding it is.
        if !fired.is_empty()
            && !is_shorter
            && let Some(report) = reports.iter().find(|report| matches!(report.source, Source::Memory | Source::Signal))
            && let key = self.confirmer.diagnoser.diagnose(report, variant, &[]).key
            && let mut findings = self.recorder.findings()
            && let Some(id) =
                findings.with_key(&key).filter(|finding| finding.is_live()).map(|finding| finding.id.clone())
        {
            findings.seen(&id);
            seen.ids = vec![id];
            return Ok(());
        }

        let case = case_of(target, input, fired);
        let case = if was_stopped { super::faulted::simplest_that_hangs(target, case)? } else { case };
        let (mut bugs, is_explained) = self.examine(target, &case).inspect_err(|error| {
            if error.is::<crate::sys::Stopped>() && self.seen[&signature].times == 1 {
                self.note_unconfirmed(&case.input, "a run failed, but the campaign ended before that was confirmed");
            }
        })?;
        let is_twins_limit = variant == Variant::Twin && is_limit(&incident.report, &reports);
        let is_open = |bugs: &[Evidence]| is_fatal && !is_explained && !shows_crash(bugs);
        if target.is_for_faults() {
            if is_open(&bugs) && !is_twins_limit {
                bugs.extend(self.with_history(target, case, &incident.history)?);
            }
        } else {
            if is_open(&bugs) && variant == Variant::Fast && !is_persistent {
                bugs.extend(self.earlier_corruption(target, &incident.history)?);
            }
            if is_open(&bugs) && !is_twins_limit {
                bugs.extend(self.try_harder(target, variant, case, &incident.history, signature)?);
            }
        }
        let ids = bugs.into_iter().map(|bug| self.file(target, bug)).collect::<Result<_>>()?;
        self.seen.entry(signature).or_default().ids = ids;
        Ok(())
    }

    /// Whether a run with faults was stopped inside a function that faults are known to hang.
    pub fn is_known_hang(&self, report: &str) -> bool {
        let stack = self.confirmer.diagnoser.diagnose_stopped(Kind::Hang, String::new(), &report::parse(report)).frames;
        let is_on_stack = |frame: &Frame| stack.iter().any(|other| other.function == frame.function);
        self.recorder.findings().all().any(|finding| {
            let Diagnosis { kind: Kind::Hang | Kind::OutOfMemory, story: Some(_), .. } = finding.diagnosis else {
                return false;
            };
            finding.is_live() && finding.diagnosis.frame().is_some_and(is_on_stack)
        })
    }

    /// The case's bugs, and whether it did something else that explains how its run ended.
    fn examine(&mut self, target: &mut Target, case: &Case) -> Result<(Vec<Evidence>, bool)> {
        let examination = self.confirmer.examine(target, case)?;
        Ok((examination.bugs, examination.remark.map(|remark| self.recorder.remark(remark)).is_some()))
    }

    /// For a run with faults that did not crash, but may have leaked, lost data or stopped.
    pub fn check_suspect(&mut self, target: &mut Target, run: SuspectRun) -> Result<()> {
        let SuspectRun { input, faults: fired, is_new } = run;
        let signatures = fired.iter().map(|fault| FxBuildHasher.hash_one((fault.context, fault.effect)));
        // One fault that is known to do harm explains the run, whatever came with it.
        let known =
            signatures.clone().find(|signature| self.seen.get(signature).is_some_and(|seen| !seen.ids.is_empty()));
        let Some(signature) = known.or(signatures.clone().next_back()) else { return Ok(()) };
        let seen = self.seen.entry(signature).or_default();
        seen.times += 1;
        if !(seen.times.is_power_of_two() && seen.times.ilog2().is_multiple_of(if known.is_some() { 8 } else { 4 })
            || is_new && known.is_none())
        {
            seen.ids.iter().for_each(|id| self.recorder.findings().seen(id));
            return Ok(());
        }
        if let Some(fewer) = fewest_that_leak(target, input, fired)? {
            return self.check_suspect(target, SuspectRun { faults: &fewer, ..run });
        }
        let (bugs, _) = self.examine(target, &case_of(target, input, fired))?;
        let ids = bugs.into_iter().map(|bug| self.file(target, bug)).collect::<Result<_>>()?;
        if let [only] = signatures.collect::<Vec<_>>()[..] {
            self.seen.entry(only).or_default().ids = ids;
        }
        Ok(())
    }

    /// A fault may do harm only in a process that has run an input before, or only to the next input.
    fn with_history(&mut self, target: &mut Target, case: Case, history: &Batch) -> Result<Vec<Evidence>> {
        let after = |slot: usize, case: &Case| {
            let before = slot.checked_sub(1).map_or(WARM_UP_INPUT, |slot| history.input(slot));
            Case { earlier: [&[before.into()], &case.earlier[..]].concat(), ..case.clone() }
        };
        let mut cases = Vec::from_iter(target.fast.has(Capability::Persistent).then(|| after(history.len(), &case)));
        for slot in (0..history.len()).rev().filter(|&slot| !history.faults(slot).is_empty()).take(EARLIER_FAULTS) {
            let Case { input, faults, .. } = case_of(target, history.input(slot), history.faults(slot));
            let faults = faults.into_iter().map(|fault| Fault { earlier: true, ..fault }).collect();
            let pair = Case { input: case.input.clone(), earlier: vec![input], faults, stress: None };
            cases.extend([pair.clone(), after(slot, &pair)]);
        }
        for case in cases {
            let bugs = self.confirmer.examine(target, &case)?.bugs;
            if shows_crash(&bugs) {
                return Ok(bugs);
            }
        }
        Ok(Vec::new())
    }

    /// Most crashes that need earlier inputs are symptoms of one that corrupted memory. The twin names that input in one
    /// pass, where searching the history takes seconds.
    fn earlier_corruption(&mut self, target: &mut Target, history: &Batch) -> Result<Vec<Evidence>> {
        if !target.has_sanitizer_twin() {
            return Ok(Vec::new());
        }
        let timeout = target.launch.spec.limits.timeout() * TWIN_SLOWDOWN;
        let results = target.twin.run_inputs(history.inputs(), &Options::within(timeout).until(Until::Incident))?;
        let is_corruption =
            |incident: &&Incident| report::parse(&incident.report).iter().any(|report| report.source == Source::Memory);
        match results.incidents.iter().find(is_corruption) {
            Some(incident) => Ok(self.confirmer.examine(target, &Case::of(history.input(incident.slot)))?.bugs),
            None => Ok(Vec::new()),
        }
    }

    /// For a crash that did not happen again: tries the input a few more times, and then after the earlier inputs.
    fn try_harder(
        &mut self,
        target: &mut Target,
        variant: Variant,
        case: Case,
        history: &Batch,
        wanted: u64,
    ) -> Result<Vec<Evidence>> {
        let timeout = target.launch.spec.limits.timeout() * TWIN_SLOWDOWN;
        let fails_after = |target: &mut Target, earlier: &[&[u8]], keep_files: bool| -> Result<bool> {
            let isolation = if keep_files { Isolation::FreshKeepingFiles } else { Isolation::Fresh };
            let options = Options { isolation, ..Options::within(timeout) };
            let results =
                target.variant(variant).run_inputs(earlier.iter().copied().chain([&*case.input]), &options)?;
            let (ending, report) = (results.outcomes[earlier.len()].ending, results.report(earlier.len()));
            Ok(signature(variant, ending, &report::parse(report)) == wanted)
        };
        let history: Vec<_> = history.inputs().collect();
        let mut earlier = Vec::new();
        if !history.is_empty() && fails_after(target, &history, false)? {
            if !fails_after(target, &history, true)?
                && fails_after(target, &history, false)?
                && target.variant(variant).has_left_files()
            {
                target.fast.advise(Advice::KeepFiles);
                target.twin.advise(Advice::KeepFiles);
                self.recorder
                    .note("the harness needs its files from one call to the next, so they are now left in place");
                return Ok(Vec::new());
            }
            earlier = sequence::shorten(history, |earlier| fails_after(target, earlier, false))?;
        }
        let case = Case { earlier: earlier.into_iter().map(Vec::from).collect(), ..case };
        for attempt in 0..ATTEMPTS {
            let mut bugs = self.confirmer.examine(target, &case)?.bugs;
            bugs.retain(|bug| bug.diagnosis.kind < Kind::Leak);
            if !bugs.is_empty() {
                // Without earlier inputs to explain it, the first examination was a try that passed.
                let tries = attempt as u32 + 1 + u32::from(case.earlier.is_empty());
                bugs.iter_mut().for_each(|bug| bug.reproduction.tries = tries);
                return Ok(bugs);
            }
        }
        target.variant(variant).advise(Advice::StrayCrash);
        self.note_unconfirmed(&case.input, "a run crashed but never did again, alone or after the inputs before it");
        Ok(Vec::new())
    }

    fn note_unconfirmed(&self, input: &[u8], what: &str) {
        if let Ok(Some(path)) = self.recorder.findings().keep_unconfirmed(input) {
            self.recorder.note(format!("{what}, so it is not a finding: {}", path.display()));
        }
    }

    /// Looks for leaks among inputs that allocated more than they freed.
    pub fn check_leaks(&mut self, target: &mut Target, suspects: &[Vec<u8>]) -> Result<()> {
        if suspects.is_empty() || !can_leak(target) {
            return Ok(());
        }
        let leaks = self.confirmer.leaks_after(target, suspects)?;
        for leak in &leaks {
            let known = self
                .recorder
                .findings()
                .with_key(&leak.key)
                .filter(|finding| finding.is_live())
                .map(|finding| finding.id.clone());
            if let Some(id) = known {
                self.recorder.findings().seen(&id);
                continue;
            }
            let needed = sequence::shorten(suspects.iter().collect(), |inputs| {
                let inputs: Vec<_> = inputs.iter().copied().cloned().collect();
                Ok(!inputs.is_empty()
                    && self.confirmer.leaks_after(target, &inputs)?.iter().any(|other| other.key == leak.key))
            })?;
            let mut earlier: Vec<_> = needed.into_iter().cloned().collect();
            let case = Case { input: earlier.pop().unwrap_or_default(), earlier, ..Case::default() };
            for bug in self.confirmer.examine(target, &case)?.bugs {
                self.file(target, bug)?;
            }
        }
        Ok(())
    }

    /// Compares the target's answer with its reference's.
    pub fn compare_with_reference(&mut self, target: &mut Target, input: &[u8]) -> Result<()> {
        self.mismatches.sift(&self.recorder, &mut self.confirmer, target, input)
    }

    pub fn recheck(&mut self, target: &mut Target) -> Result<()> {
        self.recorder.recheck(target, &mut self.confirmer)
    }

    pub fn minimize_next(&mut self, target: &mut Target, time: std::time::Duration) -> Result<bool> {
        self.recorder.minimize_next(target, &mut self.confirmer, time)
    }

    fn file(&mut self, target: &mut Target, bug: Evidence) -> Result<String> {
        self.recorder.file(target, &mut self.confirmer, bug)
    }
}

fn case_of(target: &Target, input: &[u8], fired: &[faults::Fault]) -> Case {
    Case { faults: fired.iter().filter_map(|fault| target.fast.describe_fault(fault)).collect(), ..Case::of(input) }
}

/// A shorter plan with which the fast variant still allocates more than it frees. That takes microseconds to learn.
fn fewest_that_leak(target: &mut Target, input: &[u8], fired: &[faults::Fault]) -> Result<Option<Vec<faults::Fault>>> {
    if fired.len() < 2 || !can_leak(target) {
        return Ok(None);
    }
    let (mut batch, mut results) = (Batch::default(), Results::default());
    for plan in fired.chunks(1).chain((2..fired.len()).map(|len| &fired[..len])) {
        batch.push(input);
        batch.set_faults(
            batch.len() - 1,
            &Vec::from_iter(plan.iter().map(|&fault| faults::Fault { flags: 0, ..fault })),
            0,
        );
    }
    let options = Options::within(target.launch.spec.limits.timeout()).until(Until::Interrupted);
    target.fast.run(&mut batch, &options, &mut results)?;
    let leaks =
        |&slot: &usize| results.outcomes[slot].may_leak() && (1..fired.len()).contains(&results.fired(slot).len());
    Ok((0..results.outcomes.len()).find(leaks).map(|slot| results.fired(slot).into()))
}

fn shows_crash(bugs: &[Evidence]) -> bool {
    bugs.iter().any(|bug| bug.diagnosis.kind < Kind::Leak)
}

/// Whether the twin may only have met a limit of its own.
fn is_limit(text: &str, reports: &[report::Report]) -> bool {
    report::refused_memory(text)
        || reports.iter().any(|report| report.is_stack_overflow() || report.is_refused_allocation())
}

fn note_about(ending: Ending) -> Option<String> {
    Some(match ending {
        Ending::Exited(status) => {
            format!(
                "the harness called exit({status}). That is no finding, but each time costs a new process: return instead"
            )
        }
        Ending::Killed(signal) => {
            let name =
                nix::sys::signal::Signal::try_from(i32::from(signal)).map_or("a signal", |signal| signal.as_str());
            format!("the target was killed by {name}, which is no finding, and was started again")
        }
        Ending::MutatorFailed => {
            "the target's custom mutator crashed, exited or hung, and those mutations were skipped".into()
        }
        _ => return None,
    })
}
