//! Parses the reports of the sanitizers and the runtime.

use regex_lite::Regex;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Source {
    /// ASan, MSan and the like.
    Memory,
    Thread,
    Leak,
    Undefined,
    /// A descriptor that was closed twice.
    Descriptor,
    /// A fatal signal, which the runtime describes.
    Signal,
    /// The stack of a run that was about to be stopped.
    Sample,
}

#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub struct Address {
    pub module: String,
    pub offset: u64,
}

#[derive(Clone, PartialEq, Debug)]
pub struct Report {
    pub source: Source,
    /// Such as `heap-buffer-overflow` or `SEGV`.
    pub class: String,
    /// The rest of the first line.
    pub headline: String,
    /// Such as `WRITE of size 4`.
    pub access: Option<String>,
    /// Such as `0 bytes after 16-byte region`.
    pub location: Option<String>,
    /// The stack variable that the access was in or beside, with the line that declares it.
    pub variable: Option<(String, Option<u32>)>,
    /// The report's stacks, each with the line of text above it. The first stack is where the failure happened.
    pub stacks: Vec<(String, Vec<Address>)>,
}

impl Report {
    pub fn stack(&self) -> &[Address] {
        self.stacks.first().map_or(&[], |(_, stack)| stack)
    }

    /// Whether this reports an allocation that the sanitizer refuses, and that a plain build may well survive.
    pub fn is_refused_allocation(&self) -> bool {
        ["allocation-size-too-big", "out-of-memory", "calloc-overflow", "reallocarray-overflow", "rss-limit-exceeded"]
            .contains(&&*self.class)
    }

    pub fn is_stack_overflow(&self) -> bool {
        self.class == "stack-overflow"
    }
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

static HEADLINE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:==\w+== ?)?(?:ERROR|WARNING): (\w+Sanitizer|Signal|Descriptor):? (.*)"));
static ACCESS: LazyLock<Regex> = LazyLock::new(|| pattern(r"^ *((?i:read|write) of size \d+)"));
/// An inlined variable has a suffix after a dot.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"'([^'.]*)[^']*'(?: \(line (\d+)\))?"));
static LOCATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"is located (\d+ bytes [a-z ]+ (?:\d+-byte region|global variable '[^']*'))"));

/// Whether the sanitizer made some `malloc` return null.
pub fn refused_memory(text: &str) -> bool {
    text.contains("Sanitizer failed to allocate")
}

pub fn has_memory_error(text: &str) -> bool {
    parse(text).iter().any(|report| report.source == Source::Memory)
}

/// Parses every report in a text, and skips whatever it does not understand.
pub fn parse(text: &str) -> Vec<Report> {
    let mut reports: Vec<Report> = Vec::new();
    let (mut previous, mut is_open) = ("", false);
    for line in text.lines() {
        if let Some((number, address)) = frame(line) {
            if let Some(report) = reports.last_mut().filter(|_| is_open) {
                if number == 0 {
                    report.stacks.push((previous.trim().into(), Vec::new()));
                }
                report.stacks.last_mut().into_iter().for_each(|(_, stack)| stack.extend(address.clone()));
            }
            continue;
        }
        previous = line;
        if let Some((source, class, headline)) = start(line) {
            let (class, headline) = (class.into(), headline.into());
            reports.push(Report {
                source,
                class,
                headline,
                access: None,
                location: None,
                variable: None,
                stacks: Vec::new(),
            });
            is_open = true;
        } else if let Some(report) = reports.last_mut().filter(|_| is_open) {
            let capture = |pattern: &Regex| Some(pattern.captures(line)?[1].to_string());
            if let Some(summary) = line.strip_prefix("SUMMARY: ") {
                if report.source != Source::Leak {
                    report.class = class_in_summary(summary).unwrap_or(&report.class).replace(' ', "-");
                }
                is_open = false;
            } else if let Some(parts) = line.contains("<== Memory access").then(|| VARIABLE.captures(line)).flatten() {
                report
                    .variable
                    .get_or_insert((parts[1].into(), parts.get(2).and_then(|line| line.as_str().parse().ok())));
            } else if line.contains(" of size ") {
                report.access = report.access.take().or_else(|| capture(&ACCESS));
                report.location = report.location.take().or_else(|| capture(&LOCATION));
            } else if line.contains(" is located ") {
                report.location = report.location.take().or_else(|| capture(&LOCATION));
            }
        }
    }
    reports
}

fn start(line: &str) -> Option<(Source, &str, &str)> {
    if line == "==squall==SAMPLE" {
        return Some((Source::Sample, "", ""));
    }
    if let Some((_, message)) = line.split_once(": runtime error: ") {
        return Some((Source::Undefined, "undefined-behavior", message));
    }
    if let Some((class @ ("Direct" | "Indirect"), rest)) = line.split_once(" leak of ") {
        return Some((Source::Leak, class, rest.trim_end_matches(" allocated from:")));
    }
    let parts = (line.contains("ERROR: ") || line.contains("WARNING: ")).then(|| HEADLINE.captures(line))??;
    let headline = parts.get(2)?.as_str();
    let source = match &parts[1] {
        _ if headline.starts_with("failed to") => return None,
        "LeakSanitizer" => return None,
        "ThreadSanitizer" => Source::Thread,
        "Signal" => Source::Signal,
        "Descriptor" => Source::Descriptor,
        _ => Source::Memory,
    };
    Some((source, headline.split([' ', ':']).next()?, headline))
}

/// Takes the class from a summary such as `AddressSanitizer: double-free (module+0x10)` or `ThreadSanitizer: data race
/// file.c:3 in f`.
fn class_in_summary(summary: &str) -> Option<&str> {
    let rest = summary.split_once(": ")?.1;
    let is_class = |word: &&str| word.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
    let words = if summary.starts_with("Thread") { usize::MAX } else { 1 };
    let len: usize = rest.split(' ').take_while(is_class).take(words).map(|word| word.len() + 1).sum();
    rest.get(..len.checked_sub(1)?).filter(|class| !class.is_empty())
}

/// Parses a line of a stack, such as `#3 0x5555 (/path/module+0x1234)`, into its number and its address.
pub fn frame(line: &str) -> Option<(usize, Option<Address>)> {
    let (number, rest) = line.trim_start().strip_prefix('#')?.split_once(' ')?;
    let address = || {
        let (module, offset) = rest.split_once('(')?.1.rsplit_once("+0x")?;
        Some(Address { module: module.into(), offset: u64::from_str_radix(offset.split(')').next()?, 16).ok()? })
    };
    Some((number.parse().ok()?, address()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::seeded;
    use proptest::prelude::*;
    use std::fs;

    fn examples() -> Vec<String> {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzzer/tests/reports");
        let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
    }

    /// Each file starts with one line of expectations for each report in it, followed by an empty line.
    #[test]
    fn real_reports_read_as_their_files_say() {
        assert!(examples().len() > 3);
        for example in examples() {
            let (expected, text) = example.split_once("\n\n").unwrap();
            let describe = |report: &Report| {
                let depths: Vec<_> = report.stacks.iter().map(|(_, stack)| stack.len()).collect();
                let details =
                    [&report.access, &report.location].into_iter().flatten().map(|detail| format!(", {detail}"));
                format!("{:?} {} {depths:?}{}", report.source, report.class, details.collect::<String>())
            };
            assert_eq!(parse(text).iter().map(describe).collect::<Vec<_>>().join("\n"), expected);
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn damage_adds_at_most_a_report(example: prop::sample::Index, at: prop::sample::Index, len in 0..40usize, junk: String) {
            let mut text = example.get(&examples()).clone().into_bytes();
            let before = parse(str::from_utf8(&text).unwrap()).len();
            let at = at.index(text.len());
            text.splice(at..(at + len).min(text.len()), junk.bytes());
            prop_assert!(parse(&String::from_utf8_lossy(&text)).len() <= before + 1);
        }
    }
}
