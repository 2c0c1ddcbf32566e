//! Where a call comes from, and whether that is code under test.

use crate::abi::faults::{Function, matches, matches_path};
use crate::abi::{INPUT_NAME, path};
use crate::model::FaultSettings;
use crate::symbols::Symbol;
use crate::symbols::stack::{self, is_library, is_runtime};

/// Beyond the wrappers of an allocator. More frames tell more callers apart, and give more contexts to try.
const CONTEXT_FRAMES: usize = 5;
const HARNESS: &str = "LLVMFuzzerTestOneInput";
/// The functions of libc that tell their caller when something inside them fails. Others, such as `localtime` or
/// `qsort`, carry on in a way that no program can notice or is to blame for.
#[rustfmt::skip]
const REPORTING: [&str; 36] = [
    "_IO_*", "__overflow", "__uflow", "*printf*", "*scanf*", "fopen*", "freopen*", "fdopen", "fclose", "fflush*", "fread*",
    "__fread*", "fwrite*", "fget*", "__fget*", "fput*", "getc*", "putc*", "getline", "getdelim", "fseek*", "tmpfile*",
    "mk*temp*", "fmemopen", "open_memstream", "strdup", "strndup", "wcsdup", "reallocarray", "realpath", "*opendir",
    "closedir", "scandir*", "tsearch", "__open*_2", "__*read*_chk",
];

pub struct Place {
    pub function: Function,
    /// The target's own frames, innermost first.
    pub stack: Vec<Symbol>,
    /// The library function that the target called, if it did not make the call itself.
    pub through: Option<String>,
    /// The libraries on the way would pass a failure on.
    is_reported: bool,
}

impl Place {
    /// `symbols` start at the caller of the function.
    pub fn new(function: Function, symbols: Vec<Symbol>) -> Self {
        let is_in = |symbol: &Symbol, name: &str| {
            symbol.module.file_name().is_some_and(|file| matches(name.as_bytes(), file.as_encoded_bytes()))
        };
        let inside = &symbols[..symbols.iter().take_while(|symbol| is_runtime(symbol)).count()];
        let libc = inside
            .iter()
            .skip_while(|symbol| !is_in(symbol, "libc.so*"))
            .take_while(|symbol| is_in(symbol, "libc.so*"))
            .last();
        let reports = |name: &String| REPORTING.iter().any(|pattern| matches(pattern.as_bytes(), name.as_bytes()));
        let is_machinery = |symbol: &Symbol| {
            is_in(symbol, "ld-linux*") || is_in(symbol, "libgcc_s*") || symbol.name().starts_with("__cxa_")
        };
        let is_reported = function == Function::Write
            || libc.is_none_or(|entry| entry.aliases.iter().any(reports)) && !inside.iter().any(is_machinery);
        let in_cxx =
            inside.iter().rfind(|symbol| is_in(symbol, "lib*c++*") && !symbol.aliases.is_empty()).map(Symbol::name);
        let public = libc.into_iter().flat_map(|entry| &entry.aliases).filter(|name| !name.starts_with('_'));
        let through = in_cxx.or(public.min_by_key(|name| name.len()).map(String::as_str));
        let through = through.map(without_types);
        let stack = stack::own(symbols.clone());
        Self { function, stack, through, is_reported }
    }

    fn users_frames(&self) -> impl Iterator<Item = &Symbol> + Clone {
        self.stack.iter().filter(|symbol| !is_library(symbol))
    }

    pub fn context(&self) -> Vec<String> {
        let wrappers =
            self.users_frames().take_while(|symbol| symbol.name().to_ascii_lowercase().contains("alloc")).count();
        self.callers(wrappers + CONTEXT_FRAMES)
    }

    pub fn callers(&self, count: usize) -> Vec<String> {
        self.users_frames().take(count).map(Symbol::site).collect()
    }
}

/// A C++ name without its template arguments and its return type.
fn without_types(name: &str) -> String {
    let (name, operator) = name.split_at(name.find("operator").unwrap_or(name.len()));
    let mut depth = 0;
    let is_outside = |&character: &char| {
        depth += i32::from(character == '<') - i32::from(character == '>');
        depth == 0 && character != '>'
    };
    let name: String = name.chars().filter(is_outside).collect();
    format!("{}{operator}", name.rsplit(' ').next().unwrap_or_default())
}

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    FunctionOrFile,
    Function,
    File,
    Path,
}

fn parse(pattern: &str) -> (Subject, &str) {
    let prefixes = [("function:", Subject::Function), ("file:", Subject::File), ("path:", Subject::Path)];
    let has =
        |(prefix, _): &(&str, _)| pattern.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    prefixes
        .into_iter()
        .find(has)
        .map_or((Subject::FunctionOrFile, pattern), |(prefix, subject)| (subject, &pattern[prefix.len()..]))
}

pub fn check_pattern(pattern: &str) -> Result<String, String> {
    match parse(pattern) {
        (_, "") => Err("it names nothing".into()),
        (_, rest) if rest.len() > 1024 => Err("it is longer than 1,024 bytes".into()),
        (Subject::FunctionOrFile, rest) if rest.replace("::", "").contains(':') => {
            Err("expected a function or a source file, or one of function:NAME, file:NAME and path:NAME".into())
        }
        _ => Ok(pattern.into()),
    }
}

pub struct Scope<'a> {
    pub settings: &'a FaultSettings,
    /// The code under test is in other source files than the harness.
    pub harness_stands_alone: bool,
}

impl Scope<'_> {
    fn of_code(patterns: &[String]) -> impl Iterator<Item = (Subject, &str)> + Clone {
        patterns.iter().map(|pattern| parse(pattern)).filter(|(subject, _)| *subject != Subject::Path)
    }

    /// Whether any frame on the stack may decide, so that the whole of it is needed.
    pub fn needs_whole_stacks(&self) -> bool {
        Self::of_code(&self.settings.only).chain(Self::of_code(&self.settings.skip)).next().is_some()
    }

    /// For the runtime: each pattern for paths, with its [`path`] tag.
    pub fn paths(settings: &FaultSettings) -> impl Iterator<Item = (u8, String)> {
        let lists = [(path::FAULTED, &settings.only), (path::SPARED, &settings.skip)];
        let all =
            lists.into_iter().flat_map(|(tag, patterns)| patterns.iter().map(move |pattern| (tag, parse(pattern))));
        let of_paths = all.filter(|(_, (subject, _))| *subject == Subject::Path);
        of_paths.map(|(tag, (_, pattern))| (tag, pattern.replace("@@", &format!("{INPUT_NAME}*"))))
    }

    pub fn admits_path(settings: &FaultSettings, file: &std::path::Path) -> bool {
        let with = |wanted| Self::paths(settings).filter(move |(tag, _)| *tag == wanted);
        let any =
            |tag| with(tag).any(|(_, pattern)| matches_path(pattern.as_bytes(), file.as_os_str().as_encoded_bytes()));
        !any(path::SPARED) && (with(path::FAULTED).next().is_none() || any(path::FAULTED))
    }

    pub fn admits(&self, place: &Place) -> bool {
        let names = |symbol: &Symbol, (subject, pattern): (Subject, &str)| {
            let (name, pattern) = (symbol.name(), pattern.as_bytes());
            let mut forms = [0].into_iter().chain(name.match_indices("::").map(|(at, _)| at + 2));
            subject != Subject::File && forms.any(|start| matches(pattern, &name.as_bytes()[start..]))
                || subject != Subject::Function
                    && symbol.frame.file.as_ref().is_some_and(|file| matches_path(pattern, file.as_bytes()))
        };
        let is_called = |(subject, pattern): (Subject, &str)| {
            let mut called = [place.function.name()].into_iter().chain(place.through.as_deref());
            subject != Subject::File && called.any(|name| matches(pattern.as_bytes(), name.as_bytes()))
        };
        let is_named = |patterns, depth| {
            Self::of_code(patterns).any(|pattern| {
                depth > 1 && is_called(pattern) || place.users_frames().take(depth).any(|symbol| names(symbol, pattern))
            })
        };
        let only = &self.settings.only;
        let is_wanted = match self.is_the_harnesss_own(place) {
            true => is_named(only, 1),
            false => Self::of_code(only).next().is_none() || is_named(only, usize::MAX),
        };
        place.is_reported && is_wanted && !is_named(&self.settings.skip, usize::MAX)
    }

    fn is_the_harnesss_own(&self, place: &Place) -> bool {
        let Some(harness) = place.users_frames().last().filter(|symbol| symbol.name() == HARNESS) else { return false };
        let is_its = |symbol: &Symbol| {
            symbol.name() == HARNESS || self.harness_stands_alone && symbol.frame.file == harness.frame.file
        };
        place.users_frames().all(is_its)
    }
}
