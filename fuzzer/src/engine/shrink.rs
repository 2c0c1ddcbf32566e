//! Finds what can be cut from a new entry without losing the edges that it was kept for.

use crate::target::Batch;
use std::ops::Range;

/// One round tries cutting each of this many blocks.
const BLOCKS: usize = 16;

/// The blocks to try in one round. Each round's are a quarter the size of the last's.
pub fn blocks(len: usize, round: u32) -> Vec<Range<usize>> {
    let size = len.div_ceil(BLOCKS / 2 << (2 * round)).max(1);
    let mut blocks: Vec<_> = (0..len).step_by(size).map(|start| start..(start + size).min(len)).collect();
    // A parser that stops early never looks at the rest.
    if round == 0 {
        blocks.extend(blocks.clone().into_iter().skip(1).map(|block| block.start..len));
    }
    blocks
}

pub fn push_without(batch: &mut Batch, input: &[u8], cuts: &[Range<usize>]) {
    let mut keep = vec![true; input.len()];
    cuts.iter().for_each(|cut| keep[cut.clone()].fill(false));
    batch.push(&input.iter().zip(keep).filter_map(|(&byte, keep)| keep.then_some(byte)).collect::<Vec<_>>());
}
