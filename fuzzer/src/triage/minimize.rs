//! Finds the smallest case that shows the same bug, and measures how often it does.
//!
//! Candidates run on the fast executor and are judged by their signatures. Only the result is examined, and if that
//! turns out to be another bug the search is repeated, examining each step.

use super::examine::{Examiner, TWIN_SLOWDOWN};
use super::report;
use super::shrink::{Judge, shrink};
use super::signature::signature;
use crate::model::{Case, Kind, Make, Mode, Reproduction, Variant};
use crate::store::Evidence;
use crate::target::{Ending, Options, Target};
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// A candidate gets this many times what the original took. One for a hang has to last this share of the timeout.
const SLOWDOWN: u32 = 20;
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(100);
/// Each step towards a shorter hang takes a timeout, so there are only so many: the quick ones, and the examined ones.
const SLOW_STEPS: [u32; 2] = [24, 3];
const QUIET_RUNS: usize = 8;
/// See [`shrink`]: with a process for each run, and without.
const THOROUGH_BELOW: [usize; 2] = [16, 256];

pub struct Minimized {
    /// None if the case did not show the bug at all.
    pub evidence: Option<Evidence>,
    /// Bugs that candidates ran into.
    pub others: Vec<Evidence>,
}

struct Search<'a> {
    target: &'a mut Target,
    examiner: &'a mut Examiner,
    wanted: &'a Evidence,
    variant: Variant,
    timeout: Duration,
    /// Whether each signature has turned out to be the bug. None once they are not trusted.
    verdicts: Option<FxHashMap<u64, bool>>,
    /// A harness with a mutator of its own may rely on getting nothing else, so its other failures prove nothing.
    takes_any_input: bool,
    /// The last batch got far before anything went wrong, so the next is worth a process of its own.
    is_quiet: bool,
    steps_left: u32,
    deadline: Instant,
    others: Vec<Evidence>,
}

fn is_slow(kind: Kind) -> bool {
    matches!(kind, Kind::Hang | Kind::OutOfMemory)
}

/// Runs the evidence's case several times. None if it never shows the bug.
pub fn measure(
    target: &mut Target,
    examiner: &mut Examiner,
    wanted: &Evidence,
    tries: u32,
) -> Result<Option<Evidence>> {
    let tries = if is_slow(wanted.diagnosis.kind) { 1 } else { tries };
    let mut shown = Vec::new();
    for _ in 0..tries {
        let bugs = examiner.examine(target, &wanted.case)?.bugs;
        shown.extend(bugs.into_iter().find(|bug| bug.diagnosis.key == wanted.diagnosis.key));
    }
    let reproduction = Reproduction { tries, failures: shown.len() as u32 };
    Ok(shown.pop().map(|evidence| Evidence { reproduction, ..evidence }))
}

pub fn minimize(
    target: &mut Target,
    examiner: &mut Examiner,
    wanted: &Evidence,
    time: Duration,
    tries: u32,
) -> Result<Minimized> {
    let (kind, limit, deadline) = (wanted.diagnosis.kind, target.launch.spec.limits.timeout(), Instant::now() + time);
    let (mut variant, mut timeout) = (Variant::Fast, (limit / SLOWDOWN).max(SHORTEST_TIMEOUT).min(limit));
    if !is_slow(kind) {
        let start = Instant::now();
        let examination = examiner.examine(target, &wanted.case)?;
        timeout = (start.elapsed() * SLOWDOWN).max(SHORTEST_TIMEOUT).min(limit * TWIN_SLOWDOWN);
        variant = examination.cheapest;
    }
    let thorough_below = THOROUGH_BELOW[usize::from(
        (matches!(target.mode(), Mode::Harness | Mode::Rewind) || target.launch.spec.make == Make::LibFuzzer)
            && kind != Kind::Leak,
    )];
    let takes_any_input = !target.fast.has(crate::abi::traits::CUSTOM_MUTATOR);
    let verdicts = Some(FxHashMap::default());
    let mut search = Search {
        target,
        examiner,
        wanted,
        variant,
        timeout,
        verdicts,
        takes_any_input,
        is_quiet: false,
        steps_left: 0,
        deadline,
        others: Vec::new(),
    };
    for slow_steps in SLOW_STEPS {
        search.steps_left = if is_slow(kind) { slow_steps } else { u32::MAX };
        let input = shrink(wanted.case.input.clone(), thorough_below, &mut search)?;
        if input == wanted.case.input {
            break;
        }
        let smaller = Evidence { case: Case { input, ..wanted.case.clone() }, ..wanted.clone() };
        // A smaller case that fails only now and then is no gain.
        if let Some(evidence) =
            measure(search.target, search.examiner, &smaller, tries)?.filter(Evidence::is_reproducible)
        {
            return Ok(Minimized { evidence: Some(evidence), others: search.others });
        }
        search.verdicts = None;
    }
    let evidence = match is_slow(kind) {
        true => Some(wanted.clone()),
        false => measure(search.target, search.examiner, wanted, tries)?,
    };
    Ok(Minimized { evidence, others: search.others })
}

impl Search<'_> {
    fn shows_the_bug(&mut self, input: &[u8]) -> Result<bool> {
        let case = Case { input: input.into(), earlier: self.wanted.case.earlier.clone() };
        let mut is_there = false;
        for bug in self.examiner.examine(self.target, &case)?.bugs {
            if bug.diagnosis.key == self.wanted.diagnosis.key {
                is_there = true;
            } else if self.takes_any_input && self.others.iter().all(|other| other.diagnosis.key != bug.diagnosis.key) {
                self.others.push(bug);
            }
        }
        Ok(is_there)
    }

    /// Runs candidates until one goes wrong. Returns how many ran, and whether the last shows the bug.
    fn run_to_incident(&mut self, candidates: &[Vec<u8>]) -> Result<(usize, bool)> {
        let options = Options {
            until_incident: true,
            together: self.is_quiet && !is_slow(self.wanted.diagnosis.kind),
            ..Options::within(self.timeout)
        };
        let results = self.target.variant(self.variant).run_inputs(candidates.iter().map(Vec::as_slice), &options)?;
        self.is_quiet = results.incidents.first().is_none_or(|incident| incident.slot >= QUIET_RUNS);
        let Some(incident) = results.incidents.first() else { return Ok((candidates.len(), false)) };
        let (input, ending) = (&candidates[incident.slot], results.outcomes[incident.slot].ending);
        let was_stopped = matches!(ending, Ending::TimedOut | Ending::OverMemory);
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

impl Judge for Search<'_> {
    fn first_failing(&mut self, candidates: &[Vec<u8>]) -> Result<Option<usize>> {
        // Neither a leak nor a crash that needs earlier inputs shows in an ordinary run.
        let must_examine = self.wanted.diagnosis.kind == Kind::Leak || !self.wanted.case.earlier.is_empty();
        let mut next = 0;
        while next < candidates.len() && !self.is_out_of_time() {
            let (ran, is_the_bug) = match must_examine {
                true => (1, self.shows_the_bug(&candidates[next])?),
                false => self.run_to_incident(&candidates[next..])?,
            };
            next += ran;
            if is_the_bug {
                return Ok(Some(next - 1));
            }
        }
        Ok(None)
    }

    fn is_out_of_time(&self) -> bool {
        self.steps_left == 0 || Instant::now() > self.deadline
    }
}
