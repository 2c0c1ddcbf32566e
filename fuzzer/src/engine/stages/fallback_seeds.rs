//! Gives a worker something to mutate when no seed has joined its corpus.

use super::Setup;
use crate::engine::origin::Origin;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Pipeline};
use crate::exec::Capability;
use anyhow::Result;

pub const FALLBACK_SEEDS: [&[u8]; 3] = [b"", b"\n", b"0123456789abcdefghijklmnopqrstuv"];
/// A harness with a mutator of its own expects only what libFuzzer would start it on, which is the first two.
const AS_LIBFUZZER: usize = 2;

pub fn register(_: &Setup, pipeline: &mut Pipeline) {
    pipeline.stage(FallbackSeeds);
}

struct FallbackSeeds;

impl BatchStage for FallbackSeeds {
    fn start(&mut self, search: &mut Search) -> Result<()> {
        if search.state.entries.is_empty() {
            let (fast, max_len) = (&search.dispatcher.target.fast, search.dispatcher.limits().max_len);
            let count = if fast.has(Capability::CustomMutator) { AS_LIBFUZZER } else { FALLBACK_SEEDS.len() };
            let mut batch = FALLBACK_SEEDS[..count].iter().map(|seed| &seed[..seed.len().min(max_len)]).collect();
            search.run(&mut batch, Origin::FallbackSeed)?;
        }
        Ok(())
    }
}
