//! Where in the target's source a call comes from.

use crate::abi::faults::{Function, matches};
use crate::symbols::Symbol;
use crate::symbols::stack::{self, is_library, is_runtime};

/// How many frames make up a context, not counting an allocator's wrappers. More frames would tell more callers apart,
/// but would give more contexts to try.
const CONTEXT_FRAMES: usize = 5;
/// The functions of libc that tell their caller when something inside them fails. Others, such as `localtime` or
/// `qsort`, carry on in a way that no program can notice or is to blame for.
#[rustfmt::skip]
const REPORTING: [&str; 36] = [
    "_IO_*", "__overflow", "__uflow", "*printf*", "*scanf*", "fopen*", "freopen*", "fdopen", "fclose", "fflush*", "fread*",
    "__fread*", "fwrite*", "fget*", "__fget*", "fput*", "getc*", "putc*", "getline", "getdelim", "fseek*", "tmpfile*",
    "mk*temp*", "fmemopen", "open_memstream", "strdup", "strndup", "wcsdup", "reallocarray", "realpath", "*opendir",
    "closedir", "scandir*", "tsearch", "__open*_2", "__*read*_chk",
];

#[derive(Clone)]
pub struct Place {
    pub function: Function,
    /// The target's own frames, innermost first.
    pub stack: Vec<Symbol>,
    /// The library function that the target called, if it did not make the call itself.
    pub through: Option<String>,
    /// The libraries between the target's code and the call would pass a failure on to the target.
    pub(super) is_reported: bool,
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

    /// The frames that are not in a library such as the C++ standard library.
    pub(super) fn users_frames(&self) -> impl Iterator<Item = &Symbol> + Clone {
        self.stack.iter().filter(|symbol| !is_library(symbol))
    }

    /// The innermost callers, which identify this call in any build.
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
