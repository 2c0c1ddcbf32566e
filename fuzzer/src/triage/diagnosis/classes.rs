//! Names the class of a report's failure, and rates how bad that class is likely to be.

use super::report::{Report, Source};
use crate::model::{Kind, Severity};

/// An address below this is null plus a field's offset.
const NULL_PAGE: u64 = 4096;

pub struct Class {
    pub kind: Kind,
    /// Such as `heap-use-after-free`.
    pub name: String,
    pub message: String,
}

impl Class {
    /// `output` is what the target printed.
    pub fn of(report: &Report, output: &str) -> Self {
        let details =
            || [&report.access, &report.location].into_iter().flatten().cloned().collect::<Vec<_>>().join(", ");
        let (class, headline) = (&*report.class, report.headline.clone());
        let (kind, name, message) = match report.source {
            Source::Leak => (Kind::Leak, "memory-leak", format!("{headline} were never freed")),
            Source::Undefined => (Kind::Undefined, class, headline),
            Source::Thread if class == "data-race" => (Kind::Race, class, details()),
            Source::Thread | Source::Memory => (Kind::Crash, class, details()),
            Source::Descriptor => (Kind::Crash, class, "it closed a descriptor that it had closed already".into()),
            Source::Signal | Source::Sample => return Self::of_signal(report, output),
        };
        Self { kind, name: name.into(), message }
    }

    fn of_signal(report: &Report, output: &str) -> Self {
        let line_with =
            |text: &str| output.lines().rev().find(|line| line.contains(text)).map(|line| line.trim().to_string());
        let hex = report.headline.split_once(" 0x").and_then(|(_, rest)| rest.split(' ').next());
        let address = hex.and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let headline = report.headline.clone();
        let (name, message) = match &*report.class {
            "ABRT"
                if let Some(message) = line_with("std::bad_alloc").or_else(|| line_with("memory allocation of ")) =>
            {
                return Self { kind: Kind::OutOfMemory, name: "out-of-memory".into(), message };
            }
            "ABRT" if let Some((_, rest)) = output.split_once("panicked at ") => {
                ("panic", format!("panicked at {}", rest.lines().take(2).collect::<Vec<_>>().join(" ")))
            }
            "ABRT" if let Some(line) = line_with("Assertion") => {
                ("assertion-failure", line[line.find("Assertion").unwrap_or(0)..].into())
            }
            "ABRT" if let Some(line) = line_with("terminate called") => (
                "uncaught-exception",
                [Some(line), line_with("what():")].into_iter().flatten().collect::<Vec<_>>().join(", "),
            ),
            "ABRT" if let Some(line) = CORRUPTION.into_iter().find_map(line_with) => ("abort", line),
            "ABRT" => ("abort", "the program called abort".into()),
            "FPE" => ("arithmetic-fault", "a division by zero, or one that overflows".into()),
            "ILL" | "TRAP" => ("illegal-instruction", format!("signal SIG{headline}")),
            "stack-overflow" => ("stack-overflow", "the stack ran out".into()),
            _ if address.is_some_and(|address| address < NULL_PAGE) => ("null-dereference", headline),
            "BUS" => ("bus-error", headline),
            _ => ("segmentation-fault", headline),
        };
        Self { kind: Kind::Crash, name: name.into(), message }
    }

    /// The severity, the number in the Common Weakness Enumeration, and the reason for the severity.
    pub fn rank(&self) -> (Severity, u32, &'static str) {
        use Severity::{High, Low, Medium};
        let says = |text| self.message.contains(text);
        let (name, writes) = (&*self.name, says("WRITE"));
        match name {
            _ if self.kind == Kind::Mismatch => {
                (Medium, 436, "two programs take one input differently, and either may be wrong")
            }
            _ if self.kind == Kind::Undefined => {
                let known =
                    [("integer-overflow", 190), ("shift", 1335), ("divide", 369), ("index", 129), ("float-cast", 681)];
                let cwe = known.iter().find(|(part, _)| name.contains(part)).map_or(758, |(_, cwe)| *cwe);
                (Low, cwe, "the run went on, but another compiler may do anything here")
            }
            "heap-use-after-free" if writes => {
                (High, 416, "it writes to freed memory, which an input may have refilled")
            }
            "heap-use-after-free" => (High, 416, "it reads freed memory, which an input may have refilled"),
            "double-free" => (High, 415, "freeing a block twice corrupts the heap"),
            "bad-free" => (High, 763, "freeing what was never allocated corrupts the heap"),
            "stack-use-after-return" => (High, 562, "it uses a variable whose place on the stack has been reused"),
            "stack-use-after-scope" => (High, 825, "it uses a variable whose place on the stack has been reused"),
            "negative-size-param" => (High, 1284, "a negative size becomes a huge one"),
            "use-of-uninitialized-value" => (Medium, 457, "it acts on whatever the memory held before"),
            _ if name.contains("mismatch") => (Medium, 762, "it frees a block with the wrong function or size"),
            _ if name.ends_with("-param-overlap") => (Medium, 475, "it copies between ranges that overlap"),
            "double-close" => (Medium, 1341, "by then the number may be that of another file"),
            "data-loss" => (Medium, 252, "the user is left with less data than they think they have"),
            "power-loss" => (Medium, 221, "a power loss costs data that the user had, or was told that they had"),
            "late" => (Low, 400, "the result comes too late, and is not wrong"),
            "failure" => (Low, 754, "it says that it has failed, with values that it should take"),
            "data-race" => (Medium, 362, "two threads use the same memory without a lock"),
            "lock-order-inversion" => (Medium, 833, "two threads can each wait for the other"),
            "stack-overflow" => (Medium, 674, "an input decides how deep it recurses"),
            "null-dereference" => (Low, 476, "an access near null stops the program, and seldom does more"),
            "arithmetic-fault" => (Low, 369, "it stops the program, and does no more"),
            "abort" if CORRUPTION.into_iter().any(says) => (High, 787, "libc found the heap or the stack overwritten"),
            "assertion-failure" | "abort" | "illegal-instruction" => (Low, 617, "the program stops itself"),
            "uncaught-exception" | "panic" => (Low, 248, "the program stops itself"),
            "hang" => (Low, 835, "it uses up time, and corrupts nothing"),
            "out-of-memory" => (Low, 770, "it uses up memory, and corrupts nothing"),
            "memory-leak" => (Low, 401, "it uses up memory slowly, and corrupts nothing"),
            _ if says("(jump)") => (High, 822, "it jumps to a wild address"),
            "segmentation-fault" | "bus-error" if writes => (High, 787, "it writes to a wild address"),
            "segmentation-fault" | "bus-error" if says("READ") => (Medium, 125, "it reads from a wild address"),
            "segmentation-fault" | "bus-error" => (Medium, 119, "it follows a pointer that is no address at all"),
            "heap-buffer-overflow" if writes => (High, 122, "it writes outside a block on the heap"),
            _ if writes && name.contains("stack-buffer") => (High, 121, "it writes outside a variable on the stack"),
            _ if writes => (High, 787, "it writes outside its buffer"),
            _ if says("READ") => (Medium, 125, "it reads outside its buffer, which can give data away"),
            _ => (Medium, 119, "a sanitizer stopped it"),
        }
    }
}

/// Parts of the messages that glibc prints before it aborts on corrupted memory.
const CORRUPTION: [&str; 5] = ["*** ", "free(): ", "malloc(): ", "corruption", "corrupted "];
