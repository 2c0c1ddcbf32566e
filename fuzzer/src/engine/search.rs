//! A worker as its stages see it, and as LibAFL's fuzzer does.

use super::cost::{MIN_RUNS, SLICE};
use super::dispatcher::Dispatcher;
use super::evaluate::{self, Admission, Evaluated};
use super::feedback::{CoverageFeedback, Observers};
use super::origin::Origin;
use super::stage::{Hooks, Listener, Mutation, PostProcessor};
use super::state::State;
use crate::abi::{MAX_SLOTS, request};
use crate::exec::{Batch, Ending, Options, Probe, Results, Until};
use crate::model::Case;
use anyhow::Result;
use libafl::executors::{Executor, ExitKind, HasObservers};
use libafl::fuzzer::NopInputFilter;
use libafl::inputs::BytesInputConverter;
use libafl::{Error, StdFuzzer};
use libafl_bolts::tuples::RefIndexable;

/// Any of LibAFL's schedulers that has a default can stand here.
pub type Scheduler = super::scheduler::RarityScheduler;

/// It has no objective, because failures go to triage and not into a corpus of solutions.
pub type Fuzzer = StdFuzzer<Scheduler, CoverageFeedback, BytesInputConverter, NopInputFilter, ()>;

pub struct Search<'a> {
    pub fuzzer: &'a mut Fuzzer,
    pub state: &'a mut State,
    pub dispatcher: &'a mut Dispatcher,
    hooks: &'a mut Hooks,
    latest: &'a mut Evaluated,
}

impl Search<'_> {
    /// Runs a batch on the fast variant, keeps the cases that are new, and hands the failures to triage.
    pub fn run(&mut self, batch: &mut Batch, origin: Origin) -> Result<&Evaluated> {
        self.run_with(batch, origin, Admission::ByFeedback)
    }

    fn run_with(&mut self, batch: &mut Batch, origin: Origin, admission: Admission) -> Result<&Evaluated> {
        self.hooks.listeners.iter_mut().for_each(|listener| listener.before_batch(batch, &origin));
        // The last batch's buffers are used again.
        let spare = std::mem::take(&mut self.latest.results);
        let evaluated = evaluate::evaluate(self, batch, origin, admission, spare)?;
        self.each_listener(|listener, search| listener.after_batch(search, batch, &evaluated))?;
        *self.latest = evaluated;
        Ok(self.latest)
    }

    /// Has `fill` put mutations of the turn's parent into an emptied batch, passes them through the post-processors, and
    /// runs them. `fill` is told how many ordinary runs each mutation will cost.
    pub fn run_mutations(
        &mut self,
        batch: &mut Batch,
        mutation: Mutation,
        fill: impl FnOnce(&mut Self, &mut Batch, usize),
    ) -> Result<&Evaluated> {
        let mut cost = 1;
        self.each_post_processor(|post_processor, search| {
            cost *= post_processor.prepare(search, mutation);
            Ok(())
        })?;
        batch.clear();
        fill(self, batch, cost);
        self.each_post_processor(|post_processor, search| post_processor.process(search, mutation, batch))?;
        let known = self.state.entries.len();
        self.run(batch, Origin::Mutation(self.state.turn.parent.clone()))?;
        let finds = self.state.entries.len() - known;
        self.hooks.post_processors.iter_mut().for_each(|post_processor| post_processor.note_finds(mutation, finds));
        Ok(self.latest)
    }

    /// Has the listeners do at once what they have put off, such as the runs that wait for the twin.
    pub fn flush(&mut self) -> Result<()> {
        self.each_listener(|listener, search| listener.flush(search))
    }

    /// Runs a batch on the twin with the faults of the turn's parent, and logs the comparisons at these sites, or at all
    /// sites if there are none. With sites, the batch may be cut short.
    pub fn log_comparisons(&mut self, batch: &mut Batch, sites: &[u32]) -> Result<Results> {
        if !self.state.turn.fired.is_empty() {
            batch.arm(&self.state.turn.fired, request::BY_FINGERPRINT);
        }
        let until = if sites.is_empty() { Until::Done } else { Until::Interrupted };
        let options = Options::default().probe(Probe::Comparisons(sites)).until(until);
        self.dispatcher.run_on_twin(batch, options, &mut self.state.coverage)
    }

    /// How many mutations of an entry fit into so many [`SLICE`]s.
    pub fn runs_in(&self, slices: u64, index: usize) -> usize {
        // A target that sleeps, or works in code without counters, looks cheap. So batches start small.
        let limit = (self.dispatcher.tally.executions as usize / 8).clamp(MIN_RUNS, MAX_SLOTS);
        ((slices * SLICE / self.state.entries[index].cost.max(1)) as usize).clamp(MIN_RUNS, limit)
    }

    fn each_listener(&mut self, mut call: impl FnMut(&mut dyn Listener, &mut Self) -> Result<()>) -> Result<()> {
        let mut listeners = std::mem::take(&mut self.hooks.listeners);
        let result = listeners.iter_mut().try_for_each(|listener| call(&mut **listener, self));
        self.hooks.listeners = listeners;
        result
    }

    fn each_post_processor(
        &mut self,
        mut call: impl FnMut(&mut dyn PostProcessor, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut post_processors = std::mem::take(&mut self.hooks.post_processors);
        let result = post_processors.iter_mut().try_for_each(|post_processor| call(&mut **post_processor, self));
        self.hooks.post_processors = post_processors;
        result
    }
}

/// What LibAFL's fuzzer holds as its executor. Squall's own stages reach it through a [`Search`]. A stock stage calls
/// it for one case at a time, and each call is a batch of one.
pub struct BatchExecutor {
    pub dispatcher: Dispatcher,
    hooks: Hooks,
    latest: Evaluated,
    observers: Observers,
    /// LibAFL's errors are only text, so an error of Squall's waits here while the fuzzer returns.
    error: Option<anyhow::Error>,
}

impl BatchExecutor {
    pub fn new(dispatcher: Dispatcher, hooks: Hooks) -> Self {
        Self { dispatcher, hooks, latest: Evaluated::default(), observers: Observers::default(), error: None }
    }

    pub fn search<'a>(&'a mut self, fuzzer: &'a mut Fuzzer, state: &'a mut State) -> Search<'a> {
        Search { fuzzer, state, dispatcher: &mut self.dispatcher, hooks: &mut self.hooks, latest: &mut self.latest }
    }

    /// Keeps an error, and returns the error with which to leave LibAFL's fuzzer.
    pub fn hold(&mut self, error: anyhow::Error) -> Error {
        self.error = Some(error);
        Error::shutting_down()
    }

    /// Turns the error with which LibAFL's fuzzer has returned into the error that caused it.
    pub fn cause_of(&mut self, error: Error) -> anyhow::Error {
        self.error.take().unwrap_or_else(|| error.into())
    }
}

impl HasObservers for BatchExecutor {
    type Observers = Observers;

    fn observers(&self) -> RefIndexable<&Observers, Observers> {
        RefIndexable::from(&self.observers)
    }

    fn observers_mut(&mut self) -> RefIndexable<&mut Observers, Observers> {
        RefIndexable::from(&mut self.observers)
    }
}

impl<EM> Executor<EM, Case, State, Fuzzer> for BatchExecutor {
    fn run_target(
        &mut self,
        fuzzer: &mut Fuzzer,
        state: &mut State,
        _: &mut EM,
        case: &Case,
    ) -> Result<ExitKind, Error> {
        let (mut batch, parent) =
            (Batch::default(), state.parent(state.turn.parent.index, super::corpus::Form::AsFound));
        batch.push_case(case, self.dispatcher.limits().max_len);
        let ran =
            self.search(fuzzer, state).run_with(&mut batch, Origin::Mutation(parent), Admission::ByCaller).map(drop);
        ran.map_err(|error| self.hold(error))?;
        self.observers.0.summary = self.latest.for_caller.take();
        Ok(match self.latest.results.outcomes.first().map(|outcome| outcome.ending) {
            Some(Ending::Crashed(_)) => ExitKind::Crash,
            Some(Ending::TimedOut) => ExitKind::Timeout,
            Some(Ending::OverMemory) => ExitKind::Oom,
            _ => ExitKind::Ok,
        })
    }
}
