//! Input-to-state: where one side of a comparison is in the input, tries the other side there.

use super::edits::splice;
use super::encodings::{self, is_integer, width};
use super::tokens::Vocabulary;
use crate::abi::{Comparison, operands};
use crate::engine::random::Choices;
use libafl::observers::{CmpValues, CmplogBytes};
use libafl_bolts::rands::StdRand;
use memchr::memmem;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;

/// Of the places where an operand appears, this many are tried.
const MAX_PLACES: usize = 8;
/// A comparison is always tried this many times, and after that ever more rarely.
const PATIENCE: usize = 3;
const MAX_GOALS: usize = 1 << 18;

/// Remembers how much has gone into each comparison, so that effort goes to those that are new.
#[derive(Default)]
pub struct Goals {
    /// How often each goal has been seen. A goal is a hash of a site and of the value that is wanted there.
    effort: FxHashMap<u64, u32>,
}

/// A replacement to try: `left` may be in the input, and `right` is wanted in its place.
pub type Hint = Comparison;

/// Each operand that may come from the input, with the other.
fn directions(comparison: &Comparison) -> impl Iterator<Item = (&[u8], &[u8])> {
    let (left, right) = (comparison.left(), comparison.right());
    [(left, right), (right, left)].into_iter().take(if comparison.operands == operands::CONSTANT { 1 } else { 2 })
}

impl Goals {
    /// Turns a run's comparisons into hints, and takes tokens from them.
    pub fn hints(
        &mut self,
        comparisons: &[Comparison],
        input: &[u8],
        random: &mut StdRand,
        vocabulary: &mut Vocabulary,
    ) -> Vec<Hint> {
        if self.effort.len() > MAX_GOALS {
            self.effort.clear();
        }
        let (mut hints, mut known) = (Vec::new(), FxHashSet::default());
        for comparison in comparisons {
            let (left, right) = (comparison.left(), comparison.right());
            // Variables compare with ever new values, so for them the site alone is the goal.
            let goal = FxBuildHasher
                .hash_one((comparison.site, if comparison.operands == operands::INTEGERS { &[] } else { right }));
            let effort = self.effort.entry(goal).or_default();
            if *effort == 0 {
                learn(comparison, input, vocabulary);
            }
            *effort += 1;
            if left == right {
                *effort += u32::from(comparison.operands != operands::INTEGERS);
                continue;
            }
            if random.under(*effort as usize) >= PATIENCE {
                continue;
            }
            for (seen, wanted) in directions(comparison) {
                let mut add = |seen: &[u8], wanted: &[u8]| {
                    let hint = Hint::new(0, comparison.operands, seen, wanted);
                    if seen != wanted
                        && known.insert(FxBuildHasher.hash_one((seen, wanted)))
                        && memmem::find(input, seen).is_some()
                    {
                        hints.push(hint);
                    }
                };
                if is_integer(comparison) {
                    encodings::each(seen, wanted, true, &mut add)
                } else {
                    overlaps(comparison, seen, wanted, input, &mut add)
                }
            }
        }
        hints
    }
}

fn learn(comparison: &Comparison, input: &[u8], vocabulary: &mut Vocabulary) {
    let (left, right) = (comparison.left(), comparison.right());
    match comparison.operands {
        operands::INTEGERS => {}
        operands::CONSTANT if is_integer(comparison) => match &right[..width(right)] {
            [byte] => vocabulary.alphabet.add(&[*byte]),
            bytes => {
                vocabulary.operands.add(bytes);
                vocabulary.operands.add(&bytes.iter().rev().copied().collect::<Vec<_>>());
            }
        },
        _ => {
            for operand in
                [left, right].into_iter().filter(|operand| left == right || memmem::find(input, operand).is_none())
            {
                vocabulary.operands.add(operand);
            }
        }
    }
}

/// An operand may run past the end of the input, or past the part that the target copied. So the longest start of it
/// that is in the input stands for it.
fn overlaps(comparison: &Comparison, seen: &[u8], wanted: &[u8], input: &[u8], add: &mut impl FnMut(&[u8], &[u8])) {
    let len = (1..=seen.len()).rev().find(|&len| memmem::find(input, &seen[..len]).is_some());
    let seen = &seen[..len.unwrap_or(0)];
    add(seen, wanted);
    match comparison.operands {
        operands::STRINGS => add(seen, &[wanted, b"\0"].concat()),
        operands::SEARCH => add(seen, &[wanted, seen].concat()),
        _ => {}
    }
}

/// Gives `offer` mutated inputs of `input`, for as long as it wants more.
pub fn apply(
    hints: &mut [Hint],
    input: &[u8],
    focus: usize,
    random: &mut StdRand,
    mut offer: impl FnMut(&mut [u8]) -> bool,
) {
    // A long operand is unlikely to be in the input by chance, so those go first.
    hints.sort_by_cached_key(|hint| (std::cmp::Reverse(hint.right_len.min(4)), random.under(1 << 16)));
    let mut mutated = Vec::new();
    for hint in hints {
        let mut places: Vec<_> = match hint.left() {
            [] => vec![0, focus.min(input.len()), input.len()],
            [first, ..] => {
                memchr::memchr_iter(*first, input).filter(|&at| input[at..].starts_with(hint.left())).collect()
            }
        };
        // Those nearest to the last change, and some others.
        places.sort_by_key(|at| at.abs_diff(focus));
        let count = places.len().min(MAX_PLACES);
        for index in 0..count {
            if index >= MAX_PLACES / 2 {
                let other = index + random.under(places.len() - index);
                places.swap(index, other);
            }
            mutated.clear();
            mutated.extend_from_slice(input);
            splice(&mut mutated, places[index]..places[index] + hint.left().len(), hint.right(), usize::MAX);
            if !offer(&mut mutated) {
                return;
            }
        }
    }
}

/// For LibAFL's own input-to-state mutator, which havoc stacks with the others.
pub fn for_libafl(hints: &[Hint]) -> Vec<CmpValues> {
    let bytes = |buffer, len| CmplogBytes::from_buf_and_len(buffer, len);
    let values = |hint: &Hint| CmpValues::Bytes((bytes(hint.left, hint.left_len), bytes(hint.right, hint.right_len)));
    hints.iter().filter(|hint| hint.left_len > 0 && hint.left_len == hint.right_len).map(values).collect()
}

/// A target's own mutator sees only parts of the input, and perhaps decoded ones, so it gets every pair that differed.
pub fn for_custom_mutator<'a>(comparisons: &[Comparison], tokens: impl Iterator<Item = &'a Vec<u8>>) -> Vec<Hint> {
    let mut hints: Vec<_> = tokens.map(|token| Hint::new(0, operands::MEMORY, &[], token)).collect();
    for comparison in comparisons.iter().filter(|comparison| comparison.left() != comparison.right()) {
        let mut add = |seen: &[u8], wanted: &[u8]| hints.push(Hint::new(0, comparison.operands, seen, wanted));
        for (seen, wanted) in directions(comparison) {
            match is_integer(comparison) {
                true => encodings::each(seen, wanted, true, &mut add),
                false => add(seen, wanted),
            }
        }
    }
    hints
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mutated_inputs(comparison: Comparison, input: &[u8]) -> Vec<Vec<u8>> {
        let (mut random, mut mutated_inputs) = (StdRand::with_seed(1), Vec::new());
        let mut hints = Goals::default().hints(&[comparison], input, &mut random, &mut Vocabulary::default());
        apply(&mut hints, input, 0, &mut random, |mutated| {
            mutated_inputs.push(mutated.to_vec());
            true
        });
        mutated_inputs
    }

    #[test]
    fn integers_are_found_in_each_encoding() {
        let comparison = Comparison::new(1, operands::CONSTANT, &0x1234u64.to_le_bytes(), &0xbeefu64.to_le_bytes());
        for (input, wanted) in [
            (&b"<\x34\x12>"[..], &b"<\xef\xbe>"[..]),
            (b"<\x12\x34>", b"<\xbe\xf0>"),
            (b"<4660>", b"<48879>"),
            (b"<1234>", b"<beef>"),
        ] {
            assert!(mutated_inputs(comparison, input).contains(&wanted.into()), "{input:?}");
        }
    }

    #[test]
    fn a_string_may_be_longer_than_what_it_replaces() {
        let comparison = Comparison::new(1, operands::STRINGS, b"ab", b"keyword");
        assert!(mutated_inputs(comparison, b"x=ab;").contains(&b"x=keyword;".into()));
    }
}
