//! The feedback and the stages, on a fake executor.

use super::dispatcher::Dispatcher;
use super::origin::Origin;
use super::search::Search;
use super::stage::{BatchStage, Pipeline};
use super::stages::{self, Role};
use super::worker::Worker;
use super::{Assignment, Budget, Exchange};
use crate::abi::{Comparison, operands};
use crate::exec::fake::{Behaviour, FakeExecutor, FakeRun};
use crate::exec::{Batch, Capability, Ending};
use crate::model::Case;
use crate::store::Campaign;
use crate::sys::Stopped;
use crate::triage::Recorder;
use libafl::mutators::{HavocScheduledMutator, havoc_mutations};
use libafl::stages::StdMutationalStage;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

const HARNESS: &[Capability] = &[Capability::Coverage, Capability::Persistent];

struct Bench {
    worker: Worker,
    saved: Receiver<Arc<Case>>,
    _folder: tempfile::TempDir,
}

impl Bench {
    fn new(
        capabilities: &[Capability],
        program: fn(FakeRun) -> Behaviour,
        pipeline: fn(&Dispatcher) -> Pipeline,
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let findings = Campaign::take(folder.path()).unwrap().target("fake".as_ref()).findings().unwrap();
        let (to_store, saved) = mpsc::channel();
        let assignment = Assignment {
            index: 0,
            rng_seed: 1,
            recorder: Arc::new(Recorder::new(findings, mpsc::channel().0)),
            exchange: Arc::new(Exchange::new(Vec::new(), None, 1, to_store)),
            budget: Arc::new(Budget::new(Some(300_000))),
            stop: Default::default(),
            dictionary: Default::default(),
            words: Default::default(),
        };
        let twin = FakeExecutor::new(&[Capability::ComparisonLog], program);
        let dispatcher =
            Dispatcher::new(assignment, FakeExecutor::new(capabilities, program).with_twin(twin, folder.path()));
        let pipeline = pipeline(&dispatcher);
        Self { worker: Worker::new(dispatcher, pipeline).unwrap(), saved, _folder: folder }
    }

    fn without_stages(capabilities: &[Capability], program: fn(FakeRun) -> Behaviour) -> Self {
        Self::new(capabilities, program, |_| Pipeline::default())
    }

    fn run(&mut self, inputs: &[&str], origin: Origin) {
        self.worker.search().0.run(&mut Batch::from_iter(inputs.iter().map(|input| input.as_bytes())), origin).unwrap();
    }

    fn mutations(&mut self, inputs: &[&str]) {
        self.run(inputs, Origin::Mutation(self.worker.state.parent(0, super::corpus::Form::AsFound)));
    }

    fn corpus(&self) -> Vec<String> {
        let input =
            |index| String::from_utf8_lossy(&super::corpus::case(&self.worker.state.libafl, index).input).into();
        (0..self.worker.state.entries.len()).map(input).collect()
    }

    fn saved(&self) -> Vec<String> {
        self.saved.try_iter().map(|case| String::from_utf8_lossy(&case.input).into()).collect()
    }

    /// Takes turns until the corpus has so many edges, or the budget is spent. Returns how many edges it has.
    fn search_for(&mut self, edges: usize) -> usize {
        while self.worker.state.coverage.covered() < edges
            && !self.worker.executor.dispatcher.assignment.budget.is_spent()
        {
            self.worker.take_turn().unwrap();
        }
        self.worker.state.coverage.covered()
    }
}

/// Each byte of the input takes the edge with its number. An input that starts with `!` is rejected.
fn edge_for_each_byte(run: FakeRun) -> Behaviour {
    let ending = if run.input.starts_with(b"!") { Ending::Rejected } else { Ending::Returned };
    Behaviour { ending, ..Behaviour::passes(run.input.iter().map(|&byte| byte.into())) }
}

/// Each further byte of `go` at the start of the input takes one more edge.
fn ladder(run: FakeRun) -> Behaviour {
    Behaviour::passes(0..=run.input.iter().zip(b"go").take_while(|(byte, wanted)| byte == wanted).count())
}

#[test]
fn a_case_is_kept_for_a_new_edge_or_a_higher_class_of_count() {
    let mut bench = Bench::without_stages(HARNESS, edge_for_each_byte);
    bench.run(&["ab"], Origin::Seed);
    bench.mutations(&["ba", "ac", "ca", "aaaa", "aaaaa", "aaaaaaaa", "!z"]);
    assert_eq!(bench.corpus(), ["ab", "ac", "aaaa", "aaaaaaaa"]);
    assert_eq!(bench.saved(), bench.corpus());
    let state = &bench.worker.state;
    assert_eq!(Vec::from_iter(state.entries.iter().map(|entry| entry.has_new_edge())), [true, true, false, false]);
    assert_eq!((state.coverage.covered(), state.entries[0].finds), (3, 1));
    assert_eq!(bench.worker.executor.dispatcher.tally.executions, 8);
}

#[test]
fn an_edge_that_does_not_repeat_keeps_no_case_and_is_counted_as_unstable() {
    let mut bench = Bench::without_stages(HARNESS, |run| match run.input {
        b"flicker" if run.number % 2 == 1 => Behaviour::passes([0, 1]),
        _ => Behaviour::passes([0]),
    });
    bench.run(&["seed"], Origin::Seed);
    bench.mutations(&["flicker"; 4]);
    assert_eq!(bench.corpus(), ["seed"]);
    assert_eq!(bench.worker.state.coverage.unstable(), 1);
}

#[test]
fn a_rejected_seed_is_mutated_but_not_saved() {
    let mut bench = Bench::without_stages(HARNESS, edge_for_each_byte);
    bench.run(&["!a", "b"], Origin::Seed);
    assert_eq!((bench.corpus(), bench.saved()), (vec!["!a".into(), "b".into()], vec!["b".into()]));
}

#[test]
fn what_is_on_the_disk_or_comes_from_another_worker_is_not_saved_again() {
    let mut bench = Bench::without_stages(HARNESS, edge_for_each_byte);
    bench.run(&["a"], Origin::Corpus);
    bench.run(&["b"], Origin::OtherWorker);
    bench.run(&["c", "a"], Origin::Suggested);
    assert_eq!(bench.corpus(), ["a", "b", "c"]);
    assert_eq!(bench.saved(), ["c"]);
}

#[test]
fn without_coverage_every_seed_is_kept_and_no_mutation() {
    let mut bench = Bench::without_stages(&[], |_| Behaviour::passes([]));
    bench.run(&["one", "two"], Origin::Seed);
    bench.mutations(&["three"]);
    assert_eq!(bench.corpus(), ["one", "two"]);
    assert_eq!(bench.saved(), ["one", "two"]);
}

#[test]
fn the_stages_climb_a_ladder_and_trim_what_they_find() {
    let mut bench = Bench::new(HARNESS, ladder, |dispatcher| stages::pipeline(dispatcher, Role::Inputs));
    bench.run(&["a seed with much to spare"], Origin::Seed);
    assert_eq!(bench.search_for(3), 3);
    while bench.worker.state.entries[2].turns < 2 {
        bench.worker.take_turn().unwrap();
    }
    assert_eq!(bench.worker.state.entries[2].shortest[..], *b"go");
}

#[test]
fn a_logged_comparison_is_solved_in_the_first_turn() {
    let program = |run: FakeRun| Behaviour {
        comparisons: vec![Comparison::new(1, operands::MEMORY, &run.input[..run.input.len().min(8)], b"sesame!!")],
        ..Behaviour::passes(0..=usize::from(run.input.starts_with(b"sesame!!")))
    };
    let mut bench = Bench::new(HARNESS, program, |dispatcher| stages::pipeline(dispatcher, Role::Inputs));
    bench.run(&["password"], Origin::Seed);
    bench.worker.take_turn().unwrap();
    assert_eq!(bench.corpus(), ["password", "sesame!!"]);
}

#[test]
fn one_of_libafls_own_stages_can_do_the_whole_search() {
    let mut bench = Bench::new(HARNESS, ladder, |_| {
        let mut pipeline = Pipeline::default();
        pipeline.stock_stage(StdMutationalStage::new(HavocScheduledMutator::new(havoc_mutations())));
        pipeline
    });
    bench.run(&["xy"], Origin::Seed);
    assert_eq!(bench.search_for(3), 3);
    assert!(bench.saved().last().unwrap().starts_with("go"));
}

#[test]
fn the_error_of_a_stage_comes_out_of_the_fuzzer_as_it_went_in() {
    struct Failing;
    impl BatchStage for Failing {
        fn perform(&mut self, _: &mut Search) -> anyhow::Result<()> {
            Err(Stopped.into())
        }
    }
    let mut bench = Bench::new(HARNESS, ladder, |_| {
        let mut pipeline = Pipeline::default();
        pipeline.stage(Failing);
        pipeline
    });
    bench.run(&["seed"], Origin::Seed);
    assert!(bench.worker.take_turn().unwrap_err().is::<Stopped>());
}
