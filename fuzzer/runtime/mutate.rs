//! The small mutator behind `LLVMFuzzerMutate`. LibAFL's mutators run in the engine's process, where a target cannot
//! call them.

use crate::abi::Comparison;

pub struct Mutator(u64);

impl Mutator {
    pub const fn new(seed: u32) -> Self {
        Self(seed as u64)
    }

    /// A random number below `limit`, or 0 if the limit is 0.
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = u128::from(self.0) * u128::from(self.0 ^ 0xd6e8_feb8_6659_fd93);
        ((u128::from(mixed as u64 ^ (mixed >> 64) as u64) * limit as u128) >> 64) as usize
    }

    /// Changes the first `len` bytes of `buffer`, which must not be empty, and returns their new length.
    pub fn mutate(&mut self, buffer: &mut [u8], len: usize, hint: Option<&Comparison>) -> usize {
        let at = self.below(len);
        match (self.below(10), hint) {
            (0..=2, Some(hint)) => self.apply(hint, buffer, len),
            (3, _) if len > 1 => {
                let count = 1 + self.below((len - at).min(len / 2));
                replace(buffer, len, at, count, &[])
            }
            (4, _) if len > 0 => {
                let mut piece = [0; 32];
                let count = 1 + self.below((len - at).min(piece.len()));
                piece[..count].copy_from_slice(&buffer[at..at + count]);
                replace(buffer, len, self.below(len + 1), 0, &piece[..count])
            }
            (5, _) if len > 0 => replace(buffer, len, at, 1, &[buffer[at] ^ (1 << self.below(8))]),
            (6, _) if len > 0 => {
                replace(buffer, len, at, 1, &[buffer[at].wrapping_add(self.below(21) as u8).wrapping_sub(10)])
            }
            (7 | 8, _) if len > 0 => replace(buffer, len, at, 1, &[self.below(256) as u8]),
            _ => {
                let count = if self.below(4) == 0 { 1 + self.below(32) } else { 1 };
                replace(buffer, len, self.below(len + 1), 0, &[self.below(256) as u8; 32][..count])
            }
        }
    }

    /// Puts the hint's right side where its left side is, or else anywhere.
    fn apply(&mut self, hint: &Comparison, buffer: &mut [u8], len: usize) -> usize {
        let (seen, wanted, start) = (hint.left(), hint.right(), self.below(len + 1));
        match (start..=len).chain(0..start).find(|&at| buffer[at..len].starts_with(seen)) {
            Some(at) => replace(buffer, len, at, seen.len(), wanted),
            None => replace(buffer, len, start, wanted.len().min(len - start), wanted),
        }
    }
}

/// Replaces `count` bytes at `at`, dropping what no longer fits, and returns the new length.
fn replace(buffer: &mut [u8], len: usize, at: usize, count: usize, new: &[u8]) -> usize {
    let new = &new[..new.len().min(buffer.len() - at)];
    let tail = (len - at - count).min(buffer.len() - at - new.len());
    buffer.copy_within(at + count..at + count + tail, at + new.len());
    buffer[at..at + new.len()].copy_from_slice(new);
    at + new.len() + tail
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::operands;

    #[test]
    fn the_result_always_fits() {
        let hint = Comparison::new(0, operands::MEMORY, b"", b"a long token");
        for room in 1..20 {
            let (mut mutator, mut buffer, mut len) = (Mutator::new(room as u32), vec![0; room], 0);
            for _ in 0..2000 {
                len = mutator.mutate(&mut buffer, len, Some(&hint));
                assert!((1..=room).contains(&len));
            }
        }
    }

    #[test]
    fn a_hint_replaces_what_was_compared() {
        let mut buffer = *b"say hello twice.....";
        let hint = Comparison::new(0, operands::STRINGS, b"hello", b"goodbye");
        let len = Mutator::new(1).apply(&hint, &mut buffer, 15);
        assert_eq!(&buffer[..len], b"say goodbye twice");
    }
}
