//! Mutations that LibAFL does not have. Most work near where the parent last changed, since that is where it reached
//! something new, and a parser that stops at an error never sees a change beyond it.

use super::tokens::Vocabulary;
use crate::engine::corpus::LibaflState;
use crate::engine::random::Choices;

use libafl::state::{HasMaxSize, HasRand};
use libafl_bolts::rands::{Rand, StdRand};
use std::ops::Range;

pub struct Edit<'a> {
    pub state: &'a mut LibaflState,
    pub input: &'a mut Vec<u8>,
    pub vocabulary: &'a Vocabulary,
    /// Each edit moves this to its own end, so that edits can build on each other.
    pub focus: &'a mut Range<usize>,
    pub spare: &'a mut Vec<u8>,
}

/// Replaces part of `input`, unless that would make it too long.
#[inline]
pub fn splice(input: &mut Vec<u8>, range: Range<usize>, new: &[u8], max_len: usize) -> bool {
    let (old_len, new_len) = (input.len(), input.len() - range.len() + new.len());
    if new_len > max_len {
        return false;
    }
    if new_len != old_len {
        input.resize(new_len.max(old_len), 0);
        input.copy_within(range.end..old_len, range.start + new.len());
        input.truncate(new_len);
    }
    input[range.start..range.start + new.len()].copy_from_slice(new);
    true
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-'
}

impl Edit<'_> {
    #[inline]
    fn random(&mut self) -> &mut StdRand {
        self.state.rand_mut()
    }

    /// From 0 to the input's length.
    #[inline]
    fn position(&mut self) -> usize {
        let (len, focus) = (self.input.len(), self.focus.clone());
        let random = self.random();
        match random.under(16) {
            0..3 => focus.end,
            3..8 => (focus.start + random.under(focus.len() + 9)).saturating_sub(4),
            _ => random.under(len + 1),
        }
        .min(len)
    }

    #[inline]
    fn replace(&mut self, range: Range<usize>, new: &[u8]) -> bool {
        *self.focus = range.start..range.start + new.len();
        splice(self.input, range, new, self.state.max_size())
    }

    fn replace_with_spare(&mut self, range: Range<usize>) -> bool {
        let spare = std::mem::take(self.spare);
        let replaced = self.replace(range, &spare);
        *self.spare = spare;
        replaced
    }

    /// Inserts `token`, writes it over what is there, or puts it in place of a whole word.
    fn place(&mut self, token: &[u8]) -> bool {
        let at = self.position();
        let range = match self.random().under(4) {
            0 => at..(at + token.len()).min(self.input.len()),
            1 if token.len() > 1 => self.word_at(at),
            1 => at..(at + 1).min(self.input.len()),
            _ => at..at,
        };
        self.replace(range, token)
    }

    fn word_at(&self, at: usize) -> Range<usize> {
        let before = self.input[..at].iter().rev().take(64).take_while(|&&byte| is_word(byte)).count();
        at - before..at + self.input[at..].iter().take(64).take_while(|&&byte| is_word(byte)).count()
    }

    fn place_one_of(&mut self, tokens: &[Vec<u8>]) -> bool {
        self.random().pick(tokens).is_some_and(|token| self.place(token))
    }

    pub fn random_byte(&mut self) -> bool {
        let byte = self.random().next() as u8;
        self.place(&[byte])
    }

    pub fn compared_byte(&mut self) -> bool {
        self.place_one_of(self.vocabulary.alphabet.all())
    }

    pub fn compared_token(&mut self) -> bool {
        self.place_one_of(self.vocabulary.operands.all())
    }

    pub fn learned_token(&mut self) -> bool {
        self.place_one_of(self.vocabulary.learned.all())
    }

    pub fn constant_word(&mut self) -> bool {
        self.place_one_of(&self.vocabulary.words)
    }

    pub fn delete(&mut self) -> bool {
        let (at, len) = (self.position(), self.input.len());
        let at = at.min(len.saturating_sub(1));
        let count = self.random().size((len - at).min(64));
        len > 0 && self.replace(at..at + count, &[])
    }

    pub fn truncate(&mut self) -> bool {
        let (at, len) = (self.position(), self.input.len());
        at < len && self.replace(at..len, &[])
    }

    /// Repeats a piece in place, which is what makes names long, lists full and nesting deep.
    pub fn repeat(&mut self) -> bool {
        self.repeat_times(|random, most| random.size(most))
    }

    /// Repeats a piece until it fills at least half of the room that is left.
    pub fn stretch(&mut self) -> bool {
        self.repeat_times(|random, most| most - random.under(most / 2))
    }

    fn repeat_times(&mut self, times: fn(&mut StdRand, usize) -> usize) -> bool {
        let (at, len) = (self.position(), self.input.len());
        let at = at.min(len.saturating_sub(1));
        let room = self.state.max_size().saturating_sub(len);
        let count = self.random().size((len - at).min(32));
        if len == 0 || room < count {
            return false;
        }
        let times = times(self.random(), room / count);
        self.spare.clear();
        self.spare.extend_from_slice(&self.input[at..at + count]);
        while self.spare.len() < times * count {
            self.spare.extend_from_within(..self.spare.len().min(times * count - self.spare.len()));
        }
        self.replace_with_spare(at..at)
    }

    /// Changes a number that is written in decimal.
    pub fn number(&mut self) -> bool {
        let from = self.position();
        let is_digit = |at: &usize| self.input[*at].is_ascii_digit();
        let Some(start) = (from..self.input.len()).chain(0..from).take(256).find(is_digit) else { return false };
        let end = start + (start..self.input.len()).take(19).take_while(is_digit).count();
        let value = self.input[start..end].iter().fold(0i128, |value, digit| value * 10 + i128::from(digit - b'0'));
        let random = self.random();
        let value = match random.under(5) {
            0 => value + random.under(33) as i128 - 16,
            1 => value * random.size(1000) as i128,
            2 => (1 << [7, 8, 15, 16, 31, 32, 63, 64][random.under(8)]) + random.under(3) as i128 - 1,
            3 => -value - random.under(2) as i128,
            _ => i128::from(random.next() >> random.under(64)),
        };
        self.replace(start..end, value.to_string().as_bytes())
    }

    /// Puts a record of another entry before one of this input's, or in its place, or takes that one out.
    pub fn record(&mut self) -> bool {
        let Some(framing) = self.vocabulary.records.framing else { return false };
        let entries = self.vocabulary.inputs.len();
        let [other, own_choice, other_choice, action] =
            [entries, 1 << 30, 1 << 30, 4].map(|limit| self.random().under(limit));
        let choose =
            |input: &[u8], choice: usize| framing.records(input).nth(choice % framing.records(input).count().max(1));
        let Some(own) = choose(self.input, own_choice) else { return false };
        let other = &self.vocabulary.inputs[other];
        self.spare.clear();
        self.spare.extend_from_slice(&other[choose(other, other_choice).filter(|_| action > 0).unwrap_or_default()]);

        self.replace_with_spare(if action < 2 { own } else { own.start..own.start })
    }

    /// Puts in a piece of another entry that follows the same byte there as it will here. For a parser, one byte of
    /// context is often enough to make the piece fit.
    pub fn graft(&mut self) -> bool {
        self.graft_ending(false)
    }

    /// Like [`Edit::graft`], and takes out what comes before the next place where the piece's end fits too.
    pub fn graft_over(&mut self) -> bool {
        self.graft_ending(true)
    }

    fn graft_ending(&mut self, replace: bool) -> bool {
        let (at, entries) = (self.position(), self.vocabulary.inputs.len());
        let [other, start, count] =
            [self.random().under(entries), self.random().next() as usize, self.random().size(256)];
        let other = &self.vocabulary.inputs[other];
        let from = start % other.len().max(1);
        let start = match at.checked_sub(1).map(|before| self.input[before]) {
            None => 0,
            Some(before) => {
                let found = memchr::memchr(before, &other[from..]).map(|found| from + found);
                found.or_else(|| memchr::memchr(before, &other[..from])).map_or(from, |found| found + 1)
            }
        };
        let mut end = (start + count).min(other.len());
        let mut range = at..at;
        if replace {
            let same_place = other.get(end).and_then(|&after| memchr::memchr(after, &self.input[at..]));
            range.end = same_place.map_or((at + count).min(self.input.len()), |found| at + found);
        } else if let Some(found) =
            self.input.get(at).and_then(|&after| memchr::memchr(after, &other[end..other.len().min(end + 64)]))
        {
            end += found;
        }
        self.spare.clear();
        self.spare.extend_from_slice(&other[start..end]);

        start < end && self.replace_with_spare(range)
    }
}
