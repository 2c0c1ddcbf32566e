//! Compares what a whole program gave under faults with what it gives without.

use crate::abi::faults::{Digest, FileNote, Trace, file, trace};
use crate::model::{Fault, Stream};
use regex_lite::Regex;
use std::sync::LazyLock;

/// Output that varies by itself has to be this much shorter to count as lost.
const SLACK: u64 = 32;

static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    let words = r"error|fail|cannot|can't|could ?n[o']t|unable|warning|out of memory|no memory|no space|quota|\boom\b";
    Regex::new(&format!("(?i){words}")).expect("the pattern is valid")
});

pub struct Behaviour {
    pub has_succeeded: bool,
    pub trace: Trace,
    pub files: Vec<FileNote>,
    /// Standard output and standard error together.
    pub printed: Vec<u8>,
}

/// Each with what happened, in words.
pub enum Difference {
    /// Data that was there before has gone.
    Destroyed(String),
    /// It claims to have succeeded, and its output is wrong.
    Silent(String),
}

/// Whether silence about this fault, with wrong output, is the program's mistake. It may well do without some file.
pub fn must_be_reported(fault: &Fault) -> bool {
    use crate::abi::faults::Function::{self, *};
    let is_on_disk = ["ENOSPC", "EDQUOT", "EIO"].contains(&&*fault.result);
    match Function::named(&fault.call) {
        Some(Read | Pread | Readv | Preadv) => is_on_disk && fault.on == Some(Stream::Input),
        Some(Write | Pwrite | Writev | Pwritev) => is_on_disk || fault.result == "short",
        Some(Fallocate | PosixFallocate | Ftruncate | Fsync | Fdatasync | Close | Mmap) => true,
        other => other.is_some_and(Function::allocates),
    }
}

/// A first look, by the hashes alone.
pub fn may_differ(faulted: &Trace, plain: &Trace) -> bool {
    faulted.flags & trace::DESTROYED > plain.flags & trace::DESTROYED
        || (faulted.output, faulted.files) != (plain.output, plain.files)
            && (faulted.flags & trace::DESTROYED != 0 || !has_spoken(faulted, plain))
}

fn has_spoken(faulted: &Trace, plain: &Trace) -> bool {
    faulted.flags & trace::SPOKE != 0 && faulted.errors != plain.errors
}

fn name(note: &FileNote) -> String {
    let name = String::from_utf8_lossy(note.name.split(|&byte| byte == 0).next().unwrap_or_default());
    if name.starts_with(crate::abi::INPUT_NAME) { name.replacen(crate::abi::INPUT_NAME, "@@", 1) } else { name.into() }
}

fn is_spoiled(got: Digest, [plain, varied]: [Digest; 2]) -> bool {
    let shortest = plain.len.min(varied.len);
    if plain == varied { got != plain } else { got.len == 0 && shortest > 0 || got.len + SLACK < shortest }
}

fn how_it_differs(what: &str, got: Digest, plain: Digest) -> String {
    match got.len == plain.len {
        true => format!("{what} has other contents"),
        false => format!("{what} has {} of its {} bytes", got.len, plain.len),
    }
}

impl Behaviour {
    fn left(&self) -> impl Iterator<Item = &FileNote> {
        self.files.iter().filter(|note| note.fate != file::DESTROYED)
    }

    fn holds(&self, contents: Digest) -> bool {
        self.left().any(|note| note.fate == file::LEFT && note.contents == contents)
    }

    /// How one of the plain run's files has come out wrong, if it has. One whose name varies cannot be followed.
    fn damage_to(&self, wanted: &FileNote, varied: &Self) -> Option<String> {
        let is_it = |note: &&FileNote| note.name == wanted.name;
        let references = [wanted.contents, varied.left().find(is_it)?.contents];
        let what = format!("the file {}", name(wanted));
        match self.left().filter(is_it).min_by_key(|note| (note.contents != wanted.contents, note.fate)) {
            None => Some(format!("{what} is missing")),
            Some(got) if is_spoiled(got.contents, references) => {
                Some(how_it_differs(&what, got.contents, wanted.contents))
            }
            Some(got) => (got.fate == file::UNSAVED).then(|| format!("{what} never reached the disk")),
        }
    }

    /// `varied` is a second run without faults, with another clock and other random values.
    pub fn difference(&self, plain: &Self, varied: &Self) -> Option<Difference> {
        let destroyed = self.files.iter().filter(|note| note.fate == file::DESTROYED && note.contents.len > 0);
        for gone in destroyed.filter(|gone| !self.holds(gone.contents)) {
            let same_name = plain.left().find(|note| note.name == gone.name);
            let damage = match same_name.or(plain.left().max_by_key(|note| note.contents.len)) {
                _ if plain.files.iter().all(|note| note.name != gone.name) => Some("nothing takes its place".into()),
                Some(replacement) if !self.holds(replacement.contents) => self.damage_to(replacement, varied),
                _ => None,
            };
            if let Some(damage) = damage {
                return Some(Difference::Destroyed(format!("what was in {} is gone, and {damage}", name(gone))));
            }
        }
        let complaints = |run: &Self| COMPLAINT.find_iter(&String::from_utf8_lossy(&run.printed)).count();
        if !self.has_succeeded || has_spoken(&self.trace, &plain.trace) || complaints(self) > complaints(plain) {
            return None;
        }
        let (got, wanted) = (self.trace.output, [plain.trace.output, varied.trace.output]);
        let in_output = || is_spoiled(got, wanted).then(|| how_it_differs("standard output", got, wanted[0]));
        let damage = plain.left().find_map(|wanted| self.damage_to(wanted, varied)).or_else(in_output)?;
        Some(Difference::Silent(format!("the program exited with 0 and said nothing, but {damage}")))
    }
}
