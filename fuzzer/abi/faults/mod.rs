//! Faults: what may be injected, and the memory through which the engine plans them and learns what came of them.
//!
//! A planned fault names its call in one of two ways. A *context* is the source frames that the call comes from, so it
//! survives changes to the input. The runtime knows only *sites*, which are hashes of return addresses, and the engine
//! tells it the context of each. Inlining and tail calls give the two variants different frames. So a fault that has
//! fired also has a *fingerprint*: its function and size, which are the same in both for the same input.

mod functions;
mod rules;

pub use functions::Function;
pub use rules::{Call, Effect, Facts, World};

use super::{Area, MAX_SLOTS};
use core::sync::atomic::{AtomicU32, AtomicU64};

/// In one run. If more calls are refused, the last of these stands for the rest.
pub const MAX_FAULTS: usize = 6;
pub const MAX_REACHED: usize = 2048;
pub const MAX_SITES: usize = 1 << 18;
pub const MAX_SITE_LOG: usize = 4 << 20;
pub const MAX_FILES: usize = 256;

/// In place of a context: the engine has not looked at the site yet, or its calls are not to fail.
pub const UNKNOWN: u64 = 0;
pub const SPARED: u64 = 1;

#[repr(C)]
pub struct Memory {
    /// In bytes, for runs with [`request::BUDGET`](super::request::BUDGET). 0 is none.
    pub memory_budget: AtomicU64,
    pub disk_budget: AtomicU64,
    /// Of the input file, as the runtime wrote it.
    pub input_inode: AtomicU64,
    /// How many of the target's own frames go into a site.
    pub depth: AtomicU32,
    pub site_log_len: AtomicU32,
    pub reached_count: AtomicU32,
    pub file_count: AtomicU32,
    pub plans: Area<Fault, { 4 * MAX_SLOTS * MAX_FAULTS }>,
    pub traces: Area<Trace, MAX_SLOTS>,
    /// [`MAX_FAULTS`] for each slot.
    pub fired: Area<Fault, { MAX_SLOTS * MAX_FAULTS }>,
    /// What the last run with [`request::SURVEY`](super::request::SURVEY) reached.
    pub reached: Area<Reached, MAX_REACHED>,
    /// Each site with its context.
    pub sites: Area<[u64; 2], MAX_SITES>,
    /// New sites, as fields that end with a NUL: `#HASH FUNCTION`, and then `OFFSET OBJECT` for each frame, in hex.
    pub site_log: Area<u8, MAX_SITE_LOG>,
    /// With [`batch::CAPTURE`](super::batch::CAPTURE), the files that the last run left or destroyed.
    pub files: Area<FileNote, MAX_FILES>,
}

impl Memory {
    /// The site's place in `sites`, or the free one where it would go, and what is there.
    pub fn find_site(&self, site: u64) -> Option<(usize, [u64; 2])> {
        let places = (0..16).map(|step| ((site >> 40) as usize + step) % MAX_SITES);
        places
            .filter_map(|place| Some((place, self.sites.get(place)?)))
            .find(|(_, [there, _])| *there == site || *there == 0)
    }
}

/// One that is planned, or one that has fired and has every field filled in.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Fault {
    pub context: u64,
    pub fingerprint: u64,
    pub site: u64,
    /// Which call with that context, and which with that fingerprint, counted from 1.
    pub occurrence: u32,
    pub ordinal: u32,
    /// How many bytes get through.
    pub amount: u32,
    /// An [`Effect`].
    pub effect: u16,
    /// [`fault`] flags.
    pub flags: u16,
}

pub mod fault {
    /// It happens from then on.
    pub const LASTS: u16 = 1;
    /// The call was on the input, or on a file that the arguments name.
    pub const ON_INPUT: u16 = 2;
    pub const ON_STANDARD_OUTPUT: u16 = 4;
}

/// A context that a run reached.
#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct Reached {
    pub context: u64,
    /// A bit for each [`Effect`] that one of its calls could have had.
    pub allowed: u32,
    pub count: u32,
    /// Its first occurrence after the planned faults had fired, or 0.
    pub first_after: u32,
    /// The most bytes that one of its calls was for.
    pub len: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Digest {
    pub hash: u64,
    pub len: u64,
}

impl Digest {
    /// The result does not depend on how the bytes are split between calls.
    pub fn add(&mut self, bytes: &[u8]) {
        self.hash = bytes.iter().fold(self.hash, |hash, &byte| (!hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        self.len += bytes.len() as u64;
    }
}

/// What a run did.
#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct Trace {
    pub fired: u32,
    /// [`trace`] flags.
    pub flags: u32,
    pub output: Digest,
    pub errors: Digest,
    /// A hash of the files that it left.
    pub files: u64,
    /// The inode of a file whose sync or close failed.
    pub unsaved: u64,
}

pub mod trace {
    pub const NEW_SITE: u32 = 1;
    /// It wrote to standard error after a fault.
    pub const SPOKE: u32 = 2;
    /// It deleted a file that was there before, or renamed another over it.
    pub const DESTROYED: u32 = 4;
    pub const CLOSED_TWICE: u32 = 8;
    /// It closes descriptors that it never had, as a loop over all of them does.
    pub const CLOSED_BLINDLY: u32 = 16;
    /// When it was stopped, it was in a wait that has a time limit.
    pub const WAITING: u32 = 32;
    pub const LEFT_OPEN: u32 = 64;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct FileNote {
    /// Without its folder, padded with NULs.
    pub name: [u8; 104],
    pub contents: Digest,
    /// A [`file`] value.
    pub fate: u64,
}

impl Default for FileNote {
    fn default() -> Self {
        Self { name: [0; _], contents: Digest::default(), fate: file::LEFT }
    }
}

pub mod file {
    pub const LEFT: u64 = 0;
    pub const DESTROYED: u64 = 1;
    /// It is there, but a failed sync or close said that its data never reached the disk.
    pub const UNSAVED: u64 = 2;
}

/// `*` in the pattern stands for any text.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let mut parts = pattern.split(|&byte| byte == b'*');
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back());
    let rest = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last.unwrap_or_default()));
    let after =
        |rest: &'_ [u8], part: &[u8]| Some((0..=rest.len()).find(|&at| rest[at..].starts_with(part))? + part.len());
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(&rest[after(rest, part)?..])))
        .is_some_and(|rest| last.is_some() || rest.is_empty())
}

/// Whether the pattern matches the path, its last components, or a folder on it.
pub fn matches_path(pattern: &[u8], path: &[u8]) -> bool {
    let pattern = pattern.strip_prefix(b"./").unwrap_or(pattern);
    let pattern = pattern.strip_suffix(b"/").unwrap_or(pattern);
    let ends = || (0..=path.len()).filter(|&at| path.get(at).is_none_or(|&byte| byte == b'/'));
    let mut starts = [0].into_iter().chain(ends().map(|slash| slash + 1));
    starts.any(|start| ends().any(|end| start < end && matches(pattern, &path[start..end])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns() {
        for (pattern, text, expected) in [
            ("parse", "parse", true),
            ("parse", "parse_node", false),
            ("parse*", "parse_node", true),
            ("*_node", "parse_node", true),
            ("p*_*e", "parse_node", true),
            ("ab*ba", "aba", false),
            ("*", "", true),
        ] {
            assert_eq!(matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} {text}");
        }
        for (pattern, expected) in [
            ("a.c", true),
            ("*.c", true),
            ("lib/", true),
            ("./lib/a.c", true),
            ("/src", true),
            ("b", false),
            ("/lib", false),
        ] {
            assert_eq!(matches_path(pattern.as_bytes(), b"/src/lib/a.c"), expected, "{pattern}");
        }
    }
}
