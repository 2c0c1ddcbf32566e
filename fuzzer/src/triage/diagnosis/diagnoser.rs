//! Turns a report into a diagnosis.

use super::classes::Class;
use super::grouping::{self, Key, Stacks, suspects};
use super::report::{self, Address, Report, Source};
use crate::exec::Build;
use crate::fault::Place;
use crate::model::{Diagnosis, Excerpt, Fault, Frame, Kind, Stack, Variant};
use crate::symbols::{Sources, Symbol, stack};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

const MAX_FRAMES: usize = 64;
/// How many lines of source are shown on each side of a frame's line.
const CONTEXT: usize = 3;
const MAX_LINE: usize = 200;
const MAX_MESSAGE: usize = 500;
/// Text in the line above a further stack of a report, and the label that the stack then gets.
const LABELS: [(&str, &str); 5] = [
    ("freed", "freed"),
    ("allocated", "allocated"),
    ("located in stack", "declared"),
    ("created", "created"),
    ("Previous", "also accessed"),
];

/// Resolves the addresses in reports, and reads the source around them. Each source file is read once.
pub struct Diagnoser {
    build: Build,
    sources: Mutex<Sources>,
}

impl Diagnoser {
    pub fn new(build: Build) -> Self {
        Self { sources: Mutex::new(Sources::new(build.folder().join("sources"))), build }
    }

    /// `output` is what the target printed.
    pub fn diagnose(&self, report: &Report, variant: Variant, output: &[u8]) -> Diagnosis {
        self.diagnose_after(report, variant, output, &[])
    }

    /// Diagnoses a failure that followed faults. `faulted` is the stack of the last fault.
    pub fn diagnose_after(&self, report: &Report, variant: Variant, output: &[u8], faulted: &[Symbol]) -> Diagnosis {
        let all = self.symbols(report.stack(), variant);
        let is_opaque = all.iter().all(|symbol| symbol.aliases.is_empty() && symbol.module == all[0].module);
        let (top, symbols) = (all.first().cloned(), stack::own(all));
        let others = report.stacks.iter().skip(1).filter_map(|(line, addresses)| {
            let (_, label) = LABELS.into_iter().find(|(text, _)| line.contains(text))?;
            Some((label, stack::own(self.symbols(addresses, variant))))
        });
        let others: Vec<_> = others.collect();
        let labelled = |labels: &[&str]| {
            others
                .iter()
                .find(|(label, _)| labels.contains(label))
                .map(|(_, stack)| suspects(stack))
                .unwrap_or_default()
        };
        let failure = Stacks {
            report,
            is_in_runtime: top.as_ref() != symbols.first(),
            is_opaque,
            stack: suspects(&symbols),
            allocated: labelled(&["allocated", "declared"]),
            freed: labelled(&["freed"]),
            other: labelled(&["also accessed"]),
            faulted: suspects(faulted),
        };
        let class = Class::of(report, &String::from_utf8_lossy(output));
        let key = failure.key(&class.name, &class.message, &mut self.sources.lock().unwrap());
        let stacks = others.iter().map(|(label, stack)| Stack { label: label.to_string(), frames: frames(stack) });
        Diagnosis { stacks: stacks.collect(), ..self.diagnosis(class, key, &symbols, variant) }
    }

    /// Diagnoses a run that had to be stopped. The failure is placed at the innermost function that was in every
    /// sample.
    pub fn diagnose_stopped(&self, kind: Kind, message: String, samples: &[Report]) -> Diagnosis {
        let stacks = samples.iter().filter(|report| report.source == Source::Sample && !report.stack().is_empty());
        // The first sample may be from long before the run was stopped, so it is used only if there is no other.
        let stacks = stacks.clone().skip(usize::from(stacks.count() > 1));
        let mut stacks: Vec<_> = stacks.map(|report| stack::own(self.symbols(report.stack(), Variant::Fast))).collect();
        let first = stacks.first().cloned().unwrap_or_default();
        let shared = |stack: &Vec<Symbol>| {
            stack.iter().rev().zip(first.iter().rev()).take_while(|(a, b)| a.frame.function == b.frame.function).count()
        };
        // Leave out a stack that was too deep to read to its end, because its outermost frames are not the real ones.
        stacks.retain(|stack| shared(stack) > 0);
        let depth = stacks.iter().map(shared).min().unwrap_or(0);
        let tops: Vec<_> =
            stacks.iter().filter_map(|stack| suspects(&stack[stack.len() - depth..]).first().copied()).collect();
        let name = crate::model::name_of(kind);
        let key = grouping::of_stopped(&name, &tops, &mut self.sources.lock().unwrap());
        let symbols = stacks.last().map_or(&[][..], |stack| &stack[stack.len() - depth..]);
        self.diagnosis(Class { kind, name, message }, key, symbols, Variant::Fast)
    }

    /// Diagnoses the first crash in a traced process's reports. The result comes with the symbolised text.
    pub fn diagnose_text(&self, text: &str, output: &[u8]) -> Option<(Diagnosis, String)> {
        let is_fatal = |report: &Report| matches!(report.source, Source::Memory | Source::Signal | Source::Descriptor);
        let report =
            report::parse(text).into_iter().find(|report| is_fatal(report) && !report.is_refused_allocation())?;
        Some((self.diagnose(&report, Variant::Fast, output), self.symbolize(text, Variant::Fast)))
    }

    pub fn diagnose_stuck(&self, message: String, samples: &str) -> Diagnosis {
        self.diagnose_stopped(Kind::Hang, message, &report::parse(samples))
    }

    /// Diagnoses a failure that no sanitizer reports. An empty `title` is replaced with the class and its place on the
    /// stack.
    pub fn diagnose_without_report(
        &self,
        kind: Kind,
        class: &str,
        key: String,
        title: String,
        message: String,
        stack: &[Symbol],
    ) -> Diagnosis {
        let key = Key { text: key, frames: Vec::from_iter(grouping::asker(stack).cloned()) };
        let diagnosis = self.diagnosis(Class { kind, name: class.into(), message }, key, stack, Variant::Fast);
        if title.is_empty() { diagnosis } else { Diagnosis { title, ..diagnosis } }
    }

    pub fn diagnose_loss(&self, message: String, fault: &Fault, place: &Place) -> Diagnosis {
        let class = Class { kind: Kind::DataLoss, name: crate::model::name_of(Kind::DataLoss), message };
        self.diagnosis(class, grouping::of_loss(fault, &place.stack), &place.stack, Variant::Fast)
    }

    pub fn diagnose_mismatch(&self, key: String, title: String, message: String) -> Diagnosis {
        let class = Class { kind: Kind::Mismatch, name: title, message };
        self.diagnosis(class, Key { text: key, frames: Vec::new() }, &[], Variant::Fast)
    }

    fn diagnosis(&self, class: Class, key: Key, symbols: &[Symbol], variant: Variant) -> Diagnosis {
        let (severity, cwe, reason) = class.rank();
        let is_machinery = |symbol: &Symbol| class.name == "panic" && stack::is_library(symbol);
        let symbols = &symbols[symbols.iter().position(|symbol| !is_machinery(symbol)).unwrap_or(0)..];
        let title =
            key.frames.first().map_or(class.name.clone(), |symbol| format!("{} in {}", class.name, symbol.name()));
        let mut sources = self.sources.lock().unwrap();
        let mut excerpts: Vec<_> = key.frames.iter().filter_map(|symbol| excerpt(symbol, &mut sources)).collect();
        excerpts.dedup();
        Diagnosis {
            key: key.text,
            kind: class.kind,
            title,
            message: format!("{:.MAX_MESSAGE$}", class.message),
            severity,
            reason: reason.into(),
            cwe: Some(cwe),
            cause: key.frames.iter().skip(1).last().map(|symbol| symbol.frame.clone()),
            source: excerpts,
            frames: frames(symbols),
            stacks: Vec::new(),
            injected: Vec::new(),
            story: None,
            variant,
            build: None,
            needs: String::new(),
        }
    }

    /// The report with a function, file and line for each address, as the sanitizer's own symbolizer would write it.
    pub fn symbolize(&self, report: &str, variant: Variant) -> String {
        let mut number = 0;
        let rewrite = |line: &str| {
            let Some((first, Some(address))) = report::frame(line) else { return format!("{line}\n") };
            number *= usize::from(first > 0);
            let counter = line.split_whitespace().nth(1).unwrap_or_default();
            let describe = |Symbol { frame, module, .. }: Symbol| {
                let module = format!("({}+{:#x})", module.file_name().unwrap_or_default().display(), address.offset);
                number += 1;
                format!("    #{} {counter} in {} {}\n", number - 1, frame.function, frame.place().unwrap_or(module))
            };
            self.symbols(std::slice::from_ref(&address), variant).into_iter().map(describe).collect()
        };
        report.lines().map(rewrite).collect::<String>().replace(&format!("{}/", self.build.folder().display()), "")
    }

    fn symbols(&self, stack: &[Address], variant: Variant) -> Vec<Symbol> {
        // A report is read as text, which loses the bytes of a path that is not UTF-8. Such a path is looked up among
        // the build's files.
        let lossy = stack.iter().any(|address| address.module.contains(char::REPLACEMENT_CHARACTER));
        let objects = if lossy { self.build.objects(variant) } else { Vec::new() };
        let real = |module: &str| {
            let is_it =
                |object: &&PathBuf| Path::new(&*object.to_string_lossy()).file_name() == Path::new(module).file_name();
            objects.iter().find(is_it).cloned().unwrap_or_else(|| module.into())
        };
        let mut symbolizer = self.build.symbolizer();
        stack.iter().flat_map(|address| symbolizer.resolve(&real(&address.module), address.offset)).collect()
    }
}

fn frames(symbols: &[Symbol]) -> Vec<Frame> {
    symbols.iter().take(MAX_FRAMES).map(|symbol| symbol.frame.clone()).collect()
}

fn excerpt(symbol: &Symbol, sources: &mut Sources) -> Option<Excerpt> {
    let (lines, line) = (sources.lines(symbol)?, symbol.frame.line? as usize);
    let first = line.saturating_sub(CONTEXT).max(1);
    lines.get(line - 1)?;
    let shown = lines[first - 1..lines.len().min(line + CONTEXT)].iter().map(|line| format!("{line:.MAX_LINE$}"));
    Some(Excerpt { frame: symbol.frame.clone(), first_line: first as u32, lines: shown.collect() })
}
