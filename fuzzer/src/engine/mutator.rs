//! Havoc on a few inputs, for a caller that has no coverage to guide it.

use super::havoc::{Havoc, Parent};
use super::pool::Pool;
use super::random::Choices;
use super::tokens::Vocabulary;
use crate::exec::Launch;
use anyhow::Result;
use libafl::HasMetadata;
use libafl::mutators::Tokens;
use libafl::state::HasRand;

pub struct Mutator {
    pool: Pool,
    max_len: usize,
    talks: bool,
}

impl Mutator {
    /// There has to be a parent.
    pub fn new<'a>(
        parents: impl Iterator<Item = &'a [u8]>,
        tokens: &[Vec<u8>],
        launch: &Launch,
        seed: u64,
    ) -> Result<Self> {
        let mut pool = Pool::new(seed)?;
        pool.state.add_metadata(Tokens::from(tokens));
        parents.into_iter().try_for_each(|parent| pool.add(parent, Vec::new(), 0..parent.len(), 0).map(drop))?;
        Ok(Self { pool, max_len: launch.spec.limits.max_len, talks: launch.spec.feed.endpoint.is_some() })
    }

    pub fn make(mut self, count: usize) -> Vec<Vec<u8>> {
        let (mut havoc, vocabulary, mut made) = (Havoc::new(), Vocabulary::default(), Vec::new());
        while made.len() < count {
            let index = self.pool.state.rand_mut().under(self.pool.entries.len());
            let (input, focus) = self.pool.form(index, false);
            let (parent, emit) = (
                Parent { input: &input, focus: &focus, max_len: self.max_len, is_cheap: false },
                |mutant: &[u8], _| made.push(mutant.into()),
            );
            match self.talks {
                false => havoc.mutate(&mut self.pool.state, &vocabulary, &parent, emit),
                true => super::messages::mutate(&mut havoc, &mut self.pool.state, &vocabulary, &parent, emit),
            }
        }
        made
    }
}
