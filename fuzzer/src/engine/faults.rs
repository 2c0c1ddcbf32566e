//! The search over faults.
//!
//! It is a second worker on the same thread, with a target of its own, so that a failed call never spoils a process that
//! ordinary inputs run in. It takes in every corpus entry, fails each new context once in each way, keeps the cases
//! that reach new edges, and then mutates inputs and plans together.

use super::intake::Origin;
use super::random::Choices;
use super::worker::Worker;
use crate::abi::faults::{Effect, Fault, Reached, fault, trace};
use crate::abi::request;
use crate::exec::{Batch, Ending, MAX_BATCH_BYTES, Options, Results, Until};
use crate::fault::{kind_of, loss};
use crate::model::Mode;
use anyhow::Result;
use libafl::state::HasRand;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Instant;

/// Every run of this worker's has these [`request`] flags.
pub const ARMED: u32 = request::FAULTS | request::BUDGET;
const MAX_PLANNED: usize = 3;
const MAX_UNSWEPT: usize = 4096;
const MAX_SWEEP: usize = 256;
/// The slices that an entry gets, the first time, for failing each of its contexts.
const COVERING_SLICES: u64 = 8;
/// Of this many contexts, the one that has been failed least is chosen.
const CONTESTANTS: usize = 3;
/// Runs that end their process get one part in this many of the cost. Past that, contexts that mostly do so are spared.
const FATAL_SHARE: u64 = 5;

/// What all of a target's workers have reached, with a bit for each way in which it has been made to fail.
#[derive(Default)]
pub struct Tried(Mutex<FxHashMap<u64, u64>>);

impl Tried {
    /// How many contexts have been reached, and how many of them tried.
    pub fn counts(&self) -> (usize, usize) {
        let all = self.0.lock().unwrap();
        (all.len(), all.values().filter(|&&ways| ways != 0).count())
    }
}

fn way(fault: &Fault) -> u64 {
    1 << (fault.effect + if fault.flags & fault::LASTS != 0 { 32 } else { 0 })
}

#[derive(Default)]
pub struct FaultSearch {
    /// Cases that may reach contexts which have not been tried.
    unswept: VecDeque<(Vec<u8>, Vec<Fault>)>,
    /// For each context: how often it has been failed, and how often that ended the process.
    failed: FxHashMap<u64, (u64, u64)>,
    cost: u64,
    fatal_cost: u64,
    /// What the parent reaches after its own faults, and those as they fired.
    reached: Vec<Reached>,
    pub fired: Vec<Fault>,
}

impl FaultSearch {
    /// One that is not in the corpus is dropped if many wait.
    pub fn queue(&mut self, input: &[u8], plan: &[Fault], is_entry: bool) {
        if is_entry || self.unswept.len() < MAX_UNSWEPT && input.len() < MAX_BATCH_BYTES / 64 {
            self.unswept.push_back((input.into(), plan.into()));
        }
    }

    pub fn charge(&mut self, fired: &[Fault], cost: u64, was_fatal: bool) {
        (self.cost, self.fatal_cost) = (self.cost + cost, self.fatal_cost + cost * u64::from(was_fatal));
        for fault in fired {
            let (times, fatal) = self.failed.entry(fault.context).or_default();
            (*times, *fatal) = (*times + 1, *fatal + u64::from(was_fatal));
        }
    }

    /// `allowance` is how many more of the batch's runs may be likely to end their process.
    fn draw(&self, random: &mut impl Choices, allowance: &mut u64) -> Option<Fault> {
        let contestants = (0..CONTESTANTS).filter_map(|_| random.pick(&self.reached));
        let with_record =
            contestants.map(|reached| (reached, self.failed.get(&reached.context).copied().unwrap_or_default()));
        let is_fatal = |(times, fatal): (u64, u64)| fatal * FATAL_SHARE > times;
        let affordable = with_record.filter(|(_, record)| *allowance > 0 || !is_fatal(*record));
        let (&chosen, record) = affordable.min_by_key(|(_, (times, _))| *times)?;
        *allowance -= u64::from(is_fatal(record));
        Some(any_fault_at(&chosen, random))
    }
}

fn planned(reached: &Reached, effect: Effect, occurrence: u32, lasts: bool) -> Fault {
    let flags = if lasts { fault::LASTS } else { 0 };
    Fault { context: reached.context, occurrence, amount: 1, effect: effect as u16, flags, ..Fault::default() }
}

fn any_fault_at(reached: &Reached, random: &mut impl Choices) -> Fault {
    let mut effects = Effect::each(reached.allowed);
    let effect = effects.nth(random.under(effects.clone().count())).unwrap_or(Effect::NoMemory);
    let later = if random.one_in(4) { 0 } else { random.under((reached.count - reached.first_after) as usize + 1) };
    let longest = if random.one_in(2) { 8 } else { reached.len.max(1) };
    let fault = planned(reached, effect, reached.first_after + later as u32, effect.may_last() && random.one_in(4));
    Fault { amount: 1 + random.under(longest as usize) as u32, ..fault }
}

impl Worker<'_> {
    /// Lists the contexts that a case reaches once its faults have fired, and returns those faults too.
    fn survey(&mut self, input: &[u8], plan: &[Fault]) -> Result<(Vec<Reached>, Vec<Fault>)> {
        let (mut batch, mut results) = (Batch::from_iter([input]), Results::default());
        batch.set_faults(0, plan, ARMED | request::SURVEY);
        let options = Options::within(self.limits().timeout());
        self.target.fast.run_settled(&mut batch, &options, &mut results)?;
        let (fired, kinds) = (results.fired(0).into(), &self.target.launch.spec.faults.kinds);
        let is_wanted = |reached: &Reached| {
            (1..=reached.count).contains(&reached.first_after) && kinds.contains(&kind_of(reached.allowed))
        };
        results.reached.retain(is_wanted);
        Ok((results.reached, fired))
    }

    /// For a case that was cut short, and may have waited for its retry since before that hang was found.
    pub fn is_known_hang(&mut self, input: &[u8], plan: &[Fault]) -> Result<bool> {
        if plan.is_empty() {
            return Ok(false);
        }
        let (mut batch, mut results) = (Batch::from_iter([input]), Results::default());
        batch.set_faults(0, plan, ARMED);
        let timeout = self.pace.timeout(std::time::Duration::ZERO, self.limits().timeout());
        self.target.fast.run(&mut batch, &Options::within(timeout), &mut results)?;
        Ok(results.outcomes[0].ending == Ending::TimedOut && self.triage.is_known_hang(results.report(0)))
    }

    pub fn has_unswept(&self) -> bool {
        self.faults.as_ref().is_some_and(|search| !search.unswept.is_empty())
    }

    /// Fails the contexts of one waiting case in each way that is new. Returns whether any case was waiting.
    pub fn sweep(&mut self) -> Result<bool> {
        let Some((input, plan)) = self.faults.as_mut().and_then(|search| search.unswept.pop_front()) else {
            return Ok(false);
        };
        let start = Instant::now();
        let (reached, _) = self.survey(&input, &plan)?;
        let (time, tried) = (start.elapsed(), &self.assignment.exchange.tried.0);
        let mut untried = Vec::new();
        for reached in reached.iter().filter(|_| plan.len() < MAX_PLANNED) {
            let ways = *tried.lock().unwrap().entry(reached.context).or_default();
            let once = Effect::each(reached.allowed).map(|effect| planned(reached, effect, reached.first_after, false));
            let lasting = Effect::each(reached.allowed).filter(|effect| effect.may_last());
            let all = once.chain(lasting.map(|effect| planned(reached, effect, reached.first_after, true)));
            untried.extend(all.filter(|fault| ways & way(fault) == 0));
        }
        self.batch.clear();
        for fault in untried.iter().take(MAX_SWEEP.min(MAX_BATCH_BYTES / (input.len() + 1) + 1)) {
            self.batch.push(&input);
            self.batch.set_faults(self.batch.len() - 1, &[&plan[..], &[*fault]].concat(), ARMED);
        }
        if !untried.is_empty() {
            self.run_batch(Origin::Sweep(time))?;
            let ran = self.results.outcomes.len();
            untried[..ran]
                .iter()
                .for_each(|fault| *tried.lock().unwrap().entry(fault.context).or_default() |= way(fault));
            self.faults.iter_mut().filter(|_| ran < untried.len()).for_each(|search| search.queue(&input, &plan, true));
        }
        Ok(true)
    }

    /// Learns where the parent can be failed. The first time, it is failed at each of those places.
    pub fn survey_parent(&mut self, index: usize) -> Result<()> {
        let (input, plan) = (self.parent.0.clone(), self.pool.entries[index].faults.clone());
        let (mut reached, fired) = self.survey(&input, &plan)?;
        reached.retain(|_| plan.len() < MAX_PLANNED);
        if self.pool.entries[index].turns == 0 {
            let room = self.runs_in(COVERING_SLICES, index).min(MAX_BATCH_BYTES / (input.len() + 1));
            let random = self.pool.state.rand_mut();
            self.batch.clear();
            for place in reached.iter().cycle().skip(random.under(reached.len().max(1))).take(room.min(reached.len())) {
                self.batch.push(&input);
                self.batch.set_faults(
                    self.batch.len() - 1,
                    &[&plan[..], &[any_fault_at(place, random)]].concat(),
                    ARMED,
                );
            }
            self.run_batch(Origin::Entry(index))?;
        }
        self.faults.iter_mut().for_each(|search| (search.reached, search.fired) = (reached.clone(), fired.clone()));
        Ok(())
    }

    /// Gives most of the batch's mutants other plans than their parent's, and adds the parent itself under a few.
    pub fn mutate_plans(&mut self, index: usize) {
        let Some(search) = &self.faults else { return };
        let (own, random, mutants) = (&self.pool.entries[index].faults, self.pool.state.rand_mut(), self.batch.len());
        for _ in
            (0..mutants / 8).filter(|_| !search.reached.is_empty() && self.parent.0.len() * mutants < MAX_BATCH_BYTES)
        {
            self.batch.push(&self.parent.0);
        }
        let mut plan = Vec::new();
        let allowance =
            &mut (search.cost / FATAL_SHARE).saturating_sub(search.fatal_cost).div_ceil(super::cost::FORK).min(16);
        for slot in 0..self.batch.len() {
            plan.clone_from(own);
            let choice = if slot < mutants { random.under(8) } else { 5 + random.under(3) };
            match (choice, plan.last_mut()) {
                (0..4, Some(_)) | (0, None) => {}
                (4, Some(last)) => {
                    last.occurrence = (last.occurrence + random.under(5) as u32).saturating_sub(2).max(1)
                }
                (7, None) => {
                    plan.extend([search.draw(random, allowance), search.draw(random, allowance)].into_iter().flatten())
                }
                _ => plan.extend(search.draw(random, allowance)),
            }
            self.batch.set_faults(slot, &plan, ARMED);
        }
    }

    /// Has the triage look at runs that ended well, and yet may have leaked or lost something.
    pub fn check_quiet_runs(&mut self, batch: &Batch, results: &Results) -> Result<()> {
        let faulted = (0..results.outcomes.len())
            .filter(|&slot| results.outcomes[slot].uneventful && !results.fired(slot).is_empty());
        let mut suspects: Vec<_> = match self.target.mode() {
            Mode::Harness => faulted
                .filter(|&slot| results.outcomes[slot].may_leak() && crate::triage::can_leak(&self.target))
                .collect(),
            _ => {
                let may_have_lost = |&slot: &usize| {
                    results.outcomes[slot].ending == Ending::Exited(0)
                        || results.trace(slot).flags & trace::DESTROYED != 0
                };
                faulted.filter(may_have_lost).collect()
            }
        };
        if self.target.mode() != Mode::Harness && !suspects.is_empty() {
            let (mut plain, mut without) =
                (suspects.iter().map(|&slot| batch.input(slot)).collect::<Batch>(), Results::default());
            plain.arm(&[], request::FAULTS);
            self.target.fast.run(
                &mut plain,
                &Options::within(self.limits().timeout()).until(Until::Interrupted),
                &mut without,
            )?;
            let mut plain = (0..without.outcomes.len()).map(|slot| without.trace(slot));
            suspects.retain(|&slot| plain.next().is_some_and(|plain| loss::may_differ(&results.trace(slot), &plain)));
        }
        suspects.into_iter().try_for_each(|slot| {
            self.triage.check_suspect(
                &mut self.target,
                crate::triage::SuspectRun {
                    input: batch.input(slot),
                    faults: results.fired(slot),
                    is_new: results.outcomes[slot].is_new(),
                },
            )
        })
    }
}
