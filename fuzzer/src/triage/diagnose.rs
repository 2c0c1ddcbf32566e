//! Turns a report into a diagnosis: what kind of bug, where, and the key that tells it from others.

use super::report::{Address, Report, Source};
use crate::model::{Diagnosis, Frame, Kind, Severity, Stack, Variant};
use crate::symbols::{Symbol, Symbolizer};
use crate::target::Build;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// The sanitizers' classes for an allocation that they refuse, which a plain build may well survive.
const REFUSED_ALLOCATIONS: [&str; 5] =
    ["allocation-size-too-big", "out-of-memory", "calloc-overflow", "reallocarray-overflow", "rss-limit-exceeded"];
const MAX_FRAMES: usize = 64;
/// An address below this is null plus a field's offset.
const NULL_PAGE: u64 = 4096;

/// Shared by a target's workers, so that debug information is loaded once.
pub struct Diagnoser {
    build: Build,
    symbolizer: Mutex<Symbolizer>,
}

pub fn is_refused_allocation(report: &Report) -> bool {
    REFUSED_ALLOCATIONS.contains(&&*report.class)
}

pub fn is_stack_overflow(report: &Report) -> bool {
    report.class == "stack-overflow"
}

impl Diagnoser {
    pub fn new(build: Build) -> Self {
        Self { build, symbolizer: Mutex::default() }
    }

    /// `output` is what the target printed.
    pub(super) fn diagnose(&self, report: &Report, variant: Variant, output: &[u8]) -> Diagnosis {
        let symbols = self.own_symbols(report.stack(), variant);
        let (kind, class, message, severity) = describe(report, &String::from_utf8_lossy(output));
        let place = match kind {
            _ if is_stack_overflow(report) => recursion(&symbols),
            // Wherever it is called from, the line is wrong.
            Kind::Undefined => place(&symbols, 0),
            _ => place(&symbols, 1),
        };
        let stacks = report.stacks.iter().skip(1).filter_map(|(line, stack)| {
            let labels = ["freed", "allocated", "created", "Previous"];
            let label = labels.into_iter().find(|label| line.contains(label))?.replace("Previous", "also accessed");
            Some(Stack { label, frames: frames(&self.own_symbols(stack, variant)) })
        });
        let stacks = stacks.collect();
        Diagnosis { stacks, ..diagnosis(kind, &class, message, severity, place, &symbols, variant) }
    }

    /// For a run that had to be stopped. It is placed at the innermost function that was there in every sample.
    pub(super) fn diagnose_stopped(&self, kind: Kind, message: String, samples: &[Report]) -> Diagnosis {
        let stacks = samples.iter().filter(|report| report.source == Source::Sample && !report.stack().is_empty());
        // The first may be from long before the run was stopped, and serves only if it is all that there is.
        let stacks = stacks.clone().skip(usize::from(stacks.count() > 1));
        let common =
            stacks.map(|report| self.own_symbols(report.stack(), Variant::Fast)).reduce(|mut common, other| {
                let same = common
                    .iter()
                    .rev()
                    .zip(other.iter().rev())
                    .take_while(|(a, b)| a.frame.function == b.frame.function);
                let shared = same.count();
                // A stack that was too deep to read to its end has other outermost frames.
                if shared > 0 {
                    common.drain(..common.len() - shared);
                }
                common
            });
        let symbols = common.unwrap_or_default();
        let function =
            symbols.iter().find(|symbol| !is_system_header(symbol)).map(|symbol| symbol.frame.function.clone());
        let place = function.map(|function| Place { key: function.clone(), function });
        diagnosis(kind, &crate::model::name_of(kind), message, Severity::Low, place, &symbols, Variant::Fast)
    }

    /// Frames in the target's own code. Libc, the sanitizers and the runtime come without source lines.
    fn own_symbols(&self, stack: &[Address], variant: Variant) -> Vec<Symbol> {
        // A report is text, so a path that is not UTF-8 has lost bytes in it.
        let lossy = stack.iter().any(|address| address.module.contains(char::REPLACEMENT_CHARACTER));
        let objects = if lossy { self.build.objects(variant) } else { Vec::new() };
        let real = |module: &str| {
            let is_it =
                |object: &&PathBuf| Path::new(&*object.to_string_lossy()).file_name() == Path::new(module).file_name();
            objects.iter().find(is_it).cloned().unwrap_or_else(|| module.into())
        };
        let mut symbolizer = self.symbolizer.lock().unwrap();
        let symbols = stack.iter().flat_map(|address| symbolizer.resolve(&real(&address.module), address.offset));
        symbols
            .filter(|symbol| symbol.frame.file.as_ref().is_some_and(|file| !file.contains("compiler-rt/lib/")))
            .collect()
    }
}

struct Place {
    function: String,
    key: String,
}

fn diagnosis(
    kind: Kind,
    class: &str,
    message: String,
    severity: Severity,
    place: Option<Place>,
    symbols: &[Symbol],
    variant: Variant,
) -> Diagnosis {
    let (title, key) = match place {
        Some(Place { function, key }) => {
            (format!("{class} in {}", without_parameters(&function)), format!("{class} {key}"))
        }
        None => (class.into(), class.into()),
    };
    Diagnosis { key, kind, title, message, severity, frames: frames(symbols), stacks: Vec::new(), variant }
}

fn frames(symbols: &[Symbol]) -> Vec<Frame> {
    symbols.iter().take(MAX_FRAMES).map(|symbol| symbol.frame.clone()).collect()
}

fn is_system_header(symbol: &Symbol) -> bool {
    symbol.frame.file.as_ref().is_some_and(|file| file.starts_with("/usr/") && file.contains("/include/"))
}

/// The innermost function and the line within it, and this many of its callers.
fn place(symbols: &[Symbol], callers: usize) -> Option<Place> {
    let mut own = symbols.iter().filter(|symbol| !is_system_header(symbol));
    let Symbol { frame, line_in_function } = own.next().or(symbols.first())?;
    let callers = own.filter(|caller| caller.frame.function != frame.function).take(callers);
    let callers: String = callers.map(|caller| format!(" < {}", caller.frame.function)).collect();
    Some(Place {
        function: frame.function.clone(),
        key: format!("{}+{}{callers}", frame.function, line_in_function.unwrap_or(0)),
    })
}

/// The stack runs out at any point of a cycle, so the cycle is named by the first of its functions.
fn recursion(symbols: &[Symbol]) -> Option<Place> {
    let mut counts = HashMap::<&str, usize>::new();
    for symbol in symbols.iter().filter(|symbol| !is_system_header(symbol)) {
        *counts.entry(&symbol.frame.function).or_default() += 1;
    }
    let most = counts.values().copied().max().filter(|&most| most > 2);
    let cycle = most
        .and_then(|most| counts.iter().filter(|(_, count)| **count + 1 >= most).map(|(function, _)| *function).min());
    cycle.map(|function| Place { function: function.into(), key: function.into() }).or_else(|| place(symbols, 0))
}

fn without_parameters(function: &str) -> &str {
    let mut depth = 0;
    let opens = |&(_, character): &(usize, char)| {
        depth += i32::from(character == ')') - i32::from(character == '(');
        character == '(' && depth == 0
    };
    function.char_indices().rev().find(opens).filter(|(at, _)| *at > 0).map_or(function, |(at, _)| &function[..at])
}

/// The kind, class, message and severity.
fn describe(report: &Report, output: &str) -> (Kind, String, String, Severity) {
    let details = || [&report.access, &report.location].into_iter().flatten().cloned().collect::<Vec<_>>().join(", ");
    let (class, headline) = (report.class.clone(), report.headline.clone());
    match report.source {
        Source::Leak => (Kind::Leak, "memory-leak".into(), format!("{headline} were never freed"), Severity::Low),
        Source::Undefined => (Kind::Undefined, class, headline, Severity::Low),
        Source::Thread => {
            (if class == "data-race" { Kind::Race } else { Kind::Crash }, class, details(), Severity::Medium)
        }
        Source::Memory => {
            let only_reads = report.access.as_ref().is_some_and(|access| access.starts_with("READ"));
            let is_mild = only_reads && !class.contains("use-after")
                || class.contains("uninitialized")
                || class.contains("mismatch");
            (Kind::Crash, class, details(), if is_mild { Severity::Medium } else { Severity::High })
        }
        Source::Signal | Source::Sample => describe_signal(report, output),
    }
}

fn describe_signal(report: &Report, output: &str) -> (Kind, String, String, Severity) {
    let line_with =
        |text: &str| output.lines().rev().find(|line| line.contains(text)).map(|line| line.trim().to_string());
    let address =
        report.headline.split_once(" 0x").and_then(|(_, rest)| u64::from_str_radix(rest.split(' ').next()?, 16).ok());
    let crash = |class: &str, message, severity| (Kind::Crash, class.into(), message, severity);
    let headline = report.headline.clone();
    match &*report.class {
        "ABRT" if let Some(line) = line_with("std::bad_alloc") => {
            (Kind::OutOfMemory, "out-of-memory".into(), line, Severity::Low)
        }
        "ABRT" if let Some(line) = line_with("Assertion") => {
            crash("assertion-failure", line[line.find("Assertion").unwrap_or(0)..].into(), Severity::Low)
        }
        "ABRT" if let Some(line) = line_with("terminate called") => crash(
            "uncaught-exception",
            [Some(line), line_with("what():")].into_iter().flatten().collect::<Vec<_>>().join(", "),
            Severity::Low,
        ),
        "ABRT"
            if let Some(line) =
                ["*** ", "free(): ", "malloc(): ", "corruption", "corrupted "].into_iter().find_map(line_with) =>
        {
            crash("abort", line, Severity::High)
        }
        "ABRT" => crash("abort", "the program called abort".into(), Severity::Low),
        "FPE" => crash("arithmetic-fault", "a division by zero, or one that overflows".into(), Severity::Low),
        "ILL" | "TRAP" => crash("illegal-instruction", format!("signal SIG{headline}"), Severity::Low),
        "stack-overflow" => crash("stack-overflow", "the stack ran out".into(), Severity::Medium),
        _ if address.is_some_and(|address| address < NULL_PAGE) => crash("null-dereference", headline, Severity::Low),
        class => {
            let severity = if headline.ends_with("(WRITE)") || headline.ends_with("(jump)") {
                Severity::High
            } else {
                Severity::Medium
            };
            crash(if class == "BUS" { "bus-error" } else { "segmentation-fault" }, headline, severity)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn titles_leave_out_parameters() {
        assert_eq!(without_parameters("parse"), "parse");
        assert_eq!(without_parameters("a::B::run(int (*)(char), int) const"), "a::B::run");
        assert_eq!(without_parameters("(anonymous namespace)::f()"), "(anonymous namespace)::f");
    }
}
