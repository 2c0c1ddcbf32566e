//! Minimises a bug's input, and measures how often the result fails.
//!
//! Candidates run in batches, and are judged by their signatures. Only the result is confirmed. If it turns out to be
//! another bug, the search is repeated, and each step is confirmed.

use super::shrink::{Predicate, shrink};
use crate::abi::faults::trace;
use crate::abi::request;
use crate::exec::{Batch, Capability, Ending, Options, Results, Target, Until};
use crate::model::{Case, Evidence, Fault, Kind, Variant};
use crate::triage::confirm::{Confirmer, measure};
use crate::triage::diagnosis::report;
use crate::triage::diagnosis::signature::signature;
use crate::triage::oracles::Goal;
use crate::triage::rules::{TWIN_SLOWDOWN, is_slow};
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// How long one finding is minimised when the user has not asked for it.
pub const MINIMIZING_TIME: Duration = Duration::from_secs(10);
/// A candidate may take this many times as long as the original did. A candidate for a hang has to last the timeout
/// divided by this.
const SLOWDOWN: u32 = 20;
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(100);
/// Each step towards a smaller hang takes a timeout. These are the steps allowed to the search by signatures, and to
/// the search that confirms each step.
const SLOW_STEPS: [u32; 2] = [24, 3];
/// A batch that runs this many candidates without an incident counts as quiet.
const QUIET_RUNS: usize = 8;
/// The `thorough_below` of [`shrink`]: first where each run needs a process, and then where it does not.
const THOROUGH_BELOW: [usize; 2] = [16, 256];

pub struct Minimized {
    /// None if the case did not show the bug at all.
    pub evidence: Option<Evidence>,
    /// Other bugs that candidates ran into.
    pub others: Vec<Evidence>,
    pub ran_out_of_time: bool,
}

struct Search<'a> {
    target: &'a mut Target,
    confirmer: &'a mut Confirmer,
    wanted: &'a Evidence,
    /// The faults of the smallest case so far.
    faults: Vec<Fault>,
    variant: Variant,
    timeout: Duration,
    /// For each signature, whether it has turned out to be the wanted bug. None once signatures are no longer trusted.
    verdicts: Option<FxHashMap<u64, bool>>,
    /// False for a harness with a mutator of its own. It may rely on getting only that mutator's inputs, so its other
    /// failures prove nothing.
    takes_any_input: bool,
    /// The last batch got far before anything went wrong, so the next batch is worth a process of its own.
    is_quiet: bool,
    steps_left: u32,
    deadline: Instant,
    others: Vec<Evidence>,
}

type Candidate<'a> = (&'a [u8], &'a [Fault]);

/// Whether a failure of this kind lets the run end as usual.
fn is_quiet(kind: Kind) -> bool {
    matches!(kind, Kind::Leak | Kind::DataLoss)
}

/// Searches for no longer than `time`. The result is then run `tries` times, to measure how often it fails.
pub fn minimize(
    confirmer: &mut Confirmer,
    target: &mut Target,
    wanted: &Evidence,
    time: Duration,
    tries: u32,
) -> Result<Minimized> {
    let only = |evidence, ran_out_of_time| Ok(Minimized { evidence, others: Vec::new(), ran_out_of_time });
    let Some(target) = target.showing(&wanted.diagnosis)? else { return only(Some(wanted.clone()), false) };
    if wanted.diagnosis.kind == Kind::Mismatch {
        let (Some(pair), start) = (target.pair()?, Instant::now()) else { return only(Some(wanted.clone()), false) };
        let case = Case::of(&super::mismatch::minimize(pair, &wanted.case.input, time)?);
        let (ran_out_of_time, smaller) = (start.elapsed() > time, Evidence { case, ..wanted.clone() });
        return only(measure(confirmer, target, &smaller, tries)?.or(Some(wanted.clone())), ran_out_of_time);
    }
    let (kind, limit, deadline) = (wanted.diagnosis.kind, target.launch.spec.limits.timeout(), Instant::now() + time);
    let (mut variant, mut timeout) = (Variant::Fast, (limit / SLOWDOWN).max(SHORTEST_TIMEOUT).min(limit));
    if !is_slow(kind) {
        let start = Instant::now();
        variant = confirmer.confirm(target, &wanted.case, Goal::default())?.cheapest;
        timeout = (start.elapsed() * SLOWDOWN).max(SHORTEST_TIMEOUT).min(limit * TWIN_SLOWDOWN);
    }
    // A finding's faults are named by the twin's frames.
    if !wanted.case.faults.is_empty() {
        variant = Variant::Twin;
    }
    let thorough_below = THOROUGH_BELOW[usize::from(target.fast.has(Capability::ProcessReuse) && !is_quiet(kind))];
    let takes_any_input = !target.fast.has(Capability::CustomMutator);
    let verdicts = Some(FxHashMap::default());
    let mut search = Search {
        target,
        confirmer,
        wanted,
        faults: Vec::new(),
        variant,
        timeout,
        verdicts,
        takes_any_input,
        is_quiet: false,
        steps_left: 0,
        deadline,
        others: Vec::new(),
    };
    let mut ran_out_of_time = false;
    for slow_steps in SLOW_STEPS {
        search.steps_left = if is_slow(kind) { slow_steps } else { u32::MAX };
        search.faults.clone_from(&wanted.case.faults);
        let input = shrink(wanted.case.input.clone(), thorough_below, &mut search)?;
        ran_out_of_time = Instant::now() > deadline;
        let case = Case { input, faults: search.faults.clone(), ..wanted.case.clone() };
        if case == wanted.case {
            break;
        }
        let smaller = Evidence { case, ..wanted.clone() };
        // A smaller case that fails only now and then is no gain.
        if let Some(evidence) =
            measure(search.confirmer, search.target, &smaller, tries)?.filter(Evidence::is_reproducible)
        {
            return Ok(Minimized { evidence: Some(evidence), others: search.others, ran_out_of_time });
        }
        search.verdicts = None;
    }
    let evidence = match is_slow(kind) {
        true => Some(wanted.clone()),
        false => measure(search.confirmer, search.target, wanted, tries)?,
    };
    Ok(Minimized { evidence, others: search.others, ran_out_of_time })
}

impl Search<'_> {
    fn shows_the_bug(&mut self, (input, faults): Candidate) -> Result<bool> {
        let case = Case { earlier: self.wanted.case.earlier.clone(), faults: faults.into(), ..Case::of(input) };
        let mut is_there = false;
        for bug in self.confirmer.bugs(self.target, &case)? {
            if bug.diagnosis.key == self.wanted.diagnosis.key {
                is_there = true;
            } else if self.takes_any_input && self.others.iter().all(|other| other.diagnosis.key != bug.diagnosis.key) {
                self.others.push(bug);
            }
        }
        Ok(is_there)
    }

    /// The lists of faults to try with each candidate. A cut may remove earlier calls from a fault's context, so each
    /// fault is also tried at earlier occurrences.
    fn plans(&self) -> Vec<Vec<Fault>> {
        let mut plans = Vec::new();
        for (index, fault) in self.faults.iter().enumerate() {
            let now = fault.occurrence;
            let sooner = std::collections::BTreeSet::from([1, now / 2, now.saturating_sub(2), now.saturating_sub(1)]);
            for occurrence in sooner.into_iter().filter(|sooner| (1..now).contains(sooner)) {
                let mut plan = self.faults.clone();
                plan[index].occurrence = occurrence;
                plans.push(plan);
            }
        }
        plans.into_iter().chain([self.faults.clone()]).collect()
    }

    fn run(&mut self, candidates: &[Candidate], options: &Options) -> Result<Results> {
        let (mut batch, mut results) =
            (Batch::from_iter(candidates.iter().map(|(input, _)| *input)), Results::default());
        for (slot, (_, faults)) in candidates.iter().enumerate().filter(|(_, (_, faults))| !faults.is_empty()) {
            batch.set_faults(slot, &Vec::from_iter(faults.iter().map(crate::fault::encode)), request::FAULTS);
        }
        self.target.variant(self.variant).run_settled(&mut batch, options, &mut results)?;
        Ok(results)
    }

    /// For a leak or a data loss: runs the candidates, and confirms those that could show it. Returns how many were
    /// dealt with, and whether the last shows the bug.
    fn first_suspect(&mut self, candidates: &[Candidate]) -> Result<(usize, bool)> {
        let results = self.run(candidates, &Options::within(self.timeout).until(Until::Interrupted))?;
        for (slot, outcome) in results.outcomes.iter().enumerate() {
            let is_suspect = match self.wanted.diagnosis.kind {
                Kind::Leak => outcome.may_leak(),
                _ => outcome.ending == Ending::Exited(0) || results.trace(slot).flags & trace::DESTROYED != 0,
            };
            let has_fired = results.fired(slot).len() >= self.faults.len();
            let is_trusted = self.verdicts.is_some() && self.wanted.diagnosis.kind == Kind::Leak && outcome.uneventful;
            if is_suspect
                && has_fired
                && !self.is_out_of_time()
                && (is_trusted || self.shows_the_bug(candidates[slot])?)
            {
                return Ok((slot + 1, true));
            }
        }
        Ok((if results.outcomes.is_empty() { candidates.len() } else { results.outcomes.len() }, false))
    }

    /// Runs candidates until one goes wrong. Returns how many ran, and whether the last shows the bug.
    fn run_to_incident(&mut self, candidates: &[Candidate]) -> Result<(usize, bool)> {
        let is_grouped = self.is_quiet && !is_slow(self.wanted.diagnosis.kind);
        let options =
            Options::within(self.timeout).until(if is_grouped { Until::IncidentInGroup } else { Until::Incident });
        let results = self.run(candidates, &options)?;
        self.is_quiet = results.incidents.first().is_none_or(|incident| incident.slot >= QUIET_RUNS);
        let Some(incident) = results.incidents.first() else { return Ok((candidates.len(), false)) };
        let (input, ending) = (candidates[incident.slot], results.outcomes[incident.slot].ending);
        let was_stopped = ending.was_stopped();
        let signature = signature(self.variant, ending, &report::parse(&incident.report));
        let is_the_bug = match self.verdicts.as_ref().map(|verdicts| verdicts.get(&signature).copied()) {
            _ if was_stopped && !is_slow(self.wanted.diagnosis.kind) => false,
            Some(_) if was_stopped => true,
            Some(Some(verdict)) => verdict,
            _ => {
                let verdict = self.shows_the_bug(input)?;
                self.verdicts.iter_mut().for_each(|verdicts| _ = verdicts.insert(signature, verdict));
                verdict
            }
        };
        self.steps_left -= u32::from(was_stopped);
        Ok((incident.slot + 1, is_the_bug))
    }
}

impl Predicate for Search<'_> {
    fn first_failing(&mut self, candidates: &[Vec<u8>]) -> Result<Option<usize>> {
        let (plans, kind) = (self.plans(), self.wanted.diagnosis.kind);
        let all = candidates.iter().flat_map(|input| plans.iter().map(move |plan| (&input[..], &plan[..])));
        let (all, mut next): (Vec<Candidate>, _) = (all.collect(), 0);
        while next < all.len() && !self.is_out_of_time() {
            // A candidate has to be confirmed by itself if it needs earlier inputs, or if it is for a leak and the
            // executor does not count allocations.
            let (ran, is_the_bug) = match (
                self.wanted.case.earlier.is_empty(),
                is_quiet(kind),
                self.target.fast.has(Capability::AllocationCount),
            ) {
                (true, false, _) => self.run_to_incident(&all[next..])?,
                (true, true, true) => self.first_suspect(&all[next..])?,
                _ => (1, self.shows_the_bug(all[next])?),
            };
            next += ran;
            if is_the_bug {
                self.faults = all[next - 1].1.into();
                return Ok(Some((next - 1) / plans.len()));
            }
        }
        Ok(None)
    }

    fn is_out_of_time(&self) -> bool {
        self.steps_left == 0 || Instant::now() > self.deadline
    }
}
