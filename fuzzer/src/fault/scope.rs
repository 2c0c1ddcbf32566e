//! Decides where faults are allowed, from the user's patterns and from which code is under test.

use super::Place;
use crate::abi::faults::{matches, matches_path};
use crate::abi::{INPUT_NAME, path};
use crate::model::FaultSettings;
use crate::symbols::Symbol;

const HARNESS: &str = "LLVMFuzzerTestOneInput";

/// What a pattern is matched against.
#[derive(Clone, Copy, PartialEq)]
enum PatternKind {
    FunctionOrFile,
    Function,
    File,
    Path,
}

fn parse(pattern: &str) -> (PatternKind, &str) {
    let prefixes = [("function:", PatternKind::Function), ("file:", PatternKind::File), ("path:", PatternKind::Path)];
    let has =
        |(prefix, _): &(&str, _)| pattern.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    prefixes
        .into_iter()
        .find(has)
        .map_or((PatternKind::FunctionOrFile, pattern), |(prefix, kind)| (kind, &pattern[prefix.len()..]))
}

/// Validates a pattern from the command line or a settings file.
pub fn check_pattern(pattern: &str) -> Result<String, String> {
    match parse(pattern) {
        (_, "") => Err("it names nothing".into()),
        (_, rest) if rest.len() > 1024 => Err("it is longer than 1,024 bytes".into()),
        (PatternKind::FunctionOrFile, rest) if rest.replace("::", "").contains(':') => {
            Err("expected a function or a source file, or one of function:NAME, file:NAME and path:NAME".into())
        }
        _ => Ok(pattern.into()),
    }
}

pub struct Scope<'a> {
    pub settings: &'a FaultSettings,
    /// The code under test is in other source files than the harness, so all of the harness's file is spared.
    pub harness_stands_alone: bool,
}

impl Scope<'_> {
    /// The patterns that match functions or source files, and not the paths that a call acts on.
    fn of_code(patterns: &[String]) -> impl Iterator<Item = (PatternKind, &str)> + Clone {
        patterns.iter().map(|pattern| parse(pattern)).filter(|(kind, _)| *kind != PatternKind::Path)
    }

    /// Whether a pattern could match any frame, so that the whole stack of each call is needed.
    pub fn needs_whole_stacks(&self) -> bool {
        Self::of_code(&self.settings.only).chain(Self::of_code(&self.settings.skip)).next().is_some()
    }

    /// Each pattern for paths, with the [`path`] tag under which the runtime expects it.
    pub fn paths(settings: &FaultSettings) -> impl Iterator<Item = (u8, String)> {
        let lists = [(path::FAULTED, &settings.only), (path::SPARED, &settings.skip)];
        let all =
            lists.into_iter().flat_map(|(tag, patterns)| patterns.iter().map(move |pattern| (tag, parse(pattern))));
        let of_paths = all.filter(|(_, (kind, _))| *kind == PatternKind::Path);
        of_paths.map(|(tag, (_, pattern))| (tag, pattern.replace("@@", &format!("{INPUT_NAME}*"))))
    }

    /// Whether calls on this file may fail.
    pub fn admits_path(settings: &FaultSettings, file: &std::path::Path) -> bool {
        let with = |wanted| Self::paths(settings).filter(move |(tag, _)| *tag == wanted);
        let any =
            |tag| with(tag).any(|(_, pattern)| matches_path(pattern.as_bytes(), file.as_os_str().as_encoded_bytes()));
        !any(path::SPARED) && (with(path::FAULTED).next().is_none() || any(path::FAULTED))
    }

    /// Whether a call from this place may fail.
    pub fn admits(&self, place: &Place) -> bool {
        let names = |symbol: &Symbol, (kind, pattern): (PatternKind, &str)| {
            let (name, pattern) = (symbol.name(), pattern.as_bytes());
            let mut forms = [0].into_iter().chain(name.match_indices("::").map(|(at, _)| at + 2));
            kind != PatternKind::File && forms.any(|start| matches(pattern, &name.as_bytes()[start..]))
                || kind != PatternKind::Function
                    && symbol.frame.file.as_ref().is_some_and(|file| matches_path(pattern, file.as_bytes()))
        };
        let is_called = |(kind, pattern): (PatternKind, &str)| {
            let mut called = [place.function.name()].into_iter().chain(place.through.as_deref());
            kind != PatternKind::File && called.any(|name| matches(pattern.as_bytes(), name.as_bytes()))
        };
        let is_named = |patterns, depth| {
            Self::of_code(patterns).any(|pattern| {
                depth > 1 && is_called(pattern) || place.users_frames().take(depth).any(|symbol| names(symbol, pattern))
            })
        };
        let only = &self.settings.only;
        let is_wanted = match self.is_in_harness(place) {
            true => is_named(only, 1),
            false => Self::of_code(only).next().is_none() || is_named(only, usize::MAX),
        };
        place.is_reported && is_wanted && !is_named(&self.settings.skip, usize::MAX)
    }

    /// Whether the harness itself made the call, and not the code under test.
    fn is_in_harness(&self, place: &Place) -> bool {
        let Some(harness) = place.users_frames().last().filter(|symbol| symbol.name() == HARNESS) else { return false };
        let is_its = |symbol: &Symbol| {
            symbol.name() == HARNESS || self.harness_stands_alone && symbol.frame.file == harness.frame.file
        };
        place.users_frames().all(is_its)
    }
}
