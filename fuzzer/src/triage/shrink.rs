//! Makes an input shorter and plainer, for as long as it still fails.
//!
//! A run that fails costs a process, and one that passes microseconds. So edits are tried in batches, the largest first.

use anyhow::Result;
use std::ops::Range;

/// What a byte becomes if its value does not matter.
const PLAIN: u8 = b'0';
const MAX_BATCH: usize = 512;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// The longest cut that is tried at every offset.
const MAX_SLIDING: usize = 48;

pub trait Judge {
    /// The first of these that still fails.
    fn first_failing(&mut self, candidates: &[Vec<u8>]) -> Result<Option<usize>>;
    fn is_out_of_time(&self) -> bool;
}

#[derive(Clone)]
enum Edit {
    Cut(Range<usize>),
    /// Such as a bracket and its partner.
    CutTwo(usize, usize),
    Fill(Range<usize>),
}

impl Edit {
    fn apply(&self, input: &[u8]) -> Vec<u8> {
        match self.clone() {
            Self::Cut(cut) => [&input[..cut.start], &input[cut.end..]].concat(),
            Self::CutTwo(first, second) => [&input[..first], &input[first + 1..second], &input[second + 1..]].concat(),
            Self::Fill(part) => [&input[..part.start], &vec![PLAIN; part.len()], &input[part.end..]].concat(),
        }
    }
}

/// An input of at most `thorough_below` bytes also gets the edits whose number grows with the square of its length.
pub fn shrink(mut input: Vec<u8>, thorough_below: usize, judge: &mut dyn Judge) -> Result<Vec<u8>> {
    let mut is_plain = false;
    while !judge.is_out_of_time() {
        let mut changed = by_blocks(&mut input, judge, Edit::Cut)?;
        while input.len() <= thorough_below && anywhere(&mut input, judge)? {
            changed = true;
        }
        if is_plain && !changed || !by_blocks(&mut input, judge, Edit::Fill)? && !changed {
            break;
        }
        is_plain = true;
    }
    Ok(input)
}

/// Halves, then quarters, and so on. Each goes from the end, which a parser that has failed never read.
fn by_blocks(input: &mut Vec<u8>, judge: &mut dyn Judge, edit: fn(Range<usize>) -> Edit) -> Result<bool> {
    let (mut size, mut changed) = (input.len().next_power_of_two(), false);
    while size > 0 {
        let mut end = input.len();
        loop {
            let blocks = (0..end).step_by(size).rev().map(|start| edit(start..end.min(start + size)));
            let Some(Edit::Cut(block) | Edit::Fill(block)) = try_each(input, judge, blocks)? else { break };
            (end, changed) = (block.start, true);
        }
        size /= 2;
    }
    Ok(changed)
}

fn anywhere(input: &mut Vec<u8>, judge: &mut dyn Judge) -> Result<bool> {
    let len = input.len();
    let cuts = (1..len.min(MAX_SLIDING))
        .rev()
        .flat_map(|size| (0..=len - size).map(move |start| Edit::Cut(start..start + size)));
    let pairs = (0..len)
        .flat_map(|first| (first + 2..len.min(first + MAX_SLIDING)).map(move |second| Edit::CutTwo(first, second)));
    Ok(try_each(input, judge, cuts.chain(pairs))?.is_some())
}

/// Makes the first of these edits with which the input still fails.
fn try_each(input: &mut Vec<u8>, judge: &mut dyn Judge, mut edits: impl Iterator<Item = Edit>) -> Result<Option<Edit>> {
    let mut count = 8;
    while !judge.is_out_of_time() {
        let changes = edits.by_ref().map(|edit| (edit.apply(input), edit)).filter(|(candidate, _)| candidate != input);
        let (mut candidates, mut made): (Vec<_>, Vec<_>) =
            changes.take(count.min(MAX_BATCH_BYTES / (input.len() + 1) + 1)).unzip();
        if candidates.is_empty() {
            break;
        }
        if let Some(index) = judge.first_failing(&candidates)? {
            *input = candidates.swap_remove(index);
            return Ok(Some(made.swap_remove(index)));
        }
        count = MAX_BATCH.min(count * 4);
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::seeded;
    use proptest::prelude::*;

    impl<F: Fn(&[u8]) -> bool> Judge for F {
        fn first_failing(&mut self, candidates: &[Vec<u8>]) -> Result<Option<usize>> {
            Ok(candidates.iter().position(|candidate| self(candidate)))
        }

        fn is_out_of_time(&self) -> bool {
            false
        }
    }

    #[test]
    fn brackets_go_in_pairs() {
        let mut is_nested = |input: &[u8]| {
            let depth = input.iter().take_while(|&&byte| byte == b'(').count();
            input[depth..] == *[&b"gale"[..], &b")".repeat(depth)].concat()
        };
        assert_eq!(shrink(b"(((gale)))".into(), 100, &mut is_nested).unwrap(), b"gale");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn only_what_matters_is_left(before in "[a-z]{3,200}", after in "[a-z]{0,200}") {
            let mut fails = |input: &[u8]| memchr::memmem::find(input, b"GALE").is_some_and(|at| at >= 3);
            prop_assert_eq!(shrink(format!("{before}GALE{after}").into(), 100, &mut fails).unwrap(), b"000GALE");
        }
    }
}
