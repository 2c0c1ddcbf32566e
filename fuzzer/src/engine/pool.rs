//! A worker's corpus: the inputs in LibAFL's state, and what the search knows about each.

use super::coverage::Feature;
use crate::abi::faults::Fault;
use anyhow::Result;
use libafl::corpus::{Corpus, CorpusId, InMemoryCorpus, Testcase};
use libafl::inputs::BytesInput;
use libafl::state::{HasCorpus, StdState};
use libafl_bolts::rands::StdRand;
use std::cell::Ref;
use std::ops::Range;

pub type State = StdState<InMemoryCorpus<BytesInput>, BytesInput, StdRand, InMemoryCorpus<BytesInput>>;

pub struct Entry {
    /// Why it is here.
    pub features: Vec<Feature>,
    pub faults: Vec<Fault>,
    /// The shortest input that has them all. It runs faster and each mutation is more likely to matter, but the input
    /// as it was found has more for mutations to work with. The search uses both.
    pub shortest: Vec<u8>,
    /// Where the input as it was found differs from its parent, and where that is in the shortest.
    pub changed: Range<usize>,
    pub changed_in_shortest: Range<usize>,
    /// What one of its mutants costs.
    pub cost: u64,
    /// How long it took itself.
    pub time: std::time::Duration,
    /// How much its counters understate that.
    pub hidden_cost: f32,
    /// It passes a checksum that its mutants would fail.
    pub has_checksum: bool,
    /// How many batches it has been the parent of, and how many entries those gave.
    pub turns: u32,
    pub finds: u32,
}

impl Entry {
    /// Takes in a measure of its cost that does not rest on the counters.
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

pub struct Pool {
    pub state: State,
    pub entries: Vec<Entry>,
}

impl Pool {
    pub fn new(seed: u64) -> Result<Self> {
        let state =
            State::new(StdRand::with_seed(seed), InMemoryCorpus::new(), InMemoryCorpus::new(), &mut (), &mut ())?;
        Ok(Self { state, entries: Vec::new() })
    }

    pub fn add(&mut self, input: &[u8], features: Vec<Feature>, changed: Range<usize>, cost: u64) -> Result<usize> {
        self.state.corpus_mut().add(Testcase::new(BytesInput::new(input.into())))?;
        let (shortest, changed_in_shortest) = (input.into(), changed.clone());
        self.entries.push(Entry {
            features,
            faults: Vec::new(),
            shortest,
            changed,
            changed_in_shortest,
            cost,
            hidden_cost: 1.0,
            time: Default::default(),
            has_checksum: false,
            turns: 0,
            finds: 0,
        });
        Ok(self.entries.len() - 1)
    }

    /// An entry as it was found or at its shortest, and where it last changed.
    pub fn form(&self, index: usize, is_short: bool) -> (Vec<u8>, Range<usize>) {
        let entry = &self.entries[index];
        match is_short {
            true => (entry.shortest.clone(), entry.changed_in_shortest.clone()),
            false => (self.input(index).to_vec(), entry.changed.clone()),
        }
    }

    pub fn input(&self, index: usize) -> Ref<'_, [u8]> {
        input(&self.state, index)
    }
}

/// Entries are never removed, so their ids count up from 0.
#[inline]
pub fn input(state: &State, index: usize) -> Ref<'_, [u8]> {
    let entry = state.corpus().get(CorpusId(index)).expect("entries are never removed").borrow();
    Ref::map(entry, |entry| entry.input().as_ref().map_or(&[][..], |input| input.as_ref()))
}

/// The part of `new` that is left between the start and the end that it shares with `old`.
pub fn difference(old: &[u8], new: &[u8]) -> Range<usize> {
    let start = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let end = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(old, new)| old == new).count();
    start..new.len() - end
}
