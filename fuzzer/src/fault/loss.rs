//! Finds lost data, by comparing a whole program's output and files under faults with those of runs without faults.
//!
//! There are two runs without faults. The *plain* run is the reference. The *varied* run has another clock and other
//! random values, and so shows which parts of the output vary by themselves.

use crate::abi::faults::{Digest, FileNote, Trace, file, trace};
use crate::model::{Fault, Stream, Word};
use regex_lite::Regex;
use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

/// Output that varies by itself has to be this many bytes shorter to count as lost.
const SLACK: u64 = 32;

/// Matches a line in which a program reports an error.
pub static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    let words = r"error|fail|cannot|can't|could ?n[o']t|unable|warning|out of memory|no memory|no space|quota|\boom\b";
    Regex::new(&format!("(?i){words}")).expect("the pattern is valid")
});

/// What one run did.
pub struct Behaviour {
    pub has_succeeded: bool,
    pub trace: Trace,
    pub files: Vec<FileNote>,
    /// Standard output and standard error together.
    pub printed: Vec<u8>,
}

/// How a run under faults differs from the plain run. Each variant says in words what happened.
pub enum Difference {
    /// The program lost data.
    Loss(String),
    /// The program may have been right to go on as it did.
    Other(String),
}

/// What a fault affected. This decides which outputs the program may reasonably do without.
#[derive(Clone, Copy, PartialEq)]
enum Affected {
    /// Memory, the input or standard output, without which the program cannot do its work.
    TheWork,
    Writing,
    Renaming,
    Opening,
    /// Another file that the program reads, or the network.
    Surroundings,
}

fn affected(fault: &Fault) -> Affected {
    use crate::abi::faults::Function::{self, *};
    let is_on_disk = ["ENOSPC", "EDQUOT", "EIO"].contains(&&*fault.result);
    let is_in_opening = fault.through.as_ref().is_some_and(|name| name.contains("open"));
    match Function::named(&fault.call).unwrap_or(Connect) {
        _ if fault.on == Some(Stream::StandardOutput) => Affected::TheWork,
        Read | Pread | Readv | Preadv if is_on_disk && fault.on == Some(Stream::Input) => Affected::TheWork,
        Write | Pwrite | Writev | Pwritev if is_on_disk || fault.result == "short" => Affected::Writing,
        SendFile | CopyFileRange | Fallocate | PosixFallocate | Ftruncate | Fsync | Fdatasync | Close => {
            Affected::Writing
        }
        Rename | RenameAt => Affected::Renaming,
        Open | OpenAt | Creat | Mkdir | MkdirAt => Affected::Opening,
        function if function.allocates() && is_in_opening => Affected::Opening,
        function if function.allocates() || function == Mmap => Affected::TheWork,
        _ => Affected::Surroundings,
    }
}

/// A quick test, by hashes alone, for whether two runs are worth comparing in full.
pub fn may_differ(faulted: &Trace, plain: &Trace) -> bool {
    faulted.flags & trace::DESTROYED > plain.flags & trace::DESTROYED
        || (faulted.output, faulted.files) != (plain.output, plain.files)
            && (faulted.flags & trace::DESTROYED != 0 || !has_spoken(faulted, plain))
}

/// Whether the program wrote something to standard error that it does not write without faults.
fn has_spoken(faulted: &Trace, plain: &Trace) -> bool {
    faulted.flags & trace::SPOKE != 0 && faulted.errors != plain.errors
}

fn name(note: &FileNote) -> String {
    let name = String::from_utf8_lossy(note.name.split(|&byte| byte == 0).next().unwrap_or_default());
    if name.starts_with(crate::abi::INPUT_NAME) { name.replacen(crate::abi::INPUT_NAME, "@@", 1) } else { name.into() }
}

/// Whether contents are wrong. Contents that vary by themselves are wrong only if they are empty or clearly too short.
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

/// Picks the output that replaces an input file which the program has removed, as `a.gz` replaces `a`. Each output comes
/// with its name and length, and `inputs` is how many files the program removes in all. Also returns whether the output
/// replaces this input alone, unlike an archive of several inputs.
pub fn successor<T>(
    input: &str,
    inputs: usize,
    outputs: impl IntoIterator<Item = (String, u64, T)>,
) -> Option<(T, bool)> {
    let (input, stem) = (Path::new(input), |path: &Path| path.with_extension(""));
    let rank = |(name, len, _): &(String, u64, T)| {
        let output = Path::new(name);
        let ties = [
            stem(output) == stem(input),
            output.file_name() == input.file_name(),
            stem(output) == input || stem(input) == output,
            output == input,
        ];
        (ties.iter().rposition(|&holds| holds), *len)
    };
    let best = outputs.into_iter().max_by_key(rank)?;
    let is_its_own = rank(&best).0.is_some() || inputs <= 1;
    Some((best.2, is_its_own))
}

impl Behaviour {
    /// The files that exist at the end of the run.
    fn left(&self) -> impl Iterator<Item = &FileNote> {
        self.files.iter().filter(|note| note.fate != file::DESTROYED)
    }

    fn complaints(&self) -> HashSet<String> {
        String::from_utf8_lossy(&self.printed)
            .lines()
            .filter(|line| COMPLAINT.is_match(line))
            .map(String::from)
            .collect()
    }

    /// Whether some file that is safely on the disk has these contents.
    fn holds(&self, contents: Digest) -> bool {
        self.left().any(|note| note.fate == file::LEFT && note.contents == contents)
    }

    /// Says how one of the plain run's files has come out wrong in this run, if it has. A file whose name varies from run
    /// to run cannot be checked.
    fn damage_to(&self, wanted: &FileNote, varied: &Self, if_absent: &str) -> Option<String> {
        let is_it = |note: &&FileNote| note.name == wanted.name;
        let references = [wanted.contents, varied.left().find(is_it)?.contents];
        let what = format!("the file {}", name(wanted));
        match self.left().filter(is_it).min_by_key(|note| (note.contents != wanted.contents, note.fate)) {
            None => Some(format!("{what} {if_absent}")),
            Some(got) if is_spoiled(got.contents, references) => {
                Some(how_it_differs(&what, got.contents, wanted.contents))
            }
            Some(got) => (got.fate == file::UNSAVED).then(|| format!("{what} never reached the disk")),
        }
    }

    /// Describes data that was there before the run, and of which the run has left no whole copy or replacement.
    pub fn destruction(&self, [plain, varied]: [&Self; 2], faults: &[Fault]) -> Option<String> {
        // A program that recovers from a file that it could not open may rightly write other contents, as in an index.
        let may_revise =
            self.has_succeeded && !faults.is_empty() && faults.iter().all(|fault| affected(fault) == Affected::Opening);
        let inputs = plain.destroyed().count();
        self.destroyed().filter(|gone| !self.holds(gone.contents)).find_map(|gone| {
            let outputs = plain.left().map(|note| (name(note), note.contents.len, note));
            let damage = match successor(&name(gone), inputs, outputs) {
                _ if plain.files.iter().all(|note| note.name != gone.name) => "nothing takes its place".into(),
                Some((replacement, is_its_own)) if !self.holds(replacement.contents) => {
                    // While other inputs remain, an unfinished output may already hold all of this input.
                    let has_begun = self.left().any(|note| note.name == replacement.name && note.contents.len > 0);
                    let is_due = is_its_own || !has_begun || self.destroyed().count() >= inputs;
                    let is_revised = may_revise && has_begun && replacement.name == gone.name;
                    self.damage_to(replacement, varied, "is missing").filter(|_| is_due && !is_revised)?
                }
                _ => return None,
            };
            Some(format!("what was in {} is gone, and {damage}", name(gone)))
        })
    }

    fn destroyed(&self) -> impl Iterator<Item = &FileNote> {
        self.files.iter().filter(|note| note.fate == file::DESTROYED && note.contents.len > 0)
    }

    /// Merges two varied runs, so that the result shows every variation that either has seen. Wherever this run equals
    /// the `plain` run, it takes the contents that the `earlier` varied run had.
    pub fn with_variation_of(mut self, earlier: Option<Self>, plain: &Self) -> Self {
        let Some(earlier) = earlier else { return self };
        if self.trace.output == plain.trace.output {
            self.trace.output = earlier.trace.output;
        }
        let find =
            |run: &Self, wanted: &FileNote| run.left().find(|note| note.name == wanted.name).map(|note| note.contents);
        for note in
            self.files.iter_mut().filter(|note| note.fate == file::LEFT && find(plain, note) == Some(note.contents))
        {
            note.contents = find(&earlier, note).unwrap_or(note.contents);
        }
        self
    }

    /// Judges this run, which had `faults`. Returns None if it gave the right result, or if it reported its failure.
    pub fn difference(&self, [plain, varied]: [&Self; 2], faults: &[Fault], arguments: &[Word]) -> Option<Difference> {
        if let Some(what) = self.destruction([plain, varied], faults) {
            return Some(Difference::Loss(what));
        }
        if !self.has_succeeded
            || has_spoken(&self.trace, &plain.trace)
            || !self.complaints().is_subset(&plain.complaints())
        {
            return None;
        }
        let all = |allowed: &[Affected]| faults.iter().all(|fault| allowed.contains(&affected(fault)));
        let (got, wanted) = (self.trace.output, [plain.trace.output, varied.trace.output]);
        let in_output = is_spoiled(got, wanted).then(|| how_it_differs("standard output", got, wanted[0]));
        // After a fault on some other file, a change in standard output may be the program's way of reporting it.
        let has_told =
            in_output.is_some() && got.len > 0 && faults.iter().all(|fault| affected(fault) != Affected::TheWork);
        let is_lost = |wanted: &FileNote| {
            let names_it =
                |word: &Word| word.0.to_string_lossy().rsplit(['/', '=']).next() == name(wanted).rsplit('/').next();
            let is_named = name(wanted).starts_with("@@") || arguments.iter().any(names_it);
            match self.left().any(|note| note.name == wanted.name) {
                _ if has_told => false,
                true => all(&[Affected::TheWork, Affected::Writing, Affected::Renaming]),
                false if is_named => {
                    all(&[Affected::TheWork, Affected::Writing, Affected::Renaming, Affected::Opening])
                }
                // A program may do without a file that the user did not name, such as a cache. But if the contents are
                // there under another name, the program meant to write the file, and its rename failed.
                false => all(&[Affected::TheWork]) || all(&[Affected::Renaming]) && self.holds(wanted.contents),
            }
        };
        let in_files = plain
            .left()
            .filter_map(|wanted| Some((is_lost(wanted), self.damage_to(wanted, varied, "was not written")?)));
        let is_output_lost = all(&[Affected::TheWork, Affected::Writing]) && !has_told;
        let (is_loss, damage) = in_files
            .chain(in_output.clone().map(|damage| (is_output_lost, damage)))
            .min_by_key(|(is_loss, _)| !is_loss)?;
        let what = format!("the program exited with 0 and reported no error, but {damage}");
        Some(if is_loss { Difference::Loss(what) } else { Difference::Other(what) })
    }
}
