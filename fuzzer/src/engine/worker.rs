//! One worker's loop: choose an entry, make a batch from it, run that, and take in the results.

use super::cost::{Costs, MILLISECOND};
use super::coverage::{Coverage, count_in};
use super::exchange::{Budget, Exchange, Tally};
use super::havoc::{Havoc, Recipe};
use super::operands::{self, Operands};
use super::pool::{self, Pool};
use super::random::Choices;
use super::schedule::Schedule;
use super::tokens::Vocabulary;
use super::twin::TwinQueue;
use super::{knob, shrink};
use crate::abi::{self, Hit, traits};
use crate::model::Variant;
use crate::sys::Stop;
use crate::target::{Batch, Ending, Launch, Options, Results, Target, Watch};
use crate::triage::{Desk, Sifter, TWIN_SLOWDOWN};
use anyhow::Result;
use libafl::HasMetadata;
use libafl::mutators::Tokens;
use libafl::observers::CmpValuesMetadata;
use libafl::state::HasRand;
use libafl_bolts::rands::Rand;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// What an entry gets each time it is chosen.
pub const SLICE: u64 = MILLISECOND / 2;
pub const MIN_RUNS: usize = 8;
pub const MAX_BATCH_BYTES: usize = 4 << 20;
/// One run in this many sends its counters, which is how the rarity of edges is known.
const SAMPLE_INTERVAL: usize = 32;
/// Once a target has hung, a mutant gets this long, or ten times what the slowest entry took.
const SHORT_TIMEOUT: Duration = Duration::from_millis(10);
/// Batches between two comparisons of a rewound run with a fresh one, once the early ones have agreed.
const AUDIT_INTERVAL: u64 = 1024;
const MAX_LEARNED_TOKEN: usize = 16;

pub struct Assignment<'a> {
    pub index: usize,
    pub rng_seed: u64,
    pub launch: Arc<Launch>,
    pub desk: &'a Arc<Desk>,
    pub exchange: &'a Exchange,
    pub budget: &'a Budget,
    pub stop: &'a Stop,
    pub dictionary: &'a [Vec<u8>],
    pub words: &'a [Vec<u8>],
    /// Replay the open findings first, because the target has been rebuilt.
    pub recheck: bool,
}

/// Where a batch's inputs came from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Seed,
    /// Seeds of the engine's own, for a campaign with none that work.
    MadeUp,
    /// The campaign's saved corpus.
    Corpus,
    OtherWorker,
    /// Mutants of this entry.
    Entry(usize),
}

pub(super) struct Worker<'a> {
    pub assignment: Assignment<'a>,
    pub target: Target,
    pub pool: Pool,
    pub batch: Batch,
    pub results: Results,
    /// How each input in the batch was made, if by havoc.
    recipes: Vec<Recipe>,
    /// The input that the batch was made from, and where that last changed.
    parent: Vec<u8>,
    focus: std::ops::Range<usize>,
    sifter: Sifter,
    costs: Costs,
    coverage: Coverage,
    schedule: Schedule,
    havoc: Havoc,
    operands: Operands,
    vocabulary: Vocabulary,
    twin: TwinQueue,
    tally: Tally,
    imported: usize,
    batches: u64,
    spent: u64,
    spent_at_last_edge: u64,
    has_hung: bool,
    slowest_entry: Duration,
    stats: [(f64, u64, u64, u64); 4],
    stage: usize,
}

/// Fuzzes until the budget is spent or a stop is requested. `on_start` is called once the target has started.
pub fn work(assignment: Assignment, on_start: impl FnOnce() -> Result<()>) -> Result<()> {
    let target = Target::start(assignment.launch.clone(), assignment.stop)?;
    on_start()?;
    let mut pool = Pool::new(assignment.rng_seed)?;
    pool.state.add_metadata(Tokens::from(assignment.dictionary));
    let mut worker = Worker {
        pool,
        batch: Batch::default(),
        results: Results::default(),
        recipes: Vec::new(),
        parent: Vec::new(),
        focus: 0..0,
        sifter: Sifter::new(assignment.desk.clone()),
        costs: Costs::new(target.mode(), target.fast.total_edges()),
        coverage: Coverage::default(),
        schedule: Schedule::default(),
        havoc: Havoc::new(),
        operands: Operands::default(),
        vocabulary: Vocabulary { words: assignment.words.into(), ..Vocabulary::default() },
        twin: TwinQueue::new(),
        tally: Tally::default(),
        imported: 0,
        batches: 0,
        spent: 0,
        spent_at_last_edge: 0,
        has_hung: false,
        slowest_entry: Duration::ZERO,
        stats: Default::default(),
        stage: 0,
        target,
        assignment,
    };
    worker.report();
    if worker.assignment.recheck {
        worker.sifter.recheck(&mut worker.target)?;
    }
    worker.run_seeds()?;
    worker.run_twin(true)?;
    while worker.goes_on() {
        worker.import()?;
        worker.fuzz_one_entry()?;
    }
    if knob!("dump", 0) > 0.0 {
        worker.havoc.dump();
        eprintln!("stages (s, cost ms, runs, new edges) {:?} entries {} mean len {}", worker.stats.map(|s| (s.0 as f32, s.1 / MILLISECOND, s.2, s.3)), worker.pool.entries.len(), (0..worker.pool.entries.len()).map(|i| worker.pool.input(i).len()).sum::<usize>() / worker.pool.entries.len());
    }
    worker.run_twin(true)
}

impl Worker<'_> {
    fn goes_on(&self) -> bool {
        !self.assignment.stop.is_requested() && !self.assignment.budget.is_spent()
    }

    fn max_len(&self) -> usize {
        self.target.launch.spec.limits.max_len
    }

    fn report(&mut self) {
        (self.tally.mode, self.tally.mode_reason) = (Some(self.target.mode()), self.target.mode_reason().map(String::from));
        (self.tally.edges, self.tally.unstable_edges) = (self.coverage.covered(), self.coverage.unstable());
        self.tally.total_edges = self.target.fast.total_edges();
        self.assignment.exchange.report(self.assignment.index, &self.tally);
    }

    /// Runs some of what other workers have found. Returns whether there was any.
    pub(super) fn import(&mut self) -> Result<bool> {
        let limit = 8 * MAX_BATCH_BYTES / self.max_len().max(1 << 17) + 1;
        let inputs = self.assignment.exchange.collect(self.assignment.index, &mut self.imported, limit);
        if inputs.is_empty() {
            return Ok(false);
        }
        self.batch = inputs.iter().map(|input| &**input).collect();
        self.run_batch(Origin::OtherWorker)?;
        Ok(true)
    }

    fn fuzz_one_entry(&mut self) -> Result<()> {
        let index = self.schedule.choose(self.pool.state.rand_mut(), &self.pool.entries, &self.coverage);
        let turns = self.pool.entries[index].turns;
        // A harness with a mutator of its own may rely on getting nothing else.
        let has_own_mutator = self.target.fast.has(traits::CUSTOM_MUTATOR);
        let mut t = Instant::now();
        if turns == 0 && !has_own_mutator {
            self.stage = 1;
            self.shrink(index)?;
            self.stats[1].0 += t.elapsed().as_secs_f64(); t = Instant::now();
        }
        let is_short = self.pool.state.rand_mut().next_float() < if turns == 0 { knob!("short0", 0.5) } else { knob!("short", 0.5) };
        self.choose_form(index, is_short);
        if turns == 0 || has_own_mutator || turns >= knob!("retrace", 8) as u32 && turns.is_power_of_two() {
            self.stage = 2;
            self.try_operands(index, has_own_mutator)?;
            self.stats[2].0 += t.elapsed().as_secs_f64(); t = Instant::now();
        }
        self.stage = 3;
        self.mutate(index, has_own_mutator)?;
        self.stats[3].0 += t.elapsed().as_secs_f64();
        self.pool.entries[index].turns += 1;
        self.schedule.weigh(index, &self.pool.entries, &self.coverage);
        Ok(())
    }

    fn choose_form(&mut self, index: usize, is_short: bool) {
        let entry = &self.pool.entries[index];
        (self.parent, self.focus) = match is_short {
            true => (entry.shortest.clone(), entry.changed_in_shortest.clone()),
            false => (self.pool.input(index).to_vec(), entry.changed.clone()),
        };
    }

    /// How many mutants of an entry fit into so many slices.
    fn runs_for(&self, index: usize, slices: f64) -> usize {
        // A target that sleeps, or works in code without counters, looks cheap. So batches start small.
        let limit = (self.tally.executions as usize / 8).clamp(MIN_RUNS, abi::MAX_SLOTS);
        ((slices * SLICE as f64 / self.pool.entries[index].cost as f64) as usize).clamp(MIN_RUNS, limit)
    }

    fn mutate(&mut self, index: usize, has_own_mutator: bool) -> Result<()> {
        let (parent, focus) = (self.parent.clone(), self.focus.clone());
        let (runs, max_len) = (self.runs_for(index, knob!("slices", 1)), self.max_len());
        let has_own_crossover = self.target.fast.has(traits::CUSTOM_CROSSOVER);
        self.batch.clear();
        while self.batch.len() < runs && self.batch.byte_len() < MAX_BATCH_BYTES {
            let random = self.pool.state.rand_mut();
            if has_own_crossover && random.one_in(8) {
                let (other, seed) = (random.under(self.pool.entries.len()), random.next() as u32);
                self.batch.push_mutation(&parent, Some(&self.pool.input(other)), seed);
                self.recipes.push(Recipe::default());
            } else if has_own_mutator {
                self.batch.push_mutation(&parent, None, random.next() as u32);
            } else {
                let (mutant, recipe) = self.havoc.mutate(&mut self.pool.state, &self.vocabulary, &parent, focus.clone(), max_len);
                self.batch.push(mutant);
                self.recipes.push(recipe);
            }
        }
        self.run_batch(Origin::Entry(index))
    }

    /// Tries cutting each block alone, and then those that could go together.
    fn shrink(&mut self, index: usize) -> Result<()> {
        let entry = &self.pool.entries[index];
        let rounds = if entry.features.iter().any(|feature| feature.is_new_edge) { knob!("rounds", 2) } else { knob!("rounds0", 1) };
        for round in 0..rounds as u32 {
            self.choose_form(index, true);
            let input = self.parent.clone();
            let blocks = shrink::blocks(input.len(), round);
            if input.len() < 4 || input.len() * blocks.len() > 4 * MAX_BATCH_BYTES || blocks.len() > self.runs_for(index, 16.0) {
                break;
            }
            self.batch.clear();
            blocks.iter().for_each(|block| shrink::push_without(&mut self.batch, &input, std::slice::from_ref(block)));
            self.run_batch(Origin::Entry(index))?;
            let spare = blocks.into_iter().zip(&self.results.outcomes).filter(|(_, outcome)| outcome.kept_watched());
            let spare: Vec<_> = spare.map(|(block, _)| block).rev().collect();
            self.batch.clear();
            (2..=spare.len()).for_each(|count| shrink::push_without(&mut self.batch, &input, &spare[..count]));
            self.run_batch(Origin::Entry(index))?;
        }
        Ok(())
    }

    /// Logs an entry's comparisons on the twin, and tries their operands in it.
    fn try_operands(&mut self, index: usize, has_own_mutator: bool) -> Result<()> {
        let input = self.parent.clone();
        let start = Instant::now();
        let options = Options { log_comparisons: true, optional: true, ..Options::within(self.timeout() * TWIN_SLOWDOWN) };
        let log = self.target.twin.run_inputs([&input[..]], &options)?;
        self.tally.twin_seconds += start.elapsed().as_secs_f64();
        // The entry may have shrunk since the sanitizers saw it.
        for incident in &log.incidents {
            self.sifter.sift(&mut self.target, Variant::Twin, &input, log.outcomes[0].ending, incident, false)?;
        }
        let entry = &mut self.pool.entries[index];
        if let Some(outcome) = log.outcomes.first() {
            let counted = entry.cost as f32 / entry.hidden_cost;
            entry.hidden_cost = (self.costs.from_comparisons(outcome.cost) as f32 / counted).max(1.0);
            entry.cost = (counted * entry.hidden_cost) as u64;
        }
        let focus = self.focus.end;
        let random = self.pool.state.rand_mut();
        let mut hints = self.operands.hints(&log.comparisons, &input, random, &mut self.vocabulary);
        if has_own_mutator {
            // The target's mutator sees only parts of the input, and perhaps decoded ones, so it gets every pair.
            let swapped = |pair: &abi::Comparison| abi::Comparison::new(0, pair.operands, pair.right(), pair.left());
            let unmet = log.comparisons.iter().filter(|pair| pair.left() != pair.right());
            hints.extend(unmet.flat_map(|pair| [*pair].into_iter().chain((pair.operands != abi::operands::CONSTANT).then(|| swapped(pair)))));
            let tokens = (0..8).filter_map(|_| random.pick(self.assignment.dictionary));
            hints.splice(0..0, tokens.map(|token| abi::Comparison::new(0, abi::operands::MEMORY, &[], token)));
            self.target.fast.set_hints(&hints);
            return Ok(());
        }
        self.batch.clear();
        let (limit, max_len) = (self.runs_for(index, knob!("i2s", 4)).max(64), self.max_len());
        operands::apply(&mut hints, &input, focus, limit, max_len, self.pool.state.rand_mut(), &mut self.batch);
        self.pool.state.add_metadata(CmpValuesMetadata { list: operands::for_libafl(&hints) });
        self.run_batch(Origin::Entry(index))
    }

    /// For mutants. Each hang would cost the whole timeout, so after the first they are stopped early, and only those
    /// that went somewhere new are given longer.
    fn timeout(&self) -> Duration {
        let full = self.target.launch.spec.limits.timeout();
        if self.has_hung { full.min(SHORT_TIMEOUT.max(self.slowest_entry * 10)) } else { full }
    }

    /// Runs the batch on the fast variant, and takes in everything that comes of it.
    pub(super) fn run_batch(&mut self, origin: Origin) -> Result<()> {
        let parent = if let Origin::Entry(index) = origin { Some(index) } else { None };
        let allowed = if origin == Origin::OtherWorker { 0 } else { self.assignment.budget.take(self.batch.len()) };
        // Seeds all run, however small the budget.
        if parent.is_some() {
            self.batch.truncate(allowed);
            let first = self.pool.state.rand_mut().under(SAMPLE_INTERVAL);
            (first..allowed).step_by(SAMPLE_INTERVAL).for_each(|slot| self.batch.want_hits(slot));
        }
        let watched: Vec<_> = parent.iter().flat_map(|&index| &self.pool.entries[index].features).map(|feature| feature.hit).collect();
        let below = parent.filter(|_| !watched.is_empty() && knob!("reduce", 1) > 0.0).map_or(0, |index| self.pool.entries[index].shortest.len());
        let timeout = if parent.is_some() { self.timeout() } else { self.target.launch.spec.limits.timeout() };
        let options = Options { optional: parent.is_some(), watch: Watch { below, hits: &watched }, ..Options::within(timeout) };
        let (mut batch, mut results) = (std::mem::take(&mut self.batch), std::mem::take(&mut self.results));
        self.target.fast.run(&mut batch, &options, &mut results)?;
        self.assignment.budget.give_back(allowed.saturating_sub(results.outcomes.len()));
        self.target.brief_twin()?;
        self.coverage.grow(self.target.fast.edge_limit());

        let covered = self.coverage.covered();
        let cost = self.take_in(&batch, &results, origin)?;
        self.stats[self.stage].1 += cost; self.stats[self.stage].2 += results.outcomes.len() as u64; self.stats[self.stage].3 += (self.coverage.covered() - covered) as u64;
        if let Some(index) = parent.filter(|_| !results.outcomes.is_empty()) {
            self.update_parent(index, &batch, &results, &watched, cost)?;
        }
        for incident in &results.incidents {
            let (input, ending) = (batch.input(incident.slot), results.outcomes[incident.slot].ending);
            let has_new_edge = self.coverage.note_failure(results.hits(incident.slot));
            self.has_hung |= ending == Ending::TimedOut;
            self.sifter.sift(&mut self.target, Variant::Fast, input, ending, incident, has_new_edge)?;
        }
        (self.batch, self.results) = (batch, results);
        self.recipes.clear();

        self.spent += cost;
        let staleness = (self.spent - self.spent_at_last_edge) as f64 / self.spent.max(1) as f64;
        self.twin.earn(cost, (staleness * knob!("stale", 2)).min(1.0));
        self.batches += 1;
        if self.batches.is_multiple_of(32) {
            self.havoc.learn();
        }
        let is_audit = self.batches.is_power_of_two() || self.batches.is_multiple_of(AUDIT_INTERVAL);
        if let Some(slot) = self.results.outcomes.iter().rposition(|outcome| is_audit && outcome.uneventful) {
            self.target.audit_rewinding(self.batch.input(slot))?;
        }
        if self.batches.is_multiple_of(256) {
            self.coverage.publish(&self.target.fast);
        }
        self.run_twin(false)
    }

    /// Returns what the batch cost.
    fn take_in(&mut self, batch: &Batch, results: &Results, origin: Origin) -> Result<u64> {
        let hidden_cost = if let Origin::Entry(index) = origin { self.pool.entries[index].hidden_cost } else { 1.0 };
        let has_sanitizer = self.target.twin.has(traits::SANITIZER);
        let is_seed = matches!(origin, Origin::Seed | Origin::Corpus | Origin::MadeUp);
        let (mut total, mut bytes) = (0, 0);
        for (slot, outcome) in results.outcomes.iter().enumerate() {
            let input = batch.input(slot);
            let cost = (self.costs.of(outcome, input.len()) as f32 * hidden_cost) as u64;
            (total, bytes) = (total + cost, bytes + input.len() as u64);
            if batch.wants_hits(slot) {
                self.coverage.note_sample(results.hits(slot));
            }
            let is_kept = outcome.is_new() && outcome.is_accepted() && self.admit(input, results.hits(slot), cost, origin, slot)?;
            // An input that crashes, or that the harness turns down, can still be a start.
            let is_a_start = origin == Origin::MadeUp || origin == Origin::Seed && !outcome.is_accepted() && self.pool.entries.len() < 64;
            if !is_kept && is_a_start {
                let index = self.pool.add(input, Vec::new(), 0..input.len(), cost)?;
                self.schedule.weigh(index, &self.pool.entries, &self.coverage);
            }
            if !has_sanitizer || !outcome.uneventful || origin == Origin::OtherWorker {
            } else if is_kept || is_seed {
                self.twin.require(input, cost);
            } else if self.twin.has_credit() {
                self.twin.offer(input, outcome, cost);
            }
        }
        if origin != Origin::OtherWorker {
            self.tally.executions += results.outcomes.len() as u64;
            self.tally.input_bytes += bytes;
        }
        self.report();
        Ok(total)
    }

    /// Adds an input to the corpus if what was new about its run happens twice more.
    fn admit(&mut self, input: &[u8], hits: &[Hit], cost: u64, origin: Origin, slot: usize) -> Result<bool> {
        if !self.coverage.is_new(hits) {
            return Ok(false);
        }
        let (mut twice, mut again) = (Batch::from_iter([input; 2]), Results::default());
        (0..2).for_each(|slot| twice.want_hits(slot));
        let start = Instant::now();
        self.target.fast.run(&mut twice, &Options::within(self.target.launch.spec.limits.timeout()), &mut again)?;
        for incident in &again.incidents {
            self.sifter.sift(&mut self.target, Variant::Fast, input, again.outcomes[incident.slot].ending, incident, false)?;
        }
        if !again.outcomes.iter().all(|outcome| outcome.is_accepted()) {
            return Ok(false);
        }
        let features = self.coverage.admit(hits, [again.hits(0), again.hits(1)], &self.target.fast);
        if features.is_empty() {
            return Ok(false);
        }
        self.slowest_entry = self.slowest_entry.max(start.elapsed() / 2);
        let has_new_edge = features.iter().any(|feature| feature.is_new_edge);
        if has_new_edge {
            self.spent_at_last_edge = self.spent;
        }
        let mut changed = 0..input.len();
        if let Origin::Entry(parent) = origin {
            changed = pool::difference(&self.parent, input);
            self.pool.entries[parent].finds += u32::from(has_new_edge);
            if has_new_edge && (2..=MAX_LEARNED_TOKEN).contains(&changed.len()) {
                self.vocabulary.learned.add(&input[changed.clone()]);
            }
        }
        if let Some(&recipe) = self.recipes.get(slot) {
            self.havoc.reward(recipe, if has_new_edge { 1.0 } else { knob!("count_reward", 0.1) as f32 });
        }
        let index = self.pool.add(input, features, changed, cost)?;
        self.schedule.weigh(index, &self.pool.entries, &self.coverage);
        if origin != Origin::OtherWorker {
            self.assignment.exchange.publish(self.assignment.index, input, origin != Origin::Corpus);
        }
        Ok(true)
    }

    /// Updates what an entry's mutants cost, and replaces it with the shortest of them that is as good.
    fn update_parent(&mut self, index: usize, batch: &Batch, results: &Results, watched: &[Hit], cost: u64) -> Result<()> {
        let entry = &mut self.pool.entries[index];
        entry.cost = (entry.cost + cost / results.outcomes.len() as u64) / 2;
        let is_as_good = |&slot: &usize| {
            let outcome = &results.outcomes[slot];
            // The runtime checks only the first few.
            let mut rest = watched.iter().skip(abi::MAX_WATCHED);
            outcome.kept_watched() && outcome.is_accepted() && rest.all(|hit| count_in(results.hits(slot), hit.edge()) >= hit.count())
        };
        let shortest = (0..results.outcomes.len()).filter(is_as_good).min_by_key(|&slot| batch.input(slot).len());
        if let Some(input) = shortest.map(|slot| batch.input(slot)).filter(|input| input.len() < entry.shortest.len()) {
            entry.shorten_to(input);
        }
        Ok(())
    }

    /// Runs what waits for the twin, if enough does or `everything` is set.
    fn run_twin(&mut self, everything: bool) -> Result<()> {
        if !everything && !self.twin.is_due() {
            return Ok(());
        }
        let (start, mut results) = (Instant::now(), Results::default());
        let options = Options::within(self.timeout() * TWIN_SLOWDOWN);
        self.target.twin.run(&mut self.twin.batch, &options, &mut results)?;
        for incident in &results.incidents {
            let (input, ending) = (self.twin.batch.input(incident.slot), results.outcomes[incident.slot].ending);
            self.sifter.sift(&mut self.target, Variant::Twin, input, ending, incident, false)?;
        }
        self.twin.settle(&results.outcomes, self.costs);
        self.sifter.sift_leaks(&mut self.target, &self.twin.take_suspects(everything))?;
        self.tally.twin_seconds += start.elapsed().as_secs_f64();
        self.report();
        Ok(())
    }
}
