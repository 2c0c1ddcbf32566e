//! One worker: LibAFL's fuzzer, with the state, the executor and the stages that it drives.

use super::budget::Budget;
use super::corpus::new_libafl_state;
use super::coverage::Coverage;
use super::dispatcher::Dispatcher;
use super::exchange::Exchange;
use super::feedback::CoverageFeedback;
use super::mutators::tokens::{self, Vocabulary};
use super::search::{BatchExecutor, Fuzzer, Search};
use super::stage::{Pipeline, Stages};
use super::state::State;
use super::time_shares::TimeShares;
use crate::exec::Capability;
use crate::sys::Stop;
use crate::triage::Recorder;
use anyhow::Result;
use libafl::events::NopEventManager;
use libafl::mutators::Tokens;
use libafl::{Fuzzer as _, HasMetadata};
use std::sync::Arc;

/// What the campaign gives a worker.
#[derive(Clone)]
pub struct Assignment {
    /// The worker's number among those of its target.
    pub index: usize,
    pub rng_seed: u64,
    pub recorder: Arc<Recorder>,
    pub exchange: Arc<Exchange>,
    pub budget: Arc<Budget>,
    pub stop: Stop,
    pub dictionary: Arc<[Vec<u8>]>,
    /// From [`words_in`](super::words_in).
    pub words: Arc<[Vec<u8>]>,
}

pub(super) struct Worker {
    fuzzer: Fuzzer,
    pub state: State,
    pub executor: BatchExecutor,
    stages: Stages,
}

impl Worker {
    pub fn new(mut dispatcher: Dispatcher, Pipeline { stages, hooks }: Pipeline) -> Result<Self> {
        let (assignment, target) = (&dispatcher.assignment, &dispatcher.target);
        let mut state = State {
            libafl: new_libafl_state(assignment.rng_seed.wrapping_add(dispatcher.tally.executions))?,
            entries: Vec::new(),
            coverage: Coverage::new(target.fast.edge_map().first),
            vocabulary: Vocabulary { words: assignment.words.clone(), ..Vocabulary::default() },
            effort: Default::default(),
            time_shares: TimeShares::new(dispatcher.timeout.full),
            turn: Default::default(),
            has_untried_work: false,
        };
        state.add_metadata(Tokens::from([&assignment.dictionary[..], &tokens::for_feed(&target.launch)].concat()));
        let has_coverage = target.fast.has(Capability::Coverage);
        let feedback = CoverageFeedback::new(assignment.exchange.clone(), assignment.index, has_coverage);
        dispatcher.report(&state.coverage);
        let fuzzer = Fuzzer::new(Default::default(), feedback, ());
        Ok(Self { fuzzer, state, executor: BatchExecutor::new(dispatcher, hooks), stages })
    }

    /// Runs the seeds. The corpus then has at least one entry.
    pub fn start(&mut self) -> Result<()> {
        let (mut search, stages) = self.search();
        stages.own().try_for_each(|stage| stage.start(&mut search))?;
        search.flush()
    }

    /// Has the scheduler choose an entry, and takes it through the stages.
    pub fn take_turn(&mut self) -> Result<()> {
        let manager = &mut NopEventManager::new();
        let chosen = self.fuzzer.fuzz_one(&mut self.stages, &mut self.executor, &mut self.state, manager);
        chosen.map(drop).map_err(|error| self.executor.cause_of(error))
    }

    /// Does what the stages have put off.
    pub fn finish(&mut self) -> Result<()> {
        let (mut search, stages) = self.search();
        search.flush()?;
        stages.own().try_for_each(|stage| stage.finish(&mut search))
    }

    pub fn search(&mut self) -> (Search<'_>, &mut Stages) {
        (self.executor.search(&mut self.fuzzer, &mut self.state), &mut self.stages)
    }
}
