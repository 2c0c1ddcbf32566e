//! Havoc on a few inputs, for a caller that has no coverage to guide it.

use super::havoc::{Havoc, Source};
use super::tokens::Vocabulary;
use crate::engine::corpus::{LibaflState, new_libafl_state};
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
    vocabulary: Vocabulary,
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
        let mut vocabulary = Vocabulary::default();
        for parent in parents {
            vocabulary.inputs.push(parent.into());
            state.corpus_mut().add(Case::of(parent).into())?;
        }
        Ok(Self { state, havoc: Havoc::for_target(launch), vocabulary, max_len: launch.spec.limits.max_len })
    }

    pub fn make(mut self, count: usize) -> Vec<Vec<u8>> {
        let (vocabulary, mut made) = (&self.vocabulary, Vec::new());
        while made.len() < count {
            let input = &vocabulary.inputs[self.state.rand_mut().under(vocabulary.inputs.len())];
            let parent = Source { input, focus: &(0..input.len()), max_len: self.max_len, is_cheap: false };
            self.havoc.mutate(&mut self.state, vocabulary, &parent, |mutated, _| made.push(mutated.into()));
        }
        made
    }
}
