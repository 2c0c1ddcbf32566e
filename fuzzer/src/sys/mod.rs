//! The operating system, and plumbing that knows nothing of fuzzing.

pub mod confine;
pub mod elf;
mod parallel;
pub mod process;
pub mod shared;
pub mod socket;
mod stop;
pub mod terminal;
pub mod trace;
pub mod waiting;

pub use parallel::share_out;
pub use stop::{Stop, Stopped};

use std::fmt::Write;
use std::io::{self, Read};

/// All of it, or an error as soon as there is more than `limit`.
pub fn read_at_most(from: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if from.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("it is over {:.0}", bytesize::ByteSize(limit)),
        ));
    }
    Ok(bytes)
}

pub fn read_file(path: impl AsRef<std::path::Path>, limit: u64) -> io::Result<Vec<u8>> {
    read_at_most(std::fs::File::open(path)?, limit)
}

pub fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// Text that cannot draw on a terminal: control characters other than tab and newline are written as escapes.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || character.is_control() && !matches!(character, '\n' | '\t') {
            let _ = write!(safe, "{}", character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// The allocator keeps what large inputs and packs have left free, which over a night comes to several times what is in use.
pub fn release_free_memory() {
    // SAFETY: it takes the allocator's own locks, and touches only free blocks.
    unsafe { libc::malloc_trim(0) };
}

/// Property tests see the same cases on every run.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
