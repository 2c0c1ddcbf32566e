//! Takes one worker's failures through the steps that make findings of them.

use crate::exec::{Ending, Target};
use crate::model::{Case, Evidence, Finding, Variant};
use crate::store::Findings;
use crate::sys::Stopped;
use crate::triage::confirm::history::{self, Cause};
use crate::triage::confirm::{Confirmer, measure, replay, sequence};
use crate::triage::dedup::{self, Deduplicator, Mismatches, Sighting};
use crate::triage::diagnosis::report::{self, Report, Source};
use crate::triage::diagnosis::signature;
use crate::triage::failure::{FailedRun, SuspectRun};
use crate::triage::minimize::{MINIMIZING_TIME, faults, minimize};
use crate::triage::observe::faults::case_of;
use crate::triage::observe::input::can_leak;
use crate::triage::oracles::Goal;
use crate::triage::oracles::leak::Leak;
use crate::triage::oracles::mismatch::{self, Agreement};
use crate::triage::recorder::Recorder;
use crate::triage::rules::{self, Replayed, TRIES};
use anyhow::Result;
use nix::sys::signal::Signal;
use std::sync::Arc;
use std::time::Duration;

/// When a crash has come this often, its history is searched even if an earlier input has corrupted memory.
const PERSISTENT: u64 = 16;

pub struct Triage {
    recorder: Arc<Recorder>,
    deduplicator: Deduplicator,
    mismatches: Mismatches,
    confirmer: Confirmer,
    /// Screens many inputs for leaks at once.
    leaks: Leak,
}

impl Triage {
    pub fn new(recorder: Arc<Recorder>, target: &Target) -> Self {
        let (deduplicator, mismatches, leaks) = Default::default();
        Self { recorder, deduplicator, mismatches, confirmer: Confirmer::new(target), leaks }
    }

    /// Counts a failed run, or confirms it and records its bugs.
    pub fn check_failure(&mut self, target: &mut Target, run: FailedRun) -> Result<()> {
        let FailedRun { variant, input, faults, ending, incident, .. } = run;
        let reports = report::parse(&incident.report);
        let is_fatal = signature::is_fatal(ending, &reports);
        let has_report = is_fatal || reports.iter().any(|report| report.source != Source::Sample);
        match (ending, variant) {
            (Ending::TimedOut, Variant::Fast) if !faults.is_empty() && self.is_known_hang(&incident.report) => {
                return Ok(());
            }
            _ if has_report && ending != Ending::MutatorFailed => {}
            (Ending::TimedOut | Ending::OverMemory, Variant::Fast) => {}
            (Ending::Exited(_) | Ending::Killed(_), Variant::Fast) if !faults.is_empty() => {
                return self.check_suspect(target, SuspectRun { input, faults, is_new: false });
            }
            (_, Variant::Fast) => {
                note_about(ending).into_iter().for_each(|note| self.recorder.note(note));
                return Ok(());
            }
            (_, Variant::Twin) => return Ok(()),
        }
        let Some(sighting) = self.deduplicator.admit(&self.recorder, self.confirmer.diagnoser(), run, &reports) else {
            return Ok(());
        };
        let case = case_of(target, input, faults);
        let case = if ending.was_stopped() { faults::simplest_that_hangs(target, case)? } else { case };
        let (mut bugs, is_excused) = match self.confirm(target, &case) {
            Err(error) if error.is::<Stopped>() && sighting.times == 1 => {
                self.recorder
                    .record_unconfirmed(input, "a run failed, but the campaign ended before that was confirmed")?;
                return Err(error);
            }
            result => result?,
        };
        let is_twins_limit = variant == Variant::Twin && may_be_a_limit(&incident.report, &reports);
        if is_fatal && !is_excused && !rules::any_is_fatal(&bugs) && !is_twins_limit {
            bugs.extend(self.search_history(target, run, &case, sighting)?);
        }
        let ids = self.record_all(target, bugs)?;
        self.deduplicator.learn(sighting, ids);
        Ok(())
    }

    /// Counts a suspect run, or confirms it and records its bugs.
    pub fn check_suspect(&mut self, target: &mut Target, run: SuspectRun) -> Result<()> {
        let Some(sighting) = self.deduplicator.admit_suspect(&self.recorder, run) else { return Ok(()) };
        if let Some(fewer) = faults::fewest_that_leak(target, run.input, run.faults)? {
            return self.check_suspect(target, SuspectRun { faults: &fewer, ..run });
        }
        let (bugs, _) = self.confirm(target, &case_of(target, run.input, run.faults))?;
        let ids = self.record_all(target, bugs)?;
        // With several faults, it is not known which of them did the harm.
        if run.faults.len() == 1 {
            self.deduplicator.learn(sighting, ids);
        }
        Ok(())
    }

    /// Looks for leaks among inputs that allocated more than they freed. They run together, and only a new leak is traced
    /// back to the inputs that it needs.
    pub fn check_leaks(&mut self, target: &mut Target, suspects: &[Vec<u8>]) -> Result<()> {
        if !can_leak(target) {
            return Ok(());
        }
        let suspects = Vec::from_iter(suspects.iter().map(Vec::as_slice));
        for leak in self.leaks.after_inputs(target, self.confirmer.diagnoser(), &suspects)? {
            if self.recorder.count_if_live(&leak.key).is_some() {
                continue;
            }
            let needed = sequence::shorten(suspects.clone(), |inputs| {
                let leaks = self.leaks.after_inputs(target, self.confirmer.diagnoser(), inputs)?;
                Ok(leaks.iter().any(|other| other.key == leak.key))
            })?;
            let mut earlier = Vec::from_iter(needed.into_iter().map(Vec::from));
            let case = Case { input: earlier.pop().unwrap_or_default(), earlier, ..Case::default() };
            let bugs = self.confirmer.bugs(target, &case)?;
            self.record_all(target, bugs)?;
        }
        Ok(())
    }

    /// Compares the target's answer to an input with its reference's, and records a new disagreement.
    pub fn compare_with_reference(&mut self, target: &mut Target, input: &[u8]) -> Result<()> {
        let Some(pair) = target.pair()? else { return Ok(()) };
        let Some((signature, input)) = self.mismatches.admit(&self.recorder, pair, input)? else { return Ok(()) };
        let id = match mismatch::confirm(pair, self.confirmer.diagnoser(), &input, None)? {
            Agreement::Disagree(bug) => Some(self.record(target, *bug)?),
            _ => {
                self.recorder.note(
                    "the target or the reference does not always give the same answer to one input, so that is no mismatch",
                );
                None
            }
        };
        self.mismatches.learn(signature, id);
        Ok(())
    }

    /// Replays a file from another fuzzer, and records its bugs. The result comes with the ids of their findings.
    pub fn check_file(&mut self, target: &mut Target, input: &[u8]) -> Result<(Replayed, Vec<String>)> {
        self.replay_and_record(target, &Case::of(input), None)
    }

    /// Whether a run with faults was stopped inside a function that faults are known to hang.
    pub fn is_known_hang(&self, report: &str) -> bool {
        dedup::is_known_hang(&self.recorder, self.confirmer.diagnoser(), report)
    }

    /// Replays the findings on a new build, and marks those that have gone.
    pub fn recheck(&mut self, target: &mut Target) -> Result<()> {
        let (recorder, mut is_first) = (self.recorder.clone(), true);
        let is_due = |findings: &Findings, finding: &Finding| findings.can_replay(&finding.id);
        recorder.recheck(is_due, |case, finding| {
            if std::mem::take(&mut is_first) {
                recorder.note("the target has changed, so its open findings are replayed first");
            }
            Ok(self.replay_and_record(target, &case, Some(finding))?.0)
        })
    }

    /// Minimises the next finding that waits for it, and measures how often it fails. Returns whether there was such a
    /// finding. If `time` is less than the usual time and was not enough, the finding waits for another turn.
    pub fn minimize_next(&mut self, target: &mut Target, time: Duration) -> Result<bool> {
        let Some(id) = self.recorder.take_unminimized() else { return Ok(false) };
        if !self.recorder.findings().can_replay(&id) {
            return Ok(true);
        }
        let evidence = self.recorder.findings().evidence(&id)?;
        let minimized = minimize(&mut self.confirmer, target, &evidence, time.min(MINIMIZING_TIME), TRIES)?;
        let has_shrunk =
            minimized.evidence.as_ref().is_some_and(|smaller| smaller.case.weight() < evidence.case.weight());
        let goes_on = minimized.ran_out_of_time && has_shrunk && time < MINIMIZING_TIME;
        self.recorder.record_minimized(&id, minimized.evidence, !goes_on)?;
        for other in minimized.others {
            if !self.recorder.is_live(&other.diagnosis.key) {
                self.record(target, other)?;
            }
        }
        Ok(true)
    }

    /// Returns the case's bugs, and whether its run ended in a way that is only listed.
    fn confirm(&mut self, target: &mut Target, case: &Case) -> Result<(Vec<Evidence>, bool)> {
        let confirmation = self.confirmer.confirm(target, case, Goal::default())?;
        let is_excused = confirmation.remark.is_some();
        confirmation.remark.into_iter().for_each(|remark| self.recorder.remark(remark));
        Ok((confirmation.bugs, is_excused))
    }

    /// For a crash that did not happen again in a new process.
    fn search_history(
        &mut self,
        target: &mut Target,
        run: FailedRun,
        case: &Case,
        sighting: Sighting,
    ) -> Result<Vec<Evidence>> {
        let (confirmer, history) = (&mut self.confirmer, &run.incident.history);
        if target.is_for_faults() {
            return history::with_earlier_faults(confirmer, target, case, history);
        }
        let mut bugs = Vec::new();
        if run.variant == Variant::Fast && sighting.times != PERSISTENT {
            bugs = history::earlier_corruption(confirmer, target, history)?;
        }
        if !rules::any_is_fatal(&bugs) {
            match history::search(confirmer, target, run.variant, case, history, sighting.signature)? {
                Cause::Bugs(found) => bugs.extend(found),
                Cause::MissingFiles => self
                    .recorder
                    .note("the harness needs its files from one call to the next, so they are now left in place"),
                Cause::Unknown => self.recorder.record_unconfirmed(
                    run.input,
                    "a run crashed but never did again, alone or after the inputs before it",
                )?,
            }
        }
        Ok(bugs)
    }

    /// Records the bugs other than `finding` that a replay shows, and returns the ids of their findings too.
    fn replay_and_record(
        &mut self,
        target: &mut Target,
        case: &Case,
        finding: Option<&Finding>,
    ) -> Result<(Replayed, Vec<String>)> {
        let replayed = replay(&mut self.confirmer, target, case, finding)?;
        let ids = self.record_all(target, replayed.others.clone())?;
        Ok((replayed, ids))
    }

    fn record_all(&mut self, target: &mut Target, bugs: Vec<Evidence>) -> Result<Vec<String>> {
        bugs.into_iter().map(|bug| self.record(target, bug)).collect()
    }

    /// Hands a bug to the recorder. A new bug first loses the faults that it does not need, and a case that would replace a
    /// finding's case is first measured.
    fn record(&mut self, target: &mut Target, mut bug: Evidence) -> Result<String> {
        if !self.recorder.is_live(&bug.diagnosis.key) {
            bug = faults::simplify(&mut self.confirmer, target, bug)?;
        }
        if self.recorder.findings().would_replace(&bug) {
            match measure(&mut self.confirmer, target, &bug, TRIES)? {
                Some(measured) => bug = measured,
                None => bug.reproduction.tries += 1,
            }
        }
        self.recorder.record(bug)
    }
}

/// Whether the twin may only have met a limit of its own.
fn may_be_a_limit(text: &str, reports: &[Report]) -> bool {
    report::refused_memory(text)
        || reports.iter().any(|report| report.is_stack_overflow() || report.is_refused_allocation())
}

/// What to tell the user about a run that ended early without failing.
fn note_about(ending: Ending) -> Option<String> {
    Some(match ending {
        Ending::Exited(status) => format!(
            "the harness called exit({status}). That is no finding, but each time costs a new process: return instead"
        ),
        Ending::Killed(signal) => {
            let name = Signal::try_from(i32::from(signal)).map_or("a signal", |signal| signal.as_str());
            format!("the target was killed by {name}, which is no finding, and was started again")
        }
        Ending::MutatorFailed => {
            "the target's custom mutator crashed, exited or hung, and those mutations were skipped".into()
        }
        _ => return None,
    })
}
