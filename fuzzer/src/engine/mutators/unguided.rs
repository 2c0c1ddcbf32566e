//! Havoc on a few inputs, for a caller that has no coverage to guide it.

use super::havoc::{Havoc, Source};
use super::tokens::Vocabulary;
use crate::engine::corpus::{self, LibaflState, new_libafl_state};
use crate::engine::random::Choices;
use crate::exec::Launch;
use crate::model::Case;
use anyhow::Result;
use libafl::HasMetadata;
use libafl::corpus::Corpus;
use libafl::mutators::Tokens;
use libafl::state::{HasCorpus, HasRand};

pub struct UnguidedMutator {
    state: LibaflState,
    havoc: Havoc,
    max_len: usize,
}

impl UnguidedMutator {
    /// There has to be at least one parent.
    pub fn new<'a>(
        parents: impl Iterator<Item = &'a [u8]>,
        tokens: &[Vec<u8>],
        launch: &Launch,
        seed: u64,
    ) -> Result<Self> {
        let mut state = new_libafl_state(seed)?;
        state.add_metadata(Tokens::from(tokens));
        for parent in parents {
            state.corpus_mut().add(Case::of(parent).into())?;
        }
        Ok(Self { state, havoc: Havoc::for_target(launch), max_len: launch.spec.limits.max_len })
    }

    pub fn make(mut self, count: usize) -> Vec<Vec<u8>> {
        let (parents, vocabulary, mut made) = (self.state.corpus().count(), Vocabulary::default(), Vec::new());
        while made.len() < count {
            let index = self.state.rand_mut().under(parents);
            let input = corpus::input(&self.state, index).to_vec();
            let parent = Source { input: &input, focus: &(0..input.len()), max_len: self.max_len, is_cheap: false };
            self.havoc.mutate(&mut self.state, &vocabulary, &parent, |mutated, _| made.push(mutated.into()));
        }
        made
    }
}
