//! The three ways in which a technique takes part in the search, and the pipeline that holds the techniques.

use super::corpus::Form;
use super::evaluate::Evaluated;
use super::origin::Origin;
use super::random::Choices;
use super::search::{BatchExecutor, Fuzzer, Search};
use super::state::{State, Turn};
use crate::exec::Batch;
use anyhow::Result;
use libafl::Error;
use libafl::corpus::HasCurrentCorpusId;
use libafl::events::NopEventManager;
use libafl::stages::{Restartable, Stage, StagesTuple};
use libafl::state::{HasMaxSize, HasRand};

/// After its first turn, an entry is mutated in its shortest form in one turn of this many. Using only the shortest
/// forms cost libxml2 about a tenth of its branches in short trials, and never using them cost libyaml 2%.
const SHORTEST_FORM_ODDS: usize = 3;

/// A stage whose unit of work is a batch. It owns its state.
pub trait BatchStage {
    /// Is called once, before the first turn.
    fn start(&mut self, _search: &mut Search) -> Result<()> {
        Ok(())
    }

    /// Is called in each turn. The entry that the scheduler has chosen is `search.state.turn.parent`.
    fn perform(&mut self, _search: &mut Search) -> Result<()> {
        Ok(())
    }

    /// Is called once, after the last turn.
    fn finish(&mut self, _search: &mut Search) -> Result<()> {
        Ok(())
    }
}

/// How the inputs of a batch were made from their parent.
#[derive(Clone, Copy, PartialEq)]
pub enum Mutation {
    /// By chance, so that they are many and each is cheap to lose.
    Random,
    /// With a purpose, so that each should get its best chance.
    Directed,
    /// The target's own mutator will make them, so their bytes are not known yet.
    ByTarget,
}

/// Changes the mutations that other stages have made, before they run.
pub trait PostProcessor {
    /// Is called before a batch is made. Returns how many ordinary runs each of its cases will cost.
    fn prepare(&mut self, _search: &mut Search, _mutation: Mutation) -> usize {
        1
    }

    fn process(&mut self, search: &mut Search, mutation: Mutation, batch: &mut Batch) -> Result<()>;

    /// Is told how many corpus entries the batch gave.
    fn note_finds(&mut self, _mutation: Mutation, _finds: usize) {}
}

/// Sees every batch that any stage runs through [`Search::run`]. It must not call that itself.
pub trait Listener {
    fn before_batch(&mut self, _batch: &mut Batch, _origin: &Origin) {}

    fn after_batch(&mut self, search: &mut Search, batch: &Batch, evaluated: &Evaluated) -> Result<()>;

    /// Does at once whatever it has put off.
    fn flush(&mut self, _search: &mut Search) -> Result<()> {
        Ok(())
    }
}

/// Makes a [`BatchStage`] one of LibAFL's stages.
struct Batched<T>(T);

impl<T: BatchStage> Stage<BatchExecutor, NopEventManager, State, Fuzzer> for Batched<T> {
    fn perform(
        &mut self,
        fuzzer: &mut Fuzzer,
        executor: &mut BatchExecutor,
        state: &mut State,
        _: &mut NopEventManager,
    ) -> Result<(), Error> {
        self.0.perform(&mut executor.search(fuzzer, state)).map_err(|error| executor.hold(error))
    }
}

/// A crash of the target never takes the worker along, so no stage has to resume.
impl<T> Restartable<State> for Batched<T> {
    fn should_restart(&mut self, _: &mut State) -> Result<bool, Error> {
        Ok(true)
    }

    fn clear_progress(&mut self, _: &mut State) -> Result<(), Error> {
        Ok(())
    }
}

/// Any stage that fits Squall's fuzzer, whether it is Squall's or one of LibAFL's own.
pub trait LibaflStage: Stage<BatchExecutor, NopEventManager, State, Fuzzer> + Restartable<State> {}

impl<T: Stage<BatchExecutor, NopEventManager, State, Fuzzer> + Restartable<State>> LibaflStage for T {}

trait OwnStage: LibaflStage {
    fn inner(&mut self) -> &mut dyn BatchStage;
}

impl<T: BatchStage> OwnStage for Batched<T> {
    fn inner(&mut self) -> &mut dyn BatchStage {
        &mut self.0
    }
}

enum Step {
    Own(Box<dyn OwnStage>),
    Stock(Box<dyn LibaflStage>),
}

/// The stages of one worker, in the order in which they run in each turn.
#[derive(Default)]
pub struct Stages(Vec<Step>);

impl Stages {
    pub fn own(&mut self) -> impl Iterator<Item = &mut dyn BatchStage> {
        self.0.iter_mut().filter_map(|step| if let Step::Own(stage) = step { Some(stage.inner()) } else { None })
    }
}

impl StagesTuple<BatchExecutor, NopEventManager, State, Fuzzer> for Stages {
    fn perform_all(
        &mut self,
        fuzzer: &mut Fuzzer,
        executor: &mut BatchExecutor,
        state: &mut State,
        manager: &mut NopEventManager,
    ) -> Result<(), Error> {
        let index = state.current_corpus_id()?.ok_or_else(|| Error::illegal_state("no entry has been chosen"))?.0;
        let is_short = state.entries[index].turns > 0 && state.rand_mut().one_in(SHORTEST_FORM_ODDS);
        let parent = state.parent(index, if is_short { Form::Shortest } else { Form::AsFound });
        state.turn = Turn { parent, ..Turn::default() };
        for step in &mut self.0 {
            let stage: &mut dyn LibaflStage = match step {
                Step::Own(stage) => &mut **stage,
                Step::Stock(stage) => &mut **stage,
            };
            state.set_max_size(executor.dispatcher.limits().max_len);
            if stage.should_restart(state)? {
                stage.perform(fuzzer, executor, state, manager)?;
            }
            stage.clear_progress(state)?;
            if state.turn.is_preempted {
                return Ok(());
            }
        }
        state.entries[index].turns += 1;
        Ok(())
    }
}

/// The post-processors and listeners of one worker, each in the order in which they are called.
#[derive(Default)]
pub struct Hooks {
    pub post_processors: Vec<Box<dyn PostProcessor>>,
    pub listeners: Vec<Box<dyn Listener>>,
}

/// What the techniques add their parts to when a worker starts.
#[derive(Default)]
pub struct Pipeline {
    pub stages: Stages,
    pub hooks: Hooks,
}

impl Pipeline {
    pub fn stage(&mut self, stage: impl BatchStage + 'static) {
        self.stages.0.push(Step::Own(Box::new(Batched(stage))));
    }

    /// Adds one of LibAFL's own stages. It runs one case at a time, so it is for trying an idea and not for speed.
    #[cfg_attr(not(test), expect(dead_code, reason = "no stock stage has earned a lasting place"))]
    pub fn stock_stage(&mut self, stage: impl LibaflStage + 'static) {
        self.stages.0.push(Step::Stock(Box::new(stage)));
    }

    pub fn post_processor(&mut self, post_processor: impl PostProcessor + 'static) {
        self.hooks.post_processors.push(Box::new(post_processor));
    }

    pub fn listener(&mut self, listener: impl Listener + 'static) {
        self.hooks.listeners.push(Box::new(listener));
    }
}
