//! A worker's corpus. The cases are in LibAFL's state, and an [`Entry`] holds what the search knows about each.

use super::coverage::Feature;
use crate::abi::faults::Fault;
use crate::model::Case;
use libafl::corpus::{Corpus, CorpusId, InMemoryCorpus};
use libafl::state::{HasCorpus, StdState};
use libafl_bolts::rands::StdRand;
use std::cell::Ref;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

/// LibAFL's own state: the cases, the random generator, and the metadata that its mutators read.
pub type LibaflState = StdState<InMemoryCorpus<Case>, Case, StdRand, InMemoryCorpus<Case>>;

pub fn new_libafl_state(rng_seed: u64) -> anyhow::Result<LibaflState> {
    Ok(StdState::new(StdRand::with_seed(rng_seed), InMemoryCorpus::new(), InMemoryCorpus::new(), &mut (), &mut ())?)
}

pub struct Entry {
    /// The coverage for which the case was kept.
    pub features: Vec<Feature>,
    /// The shortest input that has all of the features. It runs faster and each mutation is more likely to matter, but
    /// the input as it was found has more for mutations to work with. The search uses both.
    pub shortest: Rc<[u8]>,
    /// Where the input as it was found differs from its parent, and where that piece is in the shortest input.
    pub changed: Range<usize>,
    pub changed_in_shortest: Range<usize>,
    /// What a run of one of its mutations costs.
    pub cost: u64,
    /// How long the case itself took. It is zero if the case never ran to its end.
    pub time: Duration,
    /// The factor by which its edge counters understate its cost.
    pub hidden_cost: f32,
    /// How many turns it has had, and how many entries with a new edge those turns gave.
    pub turns: u32,
    pub finds: u32,
}

impl Entry {
    pub fn new(input: Rc<[u8]>, features: Vec<Feature>, changed: Range<usize>, cost: u64, time: Duration) -> Self {
        let (shortest, changed_in_shortest) = (input, changed.clone());
        Self { features, shortest, changed, changed_in_shortest, cost, time, hidden_cost: 1.0, turns: 0, finds: 0 }
    }

    pub fn has_new_edge(&self) -> bool {
        self.features.iter().any(|feature| feature.is_new_edge)
    }

    /// Takes in a measure of its cost that does not rest on the edge counters.
    pub fn reveal_cost(&mut self, cost: u64) {
        let counted = self.cost as f32 / self.hidden_cost;
        self.hidden_cost = (cost as f32 / counted).max(1.0);
        self.cost = (counted * self.hidden_cost) as u64;
    }

    pub fn shorten_to(&mut self, input: &[u8]) {
        let (gone, cut) = (difference(input, &self.shortest), self.shortest.len().saturating_sub(input.len()));
        let shift = |at: usize| if at <= gone.start { at } else { at.saturating_sub(cut).max(gone.start) };
        self.changed_in_shortest = shift(self.changed_in_shortest.start)..shift(self.changed_in_shortest.end);
        self.shortest = input.into();
    }
}

/// Which of an entry's two inputs to work on.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    AsFound,
    Shortest,
}

/// A corpus entry in the form from which a batch is made.
#[derive(Default)]
pub struct Parent {
    /// The entry's index, which is also its id in LibAFL's corpus.
    pub index: usize,
    pub input: Vec<u8>,
    /// Where the input last changed.
    pub focus: Range<usize>,
    /// The case's faults, encoded for the runtime.
    pub faults: Vec<Fault>,
}

/// Entries are never removed, so their ids count up from 0.
pub fn case(state: &LibaflState, index: usize) -> Ref<'_, Case> {
    let testcase = state.corpus().get(CorpusId(index)).expect("entries are never removed").borrow();
    Ref::map(testcase, |testcase| testcase.input().as_ref().expect("the corpus is in memory"))
}

/// The part of `new` that is left between the start and the end that it shares with `old`.
pub fn difference(old: &[u8], new: &[u8]) -> Range<usize> {
    let start = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(old, new)| old == new).count();
    start..new.len() - end
}
