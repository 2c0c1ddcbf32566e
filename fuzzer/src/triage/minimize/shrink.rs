//! Makes an input shorter and plainer, for as long as it still fails.
//!
//! A failing run costs a process, while a passing run costs microseconds. Edits are therefore tried in batches, the
//! largest first.

use crate::abi::session;
use crate::exec::MAX_BATCH_BYTES;
use crate::triage::rules::PLAIN_BYTE;
use anyhow::Result;
use rustc_hash::FxHashSet;
use std::ops::Range;
use xxhash_rust::xxh3::xxh3_64;

const MAX_BATCH: usize = 512;
/// The longest cut that is tried at every offset.
const MAX_SLIDING: usize = 48;

/// Tells whether candidates still show the failure.
pub trait Predicate {
    /// The index of the first candidate that still fails.
    fn first_failing(&mut self, candidates: &[Vec<u8>]) -> Result<Option<usize>>;
    fn is_out_of_time(&self) -> bool;
}

#[derive(Clone)]
enum Edit {
    Cut(Range<usize>),
    /// Cuts two single bytes, such as a bracket and its partner.
    CutTwo(usize, usize),
    Fill(Range<usize>),
}

impl Edit {
    fn apply(&self, input: &[u8]) -> Vec<u8> {
        match self.clone() {
            Self::Cut(cut) => [&input[..cut.start], &input[cut.end..]].concat(),
            Self::CutTwo(first, second) => [&input[..first], &input[first + 1..second], &input[second + 1..]].concat(),
            Self::Fill(part) => [&input[..part.start], &vec![PLAIN_BYTE; part.len()], &input[part.end..]].concat(),
        }
    }
}

/// An input of at most `thorough_below` bytes also gets the edits whose number grows with the square of its length.
pub fn shrink(input: Vec<u8>, thorough_below: usize, predicate: &mut dyn Predicate) -> Result<Vec<u8>> {
    let mut shrinker = Shrinker { input, predicate, passing: FxHashSet::default() };
    loop {
        let before = shrinker.input.clone();
        shrinker.by_messages()?;
        shrinker.by_blocks(Edit::Cut)?;
        if shrinker.input.len() <= thorough_below {
            shrinker.anywhere()?;
        }
        shrinker.by_blocks(Edit::Fill)?;
        if shrinker.input == before {
            return Ok(before);
        }
    }
}

struct Shrinker<'a> {
    input: Vec<u8>,
    predicate: &'a mut dyn Predicate,
    /// The hashes of the candidates that have passed. Different edits within a run of equal bytes give the same
    /// candidate.
    passing: FxHashSet<u64>,
}

impl Shrinker<'_> {
    /// Edits halves, then quarters, and so on. Each pass starts at the end, which a parser that has failed has often
    /// not read.
    fn by_blocks(&mut self, edit: fn(Range<usize>) -> Edit) -> Result<()> {
        let mut size = self.input.len().next_power_of_two();
        while size > 0 {
            let blocks = |end: usize| (0..end).step_by(size).rev().map(move |start| edit(start..end.min(start + size)));
            let mut end = self.input.len();
            while let Some(Edit::Cut(block) | Edit::Fill(block)) = self.try_each(blocks(end))? {
                end = block.start;
            }
            size /= 2;
        }
        Ok(())
    }

    /// For a conversation: cuts runs of whole messages, and then the separators between messages.
    fn by_messages(&mut self) -> Result<()> {
        let cuts = |input: &[u8]| {
            let all = Vec::from_iter(session::spans(input).take(session::MAX_MESSAGES));
            let mut cuts = Vec::from_iter(all[..all.len() - 1].iter().map(|span| span.end..input.len()));
            for count in (0..all.len().ilog2() + 1).rev().map(|power| 1 << power) {
                cuts.extend(all.windows(count + 1).map(|run| run[0].start..run[count].start));
            }
            cuts.extend(all.windows(2).map(|pair| pair[0].end..pair[1].start));
            cuts.into_iter().map(Edit::Cut)
        };
        while self.try_each(cuts(&self.input.clone()))?.is_some() {}
        Ok(())
    }

    fn anywhere(&mut self) -> Result<()> {
        for size in (2..self.input.len().min(MAX_SLIDING)).rev() {
            let cuts = |len: usize| (size..=len).map(move |end| Edit::Cut(end - size..end));
            while self.try_each(cuts(self.input.len()))?.is_some() {}
        }
        let pairs = |len: usize| {
            (2..len.min(MAX_SLIDING))
                .flat_map(move |gap| (gap..len).map(move |second| Edit::CutTwo(second - gap, second)))
        };
        while self.try_each(pairs(self.input.len()))?.is_some() {}
        Ok(())
    }

    /// Makes the first of these edits with which the input still fails.
    fn try_each(&mut self, mut edits: impl Iterator<Item = Edit>) -> Result<Option<Edit>> {
        let mut count = 8;
        while !self.predicate.is_out_of_time() {
            let is_new =
                |(candidate, _): &(Vec<u8>, Edit)| *candidate != self.input && self.passing.insert(xxh3_64(candidate));
            let changes = edits.by_ref().map(|edit| (edit.apply(&self.input), edit)).filter(is_new);
            let (mut candidates, mut made): (Vec<_>, Vec<_>) =
                changes.take(count.min(MAX_BATCH_BYTES / (self.input.len() + 1) + 1)).unzip();
            if candidates.is_empty() {
                break;
            }
            if let Some(index) = self.predicate.first_failing(&candidates)? {
                candidates[index..].iter().for_each(|untried| _ = self.passing.remove(&xxh3_64(untried)));
                self.input = candidates.swap_remove(index);
                return Ok(Some(made.swap_remove(index)));
            }
            count = MAX_BATCH.min(count * 4);
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::seeded;
    use proptest::prelude::*;

    impl<F: Fn(&[u8]) -> bool> Predicate for F {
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
