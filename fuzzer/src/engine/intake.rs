//! Runs a batch on the fast variant, and takes in everything that comes of it.

use super::coverage::{Feature, count_in};
use super::faults::ARMED;
use super::pool;
use super::random::Choices;
use super::worker::Worker;
use crate::abi::faults::{Fault, trace};
use crate::abi::{Hit, MAX_WATCHED};
use crate::exec::{Batch, Capability, Ending, Incident, Options, Probe, Results, Until};
use crate::model::{Mode, Variant};
use anyhow::Result;
use libafl::state::HasRand;
use std::ops::Range;
use std::time::{Duration, Instant};

/// One run in this many sends its counters, which is how the rarity of edges is known.
const SAMPLE_INTERVAL: usize = 32;
const MAX_LEARNED_TOKEN: usize = 16;
/// Of the seeds that crash or are turned down, this many are mutated all the same.
const MAX_FAILED_SEEDS: usize = 64;
/// What a mutation earns when it only takes a known edge more often. A new edge earns 1.
const COUNT_REWARD: f32 = 0.1;
/// Batches between two comparisons of a rewound run with a fresh one, once the early ones have agreed.
const AUDIT_INTERVAL: u64 = 1024;

/// Running a new input twice more is most of the time of a target that takes this long, so one that is steady is mostly believed.
const SLOW: u64 = super::cost::MILLISECOND;

/// Where a batch's inputs came from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Seed,
    /// Seeds of the engine's own, for a campaign with none that work.
    MadeUp,
    /// The campaign's saved corpus.
    Corpus,
    /// More of it, which the twin has seen in an earlier run.
    Backlog,
    Suggested,
    OtherWorker,
    /// A mutant that was stopped early, with the whole timeout.
    Retry,
    /// Mutants of this entry.
    Entry(usize),
    /// One case that took this long, with each fault that has not been tried.
    Sweep(Duration),
}

impl Origin {
    fn has_run_before(self) -> bool {
        matches!(self, Self::OtherWorker | Self::Retry)
    }
}

impl Worker<'_> {
    pub fn run_batch(&mut self, origin: Origin) -> Result<()> {
        let (mut batch, mut results) = (std::mem::take(&mut self.batch), std::mem::take(&mut self.results));
        let allowed = if origin.has_run_before() { 0 } else { self.assignment.budget.take(batch.len()) };
        let (mut options, mut watched) = (Options::within(self.limits().timeout()), Vec::new());
        if self.faults.is_some() {
            batch.arm(if let Origin::Entry(index) = origin { &self.pool.entries[index].faults } else { &[] }, ARMED);
        }
        if let Origin::Sweep(time) = origin {
            batch.truncate(allowed);
            options = Options::within(self.pace.timeout(time, options.timeout)).until(Until::Interrupted);
        }
        // Seeds all run, however small the budget, and get the whole timeout.
        if let Origin::Entry(index) = origin {
            batch.truncate(allowed);
            let first_sample = self.pool.state.rand_mut().under(SAMPLE_INTERVAL);
            (first_sample..allowed).step_by(SAMPLE_INTERVAL).for_each(|slot| batch.want_hits(slot));
            let entry = &self.pool.entries[index];
            watched.extend(entry.features.iter().map(|feature| feature.hit));
            let watch =
                Probe::Watch { below: if watched.is_empty() { 0 } else { entry.shortest.len() }, hits: &watched };
            options =
                Options::within(self.pace.timeout(entry.time, options.timeout)).until(Until::Interrupted).probe(watch);
        }
        let start = Instant::now();
        match self.faults.is_some() && !matches!(origin, Origin::Entry(_) | Origin::Sweep(_)) {
            true => self.target.fast.run_settled(&mut batch, &options, &mut results)?,
            false => self.target.fast.run(&mut batch, &options, &mut results)?,
        }
        let time = start.elapsed();
        self.assignment.budget.give_back(allowed.saturating_sub(results.outcomes.len()));
        self.target.brief_twin()?;
        self.coverage.grow(self.target.fast.edge_map().limit);

        let (known, mean) = (self.pool.entries.len(), time / results.outcomes.len().max(1) as u32);
        let cost = self.take_in(&batch, &results, origin, mean)?;
        // An entry with nothing new was not timed alone.
        if !results.outcomes.iter().any(|outcome| outcome.ending == Ending::TimedOut) {
            let untimed = self.pool.entries[known..].iter_mut().filter(|entry| entry.time.is_zero());
            untimed.for_each(|entry| entry.time = mean);
        }
        if let (Origin::Entry(index), 1..) = (origin, results.outcomes.len()) {
            self.update_parent(index, &batch, &results, &watched, self.pace.cost(cost, time));
        }
        let timed_out = |incident: &mut Incident| results.outcomes[incident.slot].ending == Ending::TimedOut;
        if options.timeout < self.limits().timeout() {
            if matches!(origin, Origin::Entry(_)) && results.incidents.iter_mut().any(timed_out) {
                self.time_cold_run()?;
            }
            for Incident { slot, report, .. } in results.incidents.extract_if(.., timed_out).collect::<Vec<_>>() {
                self.tally.cut_short += 1;
                if !results.fired(slot).is_empty() && self.triage.is_known_hang(&report) {
                    continue;
                }
                self.pace.defer(
                    batch.input(slot),
                    batch.faults(slot),
                    self.coverage.note_cut_short(results.hits(slot)),
                    &report,
                );
            }
        } else if results.incidents.iter_mut().any(timed_out) {
            self.pace.note_timeout();
        }
        self.sift(Variant::Fast, &batch, &results)?;
        if self.faults.is_some() && origin != Origin::OtherWorker {
            self.check_quiet_runs(&batch, &results)?;
        }
        if self.has_other_programs() && origin != Origin::OtherWorker {
            self.ask_others(&batch, &results, cost, time)?;
        }
        self.recipes.clear();
        (self.batch, self.results) = (batch, results);
        self.after_batch(cost)
    }

    /// A run that is cut short takes its process along. This tells what the parent then costs in a new one.
    fn time_cold_run(&mut self) -> Result<()> {
        if self.target.mode() == Mode::Harness && self.faults.is_none() {
            let (start, options) =
                (Instant::now(), Options::within(self.limits().timeout()).fresh().until(Until::Interrupted));
            let (mut alone, mut results) = (Batch::from_iter([&self.parent.0[..]]), Results::default());
            self.target.fast.run(&mut alone, &options, &mut results)?;
            if results.incidents.is_empty() {
                self.pace.note_cold_run(start.elapsed());
            }
            self.sift(Variant::Fast, &alone, &results)?;
        }
        Ok(())
    }

    /// Gives the whole timeout to a mutant that was cut short, if it is time to. Returns whether it was.
    pub fn retry(&mut self, is_last_chance: bool) -> Result<bool> {
        let Some((input, plan)) = self.pace.take_retry(is_last_chance) else { return Ok(false) };
        let start = Instant::now();
        if self.is_known_hang(&input, &plan)? {
            return Ok(true);
        }
        self.batch = Batch::from_iter([&input[..]]);
        self.plan_last(&plan);
        self.run_batch(Origin::Retry)?;
        self.run_twin(true)?;
        self.pace.note_retry(start.elapsed());
        Ok(true)
    }

    /// The chores that come round every so many batches.
    fn after_batch(&mut self, cost: u64) -> Result<()> {
        let past = &mut self.past;
        (past.cost, past.batches) = (past.cost + cost, past.batches + 1);
        // The search has levelled off when half of its time has brought no new edge.
        let staleness = (2.0 * (past.cost - past.cost_at_last_edge) as f64 / past.cost.max(1) as f64).min(1.0);
        self.twin.earn(cost, staleness);
        self.climber.earn(cost, staleness);
        if past.batches.is_multiple_of(32) {
            self.havoc.learn();
        }
        if past.batches.is_multiple_of(256) {
            self.coverage.publish(&mut *self.target.fast);
        }
        if (past.batches.is_power_of_two() || past.batches.is_multiple_of(AUDIT_INTERVAL))
            && self.faults.is_none()
            && let Some(slot) = self.results.outcomes.iter().rposition(|outcome| outcome.uneventful)
        {
            self.target.audit_rewinding(self.batch.input(slot))?;
        }
        self.run_twin(false)
    }

    /// Returns what the batch cost. `mean` is the time of a run in it.
    fn take_in(&mut self, batch: &Batch, results: &Results, origin: Origin, mean: Duration) -> Result<u64> {
        let hidden_cost = if let Origin::Entry(index) = origin { self.pool.entries[index].hidden_cost } else { 1.0 };
        let needs_twin = self.target.has_sanitizer_twin() && origin != Origin::OtherWorker;
        let is_seed = matches!(origin, Origin::Seed | Origin::Corpus | Origin::MadeUp);
        let (mut total, mut bytes) = (0, 0);
        for (slot, outcome) in results.outcomes.iter().enumerate() {
            let input = batch.input(slot);
            let cost = (self.costs.of(outcome, input.len()) as f32 * hidden_cost) as u64;
            (total, bytes) = (total + cost, bytes + input.len() as u64);
            if batch.wants_hits(slot) {
                self.coverage.note_sample(results.hits(slot));
            }
            let fired = results.fired(slot);
            let plan = if fired.is_empty() { &[] } else { batch.faults(slot) };
            let (features, time) = match outcome.is_new() && outcome.is_accepted() {
                true => {
                    if !plan.is_empty()
                        && matches!(origin, Origin::Entry(_))
                        && self.coverage.is_new(results.hits(slot))
                    {
                        self.try_without_faults(input, cost, origin, slot)?;
                    }
                    let (hits, is_slow) = (results.hits(slot), self.pace.cost(cost, mean) > SLOW);
                    match is_slow && self.coverage.is_new(hits) && self.coverage.spend_trust() {
                        true => (self.coverage.admit(hits, [hits; 2], &mut *self.target.fast), mean),
                        false => self.features(input, plan, hits)?,
                    }
                }
                false => Default::default(),
            };
            let is_kept = !features.is_empty();
            // An input that crashes, or that the harness turns down, can still be a start.
            let is_failed_seed =
                origin == Origin::Seed && !outcome.is_accepted() && self.pool.entries.len() < MAX_FAILED_SEEDS;
            // Without coverage, the seeds are all that there is to mutate.
            let is_blind_seed =
                !self.target.fast.has(Capability::Coverage) && !matches!(origin, Origin::Entry(_) | Origin::Retry);
            if is_kept || is_failed_seed || is_blind_seed || origin == Origin::MadeUp {
                let index = self.add_entry((input, plan), features, self.pace.cost(cost, time), origin, slot)?;
                self.pool.entries[index].time = time;
            }
            if let Some(search) = &mut self.faults {
                search.charge(fired, cost, !outcome.uneventful);
                let is_entry = is_kept || origin == Origin::OtherWorker || is_seed;
                if outcome.uneventful && (is_entry || results.trace(slot).flags & trace::NEW_SITE != 0) {
                    search.queue(input, plan, is_entry);
                }
            }
            if (is_kept || is_seed)
                && outcome.uneventful
                && plan.is_empty()
                && origin != Origin::OtherWorker
                && self.has_other_programs()
            {
                self.opinions.required.push(input);
            }
            if needs_twin && outcome.uneventful {
                if is_kept || is_seed || matches!(origin, Origin::Sweep(_)) && fired.len() <= plan.len() {
                    self.twin.require(input, fired, cost);
                } else if self.twin.has_credit() {
                    self.twin.offer(input, fired, outcome, cost);
                }
            }
        }
        if !origin.has_run_before() {
            self.tally.executions += results.outcomes.len() as u64;
            self.tally.input_bytes += bytes;
        }
        self.report();
        Ok(total)
    }

    /// What a mutant reaches by itself belongs in the corpus, whatever faults it had when that was found.
    fn try_without_faults(&mut self, input: &[u8], cost: u64, origin: Origin, slot: usize) -> Result<()> {
        let (mut alone, mut results) = (Batch::from_iter([input]), Results::default());
        self.target.fast.run(&mut alone, &Options::within(self.limits().timeout()), &mut results)?;
        if results.outcomes[0].is_accepted()
            && let (features, time) = self.features(input, &[], results.hits(0))?
            && !features.is_empty()
        {
            let index = self.add_entry((input, &[]), features, cost, origin, slot)?;
            self.pool.entries[index].time = time;
            self.twin.require(input, &[], cost);
            self.faults.iter_mut().for_each(|search| search.queue(input, &[], true));
        }
        self.sift(Variant::Fast, &alone, &results)
    }

    /// What was new about a run, and happens twice more. And how long a run takes.
    fn features(&mut self, input: &[u8], plan: &[Fault], hits: &[Hit]) -> Result<(Vec<Feature>, Duration)> {
        if !self.coverage.is_new(hits) {
            return Ok(Default::default());
        }
        let (mut twice, mut again) = (Batch::from_iter([input; 2]), Results::default());
        (0..2).for_each(|slot| twice.want_hits(slot));
        if self.faults.is_some() {
            twice.arm(plan, ARMED);
        }
        let mut time = Duration::ZERO;
        // If the process is new, the first of the two may fill a cache.
        for _ in 0..2 {
            let start = Instant::now();
            self.target.fast.run(&mut twice, &Options::within(self.limits().timeout()), &mut again)?;
            if !again.outcomes.iter().all(|outcome| outcome.is_accepted()) {
                return self.sift(Variant::Fast, &twice, &again).map(|()| Default::default());
            }
            time = start.elapsed() / 2;
            if !self.coverage.would_unsettle([again.hits(0), again.hits(1)]) {
                break;
            }
        }
        Ok((self.coverage.admit_checked(hits, [again.hits(0), again.hits(1)], &mut *self.target.fast), time))
    }

    fn add_entry(
        &mut self,
        (input, plan): (&[u8], &[Fault]),
        features: Vec<Feature>,
        cost: u64,
        origin: Origin,
        slot: usize,
    ) -> Result<usize> {
        let has_new_edge = features.iter().any(|feature| feature.is_new_edge);
        if has_new_edge {
            self.past.cost_at_last_edge = self.past.cost;
            self.pace.note_new_edge();
        }
        let is_blind_seed = matches!(origin, Origin::Seed | Origin::Corpus | Origin::Suggested)
            && !self.target.fast.has(Capability::Coverage);
        if (!features.is_empty() || is_blind_seed) && origin != Origin::OtherWorker {
            let saved = || plan.iter().map(|fault| self.target.fast.describe_fault(fault)).collect::<Option<Vec<_>>>();
            self.assignment.exchange.publish(
                self.assignment.index,
                input,
                plan,
                (!matches!(origin, Origin::Corpus | Origin::Backlog)).then(saved).flatten(),
            );
        }
        let changed = match origin {
            Origin::Entry(parent) => self.credit(parent, input, has_new_edge, slot),
            _ => 0..input.len(),
        };
        self.vocabulary.records.examine(input, !matches!(origin, Origin::Entry(_)));
        let index = self.pool.add(input, features, changed, cost)?;
        self.pool.entries[index].faults = plan.into();
        self.schedule.weigh(index, &self.pool.entries, &self.coverage);
        Ok(index)
    }

    /// Rewards the parent, the mutations and the piece that gave a new entry. Returns where that piece is.
    fn credit(&mut self, parent: usize, input: &[u8], has_new_edge: bool, slot: usize) -> Range<usize> {
        let changed = pool::difference(&self.parent.0, input);
        self.pool.entries[parent].finds += u32::from(has_new_edge);
        if has_new_edge && (2..=MAX_LEARNED_TOKEN).contains(&changed.len()) {
            self.vocabulary.learned.add(&input[changed.clone()]);
        }
        if let Some(&recipe) = self.recipes.get(slot) {
            self.havoc.reward(recipe, if has_new_edge { 1.0 } else { COUNT_REWARD });
        }
        changed
    }

    /// Updates what an entry's mutants cost, and remembers the shortest of them that is as good.
    fn update_parent(&mut self, index: usize, batch: &Batch, results: &Results, watched: &[Hit], cost: u64) {
        let entry = &mut self.pool.entries[index];
        entry.cost = (entry.cost + cost / results.outcomes.len() as u64) / 2;
        let is_as_good = |&slot: &usize| {
            let outcome = &results.outcomes[slot];
            // The runtime checks only the first few.
            let mut rest = watched.iter().skip(MAX_WATCHED);
            outcome.kept_watched()
                && batch.faults(slot) == entry.faults
                && outcome.is_accepted()
                && rest.all(|hit| count_in(results.hits(slot), hit.edge()) >= hit.count())
        };
        let as_good = (0..results.outcomes.len()).filter(is_as_good).map(|slot| batch.input(slot));
        if let Some(input) = as_good.min_by_key(|input| input.len()).filter(|input| input.len() < entry.shortest.len())
        {
            entry.shorten_to(input);
        }
    }
}
