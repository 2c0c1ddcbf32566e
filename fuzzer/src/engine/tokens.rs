//! Tokens that nobody had to write down: words in the target's constant data, operands of its comparisons, and pieces
//! that have led to new edges.

use crate::sys::elf;
use rustc_hash::FxHashSet;
use std::path::PathBuf;

const MAX_WORD: usize = 24;
const MAX_TOKENS: usize = 1 << 14;

/// The short C strings in these files that hold no space or format directive, and so are unlikely to be messages.
pub fn words_in(objects: &[PathBuf]) -> Vec<Vec<u8>> {
    let mut words = TokenSet::default();
    for object in objects.iter().flat_map(|path| elf::map(path)) {
        for string in elf::section(&object, ".rodata").unwrap_or_default().split(|&byte| byte == 0) {
            if (2..=MAX_WORD).contains(&string.len())
                && string.iter().all(|&byte| byte.is_ascii_graphic() && byte != b'%')
            {
                words.add(string);
            }
        }
    }
    words.tokens
}

#[derive(Default)]
pub struct TokenSet {
    tokens: Vec<Vec<u8>>,
    known: FxHashSet<Vec<u8>>,
}

impl TokenSet {
    pub fn add(&mut self, token: &[u8]) {
        if !token.is_empty() && self.tokens.len() < MAX_TOKENS && !self.known.contains(token) {
            self.known.insert(token.into());
            self.tokens.push(token.into());
        }
    }

    pub fn all(&self) -> &[Vec<u8>] {
        &self.tokens
    }
}

#[derive(Default)]
pub struct Vocabulary {
    /// From [`words_in`].
    pub words: Vec<Vec<u8>>,
    /// Single bytes that the target compares with.
    pub alphabet: TokenSet,
    /// Longer constants that it compares with.
    pub operands: TokenSet,
    /// What was put into an input that then reached a new edge.
    pub learned: TokenSet,
    pub records: super::framing::Learner,
}
