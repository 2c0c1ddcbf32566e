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
    pub words: std::sync::Arc<[Vec<u8>]>,
    /// Single bytes that the target compares with.
    pub alphabet: TokenSet,
    /// Longer constants that the target compares with.
    pub operands: TokenSet,
    /// What was put into an input that then reached a new edge.
    pub learned: TokenSet,
    /// The input of each corpus entry, to take pieces from. Looking an input up in LibAFL's corpus takes several cache
    /// misses, which came to 5% of all time on expat.
    pub inputs: Vec<std::rc::Rc<[u8]>>,
    pub records: super::framing::Learner,
}

/// Tokens for parts of an input that libraries without counters parse: options for `getopt`, and an xterm's keys for curses.
pub fn for_feed(launch: &crate::exec::Launch) -> Vec<Vec<u8>> {
    const KEYS: &str =
        "OA OB OC OD [A [B [C [D OH OF [2~ [3~ [5~ [6~ [Z OP OQ OR OS [15~ [17~ [18~ [19~ [20~ [21~ [1;5C [1;5D [200~";
    const MAX_OPTIONS: usize = 1024;
    let mut tokens = std::collections::BTreeSet::new();
    if launch.spec.feed.terminal {
        tokens.extend(
            KEYS.split(' ').map(|key| format!("\x1b{key}")).chain(["\r", "\t", "\x7f", "\x1b"].map(String::from)),
        );
    }
    if launch.spec.feed.arguments {
        tokens.extend(('0'..='z').filter(char::is_ascii_alphanumeric).map(|letter| format!(" -{letter} ")));
        let option = regex_lite::Regex::new("--[a-z][a-z0-9-]{1,30}=?").expect("the pattern is valid");
        for program in crate::sys::elf::map(&launch.build.program(crate::model::Variant::Fast)).iter() {
            let text = String::from_utf8_lossy(crate::sys::elf::section(program, ".rodata").unwrap_or_default());
            let spaced = |option: &str| format!(" {option}{}", if option.ends_with('=') { "" } else { " " });
            tokens.extend(option.find_iter(&text).take(MAX_OPTIONS).map(|found| spaced(found.as_str())));
        }
    }
    tokens.into_iter().map(Vec::from).collect()
}
