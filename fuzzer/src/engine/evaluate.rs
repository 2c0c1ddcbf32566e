//! Runs a batch on the fast variant, and takes in everything that comes of it.
//!
//! The runtime compares each run's counters with the corpus's maximum counts, so only the few runs that it flags as new
//! reach the feedback. For the rest, the cost is a few additions.

use super::corpus::Parent;
use super::cost::{Costs, MILLISECOND};
use super::coverage::count_in;
use super::feedback::{Novelty, RunObserver, RunSummary};
use super::origin::Origin;
use super::random::Choices;
use super::search::Search;
use crate::abi::{Hit, MAX_WATCHED};
use crate::exec::{Batch, Capability, Ending, Incident, Options, Probe, Results, Until};
use crate::model::Variant;
use anyhow::Result;
use libafl::ExecutionProcessor;
use libafl::events::NopEventManager;
use libafl::executors::ExitKind;
use libafl::state::{HasExecutions, HasRand};
use std::time::{Duration, Instant};

/// One run in this many sends its counters, which is how the rarity of edges is known.
const SAMPLE_INTERVAL: usize = 32;
/// All the maximum counts are sent again after this many batches, in case the target has written over them.
const RESEND_INTERVAL: u64 = 256;
/// For a target whose runs take this long, repeating each new case twice would be most of the work. So if such a target
/// has been steady, most of its new cases are believed after one run.
const SLOW: u64 = MILLISECOND;

/// Who passes a new case through the feedback.
#[derive(Clone, Copy, PartialEq)]
pub enum Admission {
    ByFeedback,
    /// A stock stage has LibAFL's fuzzer do that after the run. The batch then has one case.
    ByCaller,
}

/// What came of a batch.
pub struct Evaluated {
    pub origin: Origin,
    pub results: Results,
    /// The slots that brought new coverage, in order.
    pub finds: Vec<Find>,
    /// The runs that were stopped before the full timeout. They are not among the incidents of `results`.
    pub cut_short: Vec<Incident>,
    /// What all the runs cost, and how long they took.
    pub cost: u64,
    pub time: Duration,
    costs: Costs,
    hidden_cost: f32,
    /// With [`Admission::ByCaller`], what the feedback is to be told.
    pub(super) for_caller: Option<RunSummary>,
}

#[derive(Clone, Copy)]
pub struct Find {
    pub slot: usize,
    /// The index of the corpus entry. It is None with [`Admission::ByCaller`].
    pub entry: Option<usize>,
}

impl Default for Evaluated {
    fn default() -> Self {
        let (results, finds, cut_short, cost, time, costs, for_caller) = Default::default();
        Self { origin: Origin::Seed, results, finds, cut_short, cost, time, costs, hidden_cost: 1.0, for_caller }
    }
}

impl Evaluated {
    #[inline]
    pub fn cost_of(&self, batch: &Batch, slot: usize) -> u64 {
        (self.costs.of(&self.results.outcomes[slot], batch.input(slot).len()) as f32 * self.hidden_cost) as u64
    }

    /// Each slot that ran, with whether it brought new coverage.
    #[inline]
    pub fn slots(&self) -> impl Iterator<Item = (usize, bool)> {
        let mut finds = self.finds.iter().peekable();
        (0..self.results.outcomes.len()).map(move |slot| (slot, finds.next_if(|find| find.slot == slot).is_some()))
    }

    /// The inputs that deserve a slow check: the seeds and the finds that passed, and that had no faults.
    pub fn notable_inputs<'a>(&'a self, batch: &'a Batch) -> impl Iterator<Item = &'a [u8]> {
        let is_notable = |&(slot, is_find): &(usize, bool)| {
            (is_find && !self.origin.is_other_worker() || self.origin.is_seed())
                && self.results.outcomes[slot].uneventful
                && self.results.fired(slot).is_empty()
        };
        self.slots().filter(is_notable).map(|(slot, _)| batch.input(slot))
    }

    fn mean_time(&self) -> Duration {
        self.time / self.results.outcomes.len().max(1) as u32
    }
}

/// `results` is only a buffer to fill.
pub fn evaluate(
    search: &mut Search,
    batch: &mut Batch,
    origin: Origin,
    admission: Admission,
    mut results: Results,
) -> Result<Evaluated> {
    let allowed = if origin.has_run_before() { 0 } else { search.dispatcher.assignment.budget.take(batch.len()) };
    let (mut options, mut watched, mut hidden_cost) = (search.dispatcher.full_timeout(), Vec::new(), 1.0);
    if origin.is_generated() {
        batch.truncate(allowed);
        options.until = Until::Interrupted;
    }
    match &origin {
        Origin::Variation(time) => options.timeout = search.dispatcher.timeout.after(*time),
        Origin::Mutation(parent) => {
            let first_sample = search.state.rand_mut().under(SAMPLE_INTERVAL);
            (first_sample..allowed).step_by(SAMPLE_INTERVAL).for_each(|slot| batch.want_hits(slot));
            let entry = &search.state.entries[parent.index];
            watched.extend(entry.features.iter().map(|feature| feature.hit));
            (options.timeout, hidden_cost) = (search.dispatcher.timeout.after(entry.time), entry.hidden_cost);
            options.probe =
                Probe::Watch { below: if watched.is_empty() { 0 } else { entry.shortest.len() }, hits: &watched };
        }
        _ => {}
    }
    let time = run(search, batch, &options, origin.is_generated(), &mut results)?;
    search.dispatcher.assignment.budget.give_back(allowed.saturating_sub(results.outcomes.len()));

    let costs = search.dispatcher.costs;
    let mut evaluated = Evaluated { origin, results, time, costs, hidden_cost, ..Evaluated::default() };
    take_in(search, batch, &mut evaluated, admission)?;
    if let (Origin::Mutation(parent), false) = (&evaluated.origin, evaluated.results.outcomes.is_empty()) {
        update_parent(search, parent, batch, &evaluated, &watched);
    }
    take_in_timeouts(search, batch, &mut evaluated, options.timeout)?;
    search.dispatcher.check_failures(Variant::Fast, batch, &evaluated.results, &mut search.state.coverage)?;
    search.state.effort.note_batch(evaluated.cost);
    if search.state.effort.batches.is_multiple_of(RESEND_INTERVAL) {
        search.state.coverage.send_all(&mut *search.dispatcher.target.fast);
    }
    Ok(evaluated)
}

/// Returns how long the batch took. A case from outside the search runs again if its faults could not fire yet.
fn run(
    search: &mut Search,
    batch: &mut Batch,
    options: &Options,
    is_generated: bool,
    results: &mut Results,
) -> Result<Duration> {
    let (target, coverage) = (&mut search.dispatcher.target, &mut search.state.coverage);
    coverage.send_changes(&mut *target.fast);
    let start = Instant::now();
    if is_generated {
        target.fast.run(batch, options, results)?;
    } else {
        target.fast.run_settled(batch, options, results)?;
    }
    let time = start.elapsed();
    target.brief_twin()?;
    coverage.grow(target.fast.edge_map().limit);
    Ok(time)
}

/// Counts the runs, and passes those that may be worth keeping through the feedback.
fn take_in(search: &mut Search, batch: &Batch, evaluated: &mut Evaluated, admission: Admission) -> Result<()> {
    let (known, mut bytes) = (search.state.entries.len(), 0);
    let judges_all = !evaluated.origin.is_generated() || admission == Admission::ByCaller;
    for slot in 0..evaluated.results.outcomes.len() {
        evaluated.cost += evaluated.cost_of(batch, slot);
        bytes += batch.input(slot).len() as u64;
        if batch.wants_hits(slot) {
            search.state.coverage.note_sample(evaluated.results.hits(slot));
        }
        if evaluated.results.outcomes[slot].is_new() || judges_all {
            judge(search, batch, evaluated, slot, admission)?;
        }
    }
    let outcomes = &evaluated.results.outcomes;
    // An entry with nothing new was not timed alone.
    if search.state.entries.len() > known && !outcomes.iter().any(|outcome| outcome.ending == Ending::TimedOut) {
        let untimed = search.state.entries[known..].iter_mut().filter(|entry| entry.time.is_zero());
        untimed.for_each(|entry| entry.time = evaluated.mean_time());
    }
    if !evaluated.origin.has_run_before() {
        search.dispatcher.tally.executions += outcomes.len() as u64;
        search.dispatcher.tally.input_bytes += bytes;
        *search.state.executions_mut() = search.dispatcher.tally.executions;
    }
    search.dispatcher.report(&search.state.coverage);
    Ok(())
}

#[inline(never)]
fn judge(
    search: &mut Search,
    batch: &Batch,
    evaluated: &mut Evaluated,
    slot: usize,
    admission: Admission,
) -> Result<()> {
    let (outcome, cost) = (evaluated.results.outcomes[slot], evaluated.cost_of(batch, slot));
    let (novelty, time) = match outcome.is_new() && outcome.is_accepted() {
        true => calibrate(search, batch, evaluated, slot)?,
        false => (Novelty::None, Duration::ZERO),
    };
    let is_novel = !matches!(novelty, Novelty::None);
    if !is_novel && evaluated.origin.is_generated() && admission == Admission::ByFeedback {
        return Ok(());
    }
    let (origin, cost) = (evaluated.origin.clone(), search.dispatcher.timeout.cost(cost, time));
    let summary = RunSummary { origin, is_accepted: outcome.is_accepted(), novelty, cost, time };
    if admission == Admission::ByCaller {
        evaluated.finds.extend(is_novel.then_some(Find { slot, entry: None }));
        evaluated.for_caller = Some(summary);
        return Ok(());
    }
    let (case, observers) =
        (search.dispatcher.case_in(batch, &evaluated.results, slot), (RunObserver { summary: Some(summary) }, ()));
    let manager = &mut NopEventManager::new();
    let (_, id) = search.fuzzer.evaluate_execution(search.state, manager, &case, &observers, &ExitKind::Ok, false)?;
    if let Some(id) = id.filter(|id| !search.state.entries[id.0].features.is_empty()) {
        evaluated.finds.push(Find { slot, entry: Some(id.0) });
    }
    Ok(())
}

/// For a run that the runtime has flagged as new: runs its case twice more, to learn what repeats and how long it takes.
fn calibrate(search: &mut Search, batch: &Batch, evaluated: &Evaluated, slot: usize) -> Result<(Novelty, Duration)> {
    let (hits, nothing) = (evaluated.results.hits(slot), Ok((Novelty::None, Duration::ZERO)));
    // What a mutation reaches by itself belongs in the corpus, whatever faults it had when that was found.
    if let Origin::Mutation(parent) = &evaluated.origin
        && !evaluated.results.fired(slot).is_empty()
        && search.state.coverage.is_new(hits)
    {
        search.run(&mut Batch::from_iter([batch.input(slot)]), Origin::Rerun(Some(parent.clone())))?;
    }
    // An earlier slot of this batch may have reached the same edges.
    if !search.state.coverage.is_new(hits) {
        return nothing;
    }
    let mean = evaluated.mean_time();
    if search.dispatcher.timeout.cost(evaluated.cost_of(batch, slot), mean) > SLOW
        && search.state.coverage.spend_trust()
    {
        return Ok((Novelty::Trusted(hits.into()), mean));
    }
    let mut twice = Batch::default();
    for copy in 0..2 {
        twice.push_copy(batch, slot);
        twice.want_hits(copy);
    }
    // If the process is new, the first of the two runs may fill a cache. So runs that differ get a second chance.
    let (mut is_last_chance, options) = (false, search.dispatcher.full_timeout());
    loop {
        let start = Instant::now();
        let again = search.dispatcher.run_aside(&mut twice, &options, &mut search.state.coverage)?;
        if !again.outcomes.iter().all(|outcome| outcome.is_accepted()) {
            return nothing;
        }
        let repeats = [again.hits(0), again.hits(1)];
        if std::mem::replace(&mut is_last_chance, true) || !search.state.coverage.would_unsettle(repeats) {
            return Ok((Novelty::Checked(hits.into(), repeats.map(Vec::from)), start.elapsed() / 2));
        }
    }
}

/// Updates what an entry's mutations cost, and remembers the shortest of them that has all of the entry's features.
fn update_parent(search: &mut Search, parent: &Parent, batch: &Batch, evaluated: &Evaluated, watched: &[Hit]) {
    let (entry, results) = (&mut search.state.entries[parent.index], &evaluated.results);
    let cost = search.dispatcher.timeout.cost(evaluated.cost, evaluated.time);
    entry.cost = (entry.cost + cost / results.outcomes.len() as u64) / 2;
    let is_as_good = |&slot: &usize| {
        let outcome = &results.outcomes[slot];
        // The runtime checks only the first few features.
        let mut rest = watched.iter().skip(MAX_WATCHED);
        outcome.kept_watched()
            && batch.faults(slot) == parent.faults
            && outcome.is_accepted()
            && rest.all(|hit| count_in(results.hits(slot), hit.edge()) >= hit.count())
    };
    let as_good = (0..results.outcomes.len()).filter(is_as_good).map(|slot| batch.input(slot));
    if let Some(input) = as_good.min_by_key(|input| input.len()).filter(|input| input.len() < entry.shortest.len()) {
        entry.shorten_to(input);
    }
}

/// A run that outlasts a shortened `timeout` is no failure yet, so it is moved from the incidents to those cut short.
fn take_in_timeouts(search: &mut Search, batch: &Batch, evaluated: &mut Evaluated, timeout: Duration) -> Result<()> {
    let Results { incidents, outcomes, .. } = &mut evaluated.results;
    let timed_out = |incident: &mut Incident| outcomes[incident.slot].ending == Ending::TimedOut;
    if !incidents.iter_mut().any(timed_out) {
        return Ok(());
    }
    if timeout == search.dispatcher.timeout.full {
        search.dispatcher.timeout.note_timeout();
        return Ok(());
    }
    evaluated.cut_short.extend(incidents.extract_if(.., timed_out));
    search.dispatcher.tally.cut_short += evaluated.cut_short.len() as u64;
    // A run that is cut short takes its process along, so the next timeout has to allow for the parent in a new process.
    if let Origin::Mutation(parent) = &evaluated.origin
        && search.dispatcher.target.fast.has(Capability::Persistent)
        && !batch.has_faults()
    {
        let (start, options) = (Instant::now(), search.dispatcher.full_timeout().fresh().until(Until::Interrupted));
        let alone = &mut Batch::from_iter([&parent.input[..]]);
        if search.dispatcher.run_aside(alone, &options, &mut search.state.coverage)?.incidents.is_empty() {
            search.dispatcher.timeout.note_cold_run(start.elapsed());
        }
    }
    Ok(())
}
