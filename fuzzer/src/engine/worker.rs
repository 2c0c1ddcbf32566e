//! One worker: its state, and its loop.

use super::checksums::Checksums;
use super::climb::Climber;
use super::cost::Costs;
use super::coverage::Coverage;
use super::exchange::{Budget, Exchange, Tally};
use super::faults::{ARMED, FaultSearch};
use super::grammar::Grammar;
use super::havoc::{Havoc, Recipe};
use super::intake::Origin;
use super::operands::Operands;
use super::opinions::Opinions;
use super::pace::Pace;
use super::pool::Pool;
use super::schedule::Schedule;
use super::tokens::Vocabulary;
use super::twin::TwinQueue;
use crate::abi::faults::Fault;
use crate::abi::request;
use crate::exec::{Batch, Launch, MAX_BATCH_BYTES, Options, Probe, Results, Target, Until};
use crate::model::{Limits, Variant};
use crate::sys::Stop;
use crate::triage::{FailedRun, MINIMIZING_TIME, Recorder, TWIN_SLOWDOWN, Triage};
use anyhow::Result;
use libafl::HasMetadata;
use libafl::mutators::Tokens;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

/// The share of a thread's time that goes to faults. Their runs are slower, and the rest keeps half of the speed.
const FAULT_SHARE: f64 = 0.42;
/// A step that takes longer has confirmed a finding, for which its worker should not have to sit out.
const LONGEST_CHARGE: std::time::Duration = std::time::Duration::from_millis(250);

const REST: std::time::Duration = std::time::Duration::from_millis(10);
const MAX_RESTS: u32 = 3000;

#[derive(Clone)]
pub struct Assignment<'a> {
    pub index: usize,
    /// The index of the worker that searches over faults beside this one, if one does.
    pub partner: Option<usize>,
    pub rng_seed: u64,
    pub launch: Arc<Launch>,
    pub recorder: &'a Arc<Recorder>,
    pub exchange: &'a Exchange,
    pub budget: &'a Budget,
    pub stop: &'a Stop,
    pub dictionary: &'a [Vec<u8>],
    pub words: &'a [Vec<u8>],
    /// Replay the open findings first, because the target has been rebuilt.
    pub recheck: bool,
}

pub(super) struct Worker<'a> {
    pub assignment: Assignment<'a>,
    pub target: Target,
    pub triage: Triage,
    pub costs: Costs,
    pub pace: Pace,

    pub pool: Pool,
    pub coverage: Coverage,
    pub schedule: Schedule,
    pub havoc: Havoc,
    pub operands: Operands,
    pub checksums: Checksums,
    pub climber: Climber,
    pub vocabulary: Vocabulary,
    pub twin: TwinQueue,
    pub opinions: Opinions,
    pub grammar: Option<Grammar>,
    /// Only in the worker that searches over faults.
    pub faults: Option<FaultSearch>,

    pub batch: Batch,
    /// The input that the batch was made from, and where that last changed.
    pub parent: (Vec<u8>, Range<usize>),
    /// How each input in the batch was made, if by havoc.
    pub recipes: Vec<Recipe>,
    pub results: Results,

    spare_counters: usize,
    pub past: Past,
    pub tally: Tally,
}

#[derive(Default)]
pub(super) struct Past {
    /// How far into the exchange's list this worker has read.
    pub imported: usize,
    /// How long that list was when this worker started.
    pub born: usize,
    pub batches: u64,
    pub cost: u64,
    pub cost_at_last_edge: u64,
}

/// Fuzzes until the budget is spent or a stop is requested. `on_start` is called once the target has started.
pub fn work(assignment: Assignment, on_start: impl FnOnce() -> Result<()>) -> Result<()> {
    let (launch, stop, budget) = (assignment.launch.clone(), assignment.stop, assignment.budget);
    let mut target = Target::start(launch.clone(), stop)?;
    target.also()?;
    target.pair()?;
    let start_partner = |index| -> Result<_> {
        let assignment = Assignment { index, rng_seed: !assignment.rng_seed, ..assignment.clone() };
        Worker::new(assignment, Target::start_for_faults(launch, stop)?, Some(FaultSearch::default()))
    };
    let partner = assignment.partner.map(start_partner).transpose()?;
    on_start()?;
    let mut worker = Worker::new(assignment, target, None)?;
    if worker.assignment.recheck {
        worker.triage.recheck(&mut worker.target)?;
    }
    worker.run_seeds()?;
    worker.run_twin(true)?;
    let mut workers = Vec::from_iter([worker].into_iter().chain(partner));
    workers.iter_mut().skip(1).try_for_each(Worker::run_fault_seeds)?;
    let mut spent = [0.0; 2];
    while workers[0].awaits_its_turn() {
        // A campaign with a number of runs has to be repeatable, so it shares those out. Sweeps come first there.
        let is_due = |partner: &Worker| {
            spent[1] <= FAULT_SHARE * (spent[0] + spent[1]) || budget.is_limited && partner.has_unswept()
        };
        let turn = usize::from(workers.get(1).is_some_and(is_due));
        let (worker, start) = (&mut workers[turn], Instant::now());
        worker.step()?;
        spent[turn] = if budget.is_limited {
            worker.tally.executions as f64
        } else {
            spent[turn] + start.elapsed().min(LONGEST_CHARGE).as_secs_f64()
        };
    }
    for worker in &mut workers {
        while !stop.is_requested() && worker.retry(true)? {}
        worker.run_twin(true)?;
    }
    let Worker { triage, target, .. } = &mut workers[0];
    while (stop.is_requested() || budget.is_spent()) && triage.minimize_next(target, MINIMIZING_TIME)? {}
    Ok(())
}

impl<'a> Worker<'a> {
    fn new(assignment: Assignment<'a>, target: Target, faults: Option<FaultSearch>) -> Result<Self> {
        let (tally, born) = assignment.exchange.legacy(assignment.index);
        let mut worker = Worker {
            triage: Triage::new(assignment.recorder.clone(), &target),
            costs: Costs::new(target.mode(), target.fast.edge_map().total),
            pace: Pace::new(assignment.budget.is_limited, target.launch.spec.limits.timeout()),
            pool: Pool::new(assignment.rng_seed.wrapping_add(tally.executions))?,
            coverage: Coverage::new(target.fast.edge_map().first),
            schedule: Schedule::default(),
            havoc: Havoc::new(),
            operands: Operands::default(),
            checksums: Checksums::default(),
            climber: Climber::default(),
            vocabulary: Vocabulary { words: assignment.words.into(), ..Vocabulary::default() },
            twin: TwinQueue::new(),
            opinions: Opinions::default(),
            grammar: Grammar::of(&target.launch.spec.grammar).filter(|_| faults.is_none()),
            batch: Batch::default(),
            parent: Default::default(),
            recipes: Vec::new(),
            results: Results::default(),
            spare_counters: target.launch.build.spare_counters(),
            past: Past { born, ..Past::default() },
            tally,
            faults,
            target,
            assignment,
        };
        worker.pool.state.add_metadata(Tokens::from(
            [worker.assignment.dictionary, &super::tokens::for_feed(&worker.target.launch)].concat(),
        ));
        worker.report();
        Ok(worker)
    }

    /// Rests while the disk is full, or another target has its core. Returns false if it is to end: the first worker of a
    /// target stays until the campaign stops, and any other gives its memory back after a long rest.
    fn awaits_its_turn(&self) -> bool {
        let (Assignment { index, exchange, stop, budget, .. }, mut rests) = (&self.assignment, 0);
        while !stop.is_requested() && !budget.is_spent() && (*index == 0 || rests < MAX_RESTS) {
            let has_core = *index < exchange.cores.load(std::sync::atomic::Ordering::Relaxed);
            if has_core && !crate::store::full_disk::is_full() {
                return true;
            }
            rests += u32::from(!has_core);
            std::thread::sleep(REST);
        }
        false
    }

    fn step(&mut self) -> Result<()> {
        self.take_arrivals()?;
        self.import()?;
        if !self.sweep()? {
            self.fuzz_one_entry()?;
        }
        self.generate()?;
        self.climb()?;
        self.retry(false)?;
        self.polish()
    }

    /// Gives the batch's last input these faults.
    pub fn plan_last(&mut self, plan: &[Fault]) {
        if !plan.is_empty() {
            self.batch.set_faults(self.batch.len() - 1, plan, ARMED);
        }
    }

    pub fn limits(&self) -> Limits {
        self.target.launch.spec.limits
    }

    pub fn report(&mut self) {
        self.tally.mode = Some(self.target.mode());
        self.tally.mode_reason = self.target.fast.mode_reason().map(String::from);
        (self.tally.edges, self.tally.unstable_edges) = (self.coverage.covered(), self.coverage.unstable());
        (self.tally.total_edges, self.tally.replies) =
            (self.target.fast.edge_map().total.saturating_sub(self.spare_counters), self.coverage.replies());
        self.assignment.exchange.report(self.assignment.index, &self.tally);
    }

    /// Minimises a finding, if there is time for it.
    fn polish(&mut self) -> Result<()> {
        if self.faults.is_none()
            && self.assignment.recorder.next_is_slow().is_some_and(|is_slow| self.pace.may_polish(is_slow))
        {
            let start = Instant::now();
            self.triage.minimize_next(&mut self.target, self.pace.polishing_turn())?;
            self.pace.note_polishing(start.elapsed());
        }
        Ok(())
    }

    /// Runs some of what other workers have found. Returns whether there was any.
    pub fn import(&mut self) -> Result<bool> {
        let limit = 8 * MAX_BATCH_BYTES / self.limits().max_len.max(1 << 17) + 1;
        let inputs = self.assignment.exchange.collect(
            (self.assignment.index, self.past.born),
            self.faults.is_some(),
            &mut self.past.imported,
            limit,
        );
        if inputs.is_empty() {
            return Ok(false);
        }
        self.batch.clear();
        for (_, input, plan) in inputs {
            self.batch.push(&input);
            self.plan_last(&plan);
        }
        self.run_batch(Origin::OtherWorker)?;
        Ok(true)
    }

    /// Runs what waits for the twin, if enough does or `everything` is set.
    pub fn run_twin(&mut self, everything: bool) -> Result<()> {
        if !everything && !self.twin.is_due() {
            return Ok(());
        }
        let mut batch = std::mem::take(&mut self.twin.batch);
        let results = self.on_twin(&mut batch, Options::default())?;
        self.twin.settle(batch, &results.outcomes, self.costs);
        let start = Instant::now();
        self.triage.check_leaks(&mut self.target, &self.twin.take_suspects(everything))?;
        self.tally.twin_seconds += start.elapsed().as_secs_f64();
        self.report();
        Ok(())
    }

    /// Runs a batch on the twin, and logs the comparisons at these sites, or at all if there are none. With sites, the
    /// batch may be cut short.
    pub fn trace(&mut self, batch: &mut Batch, sites: &[u32]) -> Result<Results> {
        if let Some(search) = self.faults.as_ref().filter(|search| !search.fired.is_empty()) {
            batch.arm(&search.fired, request::BY_FINGERPRINT);
        }
        self.on_twin(
            batch,
            Options::default().probe(Probe::Comparisons(sites)).until(if sites.is_empty() {
                Until::Done
            } else {
                Until::Interrupted
            }),
        )
    }

    /// Runs a batch on the twin, and files what the sanitizers say.
    fn on_twin(&mut self, batch: &mut Batch, options: Options) -> Result<Results> {
        let (start, mut results) = (Instant::now(), Results::default());
        let options = Options { timeout: self.limits().timeout() * TWIN_SLOWDOWN, ..options };
        self.target.twin.run(batch, &options, &mut results)?;
        self.sift(Variant::Twin, batch, &results)?;
        self.tally.twin_runs += results.outcomes.len() as u64;
        self.tally.twin_seconds += start.elapsed().as_secs_f64();
        Ok(results)
    }

    pub fn sift(&mut self, variant: Variant, batch: &Batch, results: &Results) -> Result<()> {
        results.incidents.iter().try_for_each(|incident| {
            let (input, ending) = (batch.input(incident.slot), results.outcomes[incident.slot].ending);
            let has_new_edge = self.coverage.note_failure(results.hits(incident.slot));
            let fired =
                if variant == Variant::Fast { results.fired(incident.slot) } else { batch.faults(incident.slot) };
            let run = FailedRun { variant, input, faults: fired, ending, incident, has_new_edge };
            self.triage.check_failure(&mut self.target, run)
        })
    }
}
