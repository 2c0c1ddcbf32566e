//! A worker's corpus: the inputs in LibAFL's state, and what the search knows about each.

use super::coverage::Feature;
use anyhow::Result;
use libafl::corpus::{Corpus, CorpusId, InMemoryCorpus, Testcase};
use libafl::inputs::BytesInput;
use libafl::state::{HasCorpus, StdState};
use libafl_bolts::rands::StdRand;
use std::cell::Ref;
use std::ops::Range;

pub type State = StdState<InMemoryCorpus<BytesInput>, BytesInput, StdRand, InMemoryCorpus<BytesInput>>;

pub struct Entry {
    /// Why it is here. Any shorter input that has them all takes its place.
    pub features: Vec<Feature>,
    /// Where it differs from its parent.
    pub changed: Range<usize>,
    /// What one of its mutants costs.
    pub cost: u64,
    /// How much its counters understate that.
    pub hidden_cost: f32,
    /// How many batches it has been the parent of, and how many entries those gave.
    pub turns: u32,
    pub finds: u32,
}

pub struct Pool {
    pub state: State,
    pub entries: Vec<Entry>,
}

impl Pool {
    pub fn new(seed: u64) -> Result<Self> {
        let state = State::new(StdRand::with_seed(seed), InMemoryCorpus::new(), InMemoryCorpus::new(), &mut (), &mut ())?;
        Ok(Self { state, entries: Vec::new() })
    }

    pub fn add(&mut self, input: &[u8], features: Vec<Feature>, changed: Range<usize>, cost: u64) -> Result<usize> {
        self.state.corpus_mut().add(Testcase::new(BytesInput::new(input.into())))?;
        self.entries.push(Entry { features, changed, cost, hidden_cost: 1.0, turns: 0, finds: 0 });
        Ok(self.entries.len() - 1)
    }

    pub fn replace(&mut self, index: usize, input: &[u8]) -> Result<()> {
        let old_len = self.input(index).len();
        let gone = difference(input, &self.input(index));
        let shift = |at: usize| if at <= gone.start { at } else { at.saturating_sub(old_len - input.len()).max(gone.start) };
        let changed = &mut self.entries[index].changed;
        *changed = shift(changed.start)..shift(changed.end);
        self.state.corpus_mut().replace(CorpusId(index), Testcase::new(BytesInput::new(input.into())))?;
        Ok(())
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
