//! A finding is one bug, with its smallest case.

use super::Variant;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Crash,
    Race,
    Hang,
    OutOfMemory,
    Leak,
    DataLoss,
    Mismatch,
    Late,
    Undefined,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    High,
    Medium,
    Low,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Open,
    /// Marked by the user, so that it does not fail a run.
    Known,
    Fixed,
    /// Seen again after it was fixed.
    Regressed,
}

#[derive(Clone, PartialEq, Eq, Hash, Debug, Default, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

impl Frame {
    /// Such as `/src/parse.c:12`.
    pub fn place(&self) -> Option<String> {
        let file = self.file.as_ref()?;
        Some(self.line.map_or(file.clone(), |line| format!("{file}:{line}")))
    }

    /// Such as `parse.c:12`.
    pub fn short_place(&self) -> Option<String> {
        self.place().map(|place| place.rsplit('/').next().unwrap_or_default().into())
    }

    /// The function without its parameters.
    pub fn name(&self) -> &str {
        let mut depth = 0;
        let opens = |&(_, character): &(usize, char)| {
            depth += i32::from(character == ')') - i32::from(character == '(');
            character == '(' && depth == 0
        };
        let start = self.function.char_indices().rev().find(opens).filter(|(at, _)| *at > 0);
        start.map_or(&self.function, |(at, _)| &self.function[..at])
    }
}

/// The source lines around a frame's line, as they were when the target was compiled.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Excerpt {
    #[serde(flatten)]
    pub frame: Frame,
    pub first_line: u32,
    pub lines: Vec<String>,
}

impl Excerpt {
    pub fn own_line(&self) -> Option<&str> {
        Some(self.lines.get(self.frame.line?.checked_sub(self.first_line)? as usize)?.trim())
    }
}

/// How often a case was run in a new process, and how often it showed its bug.
#[derive(Clone, Copy, PartialEq, Debug, Default, Serialize, Deserialize)]
pub struct Reproduction {
    pub tries: u32,
    pub failures: u32,
}

/// A further stack that explains a failure, such as the stack that freed the memory.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Stack {
    pub label: String,
    pub frames: Vec<Frame>,
}

/// What went wrong in one run.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    /// The grouping key. Two runs that show the same bug have the same key.
    pub key: String,
    pub kind: Kind,
    /// Such as `heap-use-after-free in parse_node`.
    pub title: String,
    pub message: String,
    pub severity: Severity,
    /// Why the bug has this severity.
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub cwe: Option<u32>,
    /// Where the mistake probably is, if that is not where the failure showed. Examples are the caller of a helper
    /// function, and the `free` before a use after free.
    #[serde(default)]
    pub cause: Option<Frame>,
    /// The source around the place where the failure showed, and around its cause.
    #[serde(default)]
    pub source: Vec<Excerpt>,
    /// The stack frames in the target's own code, innermost first.
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    /// The names of the calls that were made to fail.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub injected: Vec<String>,
    /// One sentence on what the injected faults led to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub story: Option<String>,
    /// The variant that showed the failure.
    pub variant: Variant,
    /// The name of the `--also` build that showed the failure, if the target itself did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<String>,
    /// The `--vary` values that the failure needs, as a suffix for the title such as ` with level=9`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub needs: String,
}

impl Diagnosis {
    /// The class of bug, which is the title's first word, such as `heap-use-after-free`.
    pub fn class(&self) -> &str {
        self.title.split(' ').next().unwrap_or_default()
    }

    /// Records the `--vary` values that the failure needs. A failure with no stack has nothing else to distinguish it,
    /// so there the values also become part of the key and the title.
    pub fn narrow(&mut self, stress: &super::Stress) {
        self.needs = stress.told_needs();
        if self.frames.is_empty() {
            self.key += &self.needs;
            self.title += &self.needs;
        }
    }

    /// Whether the bug could go unnoticed in a build without a sanitizer.
    pub fn needs_sanitizer(&self) -> bool {
        let is_silent = ["-buffer-", "use-after", "uninit", "overlap", "mismatch", "container"]
            .iter()
            .any(|part| self.class().contains(part));
        matches!(self.kind, Kind::Leak | Kind::Undefined | Kind::Race) || self.kind == Kind::Crash && is_silent
    }

    /// Explains to the user why a replay was unable to show this bug.
    pub fn why_untested(&self) -> String {
        match &self.build {
            Some(name) => format!("only the further build {name} shows it"),
            None if self.kind == Kind::Mismatch => "there is no reference, or no steady answer to compare".into(),
            None if self.needs_sanitizer() && self.injected.is_empty() => {
                "it takes a sanitizer to show it, which this build lacks".into()
            }
            None if self.needs_sanitizer() => {
                "this build lacks the sanitizer or the faults, or the call was never made".into()
            }
            None => "the fault cannot be injected here, or its call was never made".into(),
        }
    }

    /// The frame that the title names.
    pub fn frame(&self) -> Option<&Frame> {
        let function = self.title.split_once(" in ")?.1;
        let others = self.stacks.iter().flat_map(|stack| &stack.frames);
        self.frames.iter().chain(others).find(|frame| frame.name() == function)
    }
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Finding {
    #[serde(deserialize_with = "super::plain_name")]
    pub id: String,
    pub state: State,
    pub count: u64,
    /// This time and `last_seen` are in RFC 3339.
    pub first_seen: String,
    pub last_seen: String,
    /// Whether the bug showed every time that its case was run.
    pub reproducible: bool,
    #[serde(default)]
    pub reproduction: Reproduction,
    #[serde(default)]
    pub minimized: bool,
    /// The note that the user gave with `squall mark`.
    #[serde(default)]
    pub note: Option<String>,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
}

impl Finding {
    /// The count to show, which is at least 1. A finding from another node has failed there, even if it has not yet
    /// failed here.
    pub fn failures(&self) -> u64 {
        self.count.max(1)
    }

    /// Whether the finding is not fixed. A known finding is live too.
    pub fn is_live(&self) -> bool {
        self.state != State::Fixed
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open | State::Regressed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_leave_out_parameters() {
        let name = |function: &str| Frame { function: function.into(), ..Frame::default() }.name().to_string();
        assert_eq!(name("parse"), "parse");
        assert_eq!(name("a::B::run(int (*)(char), int) const"), "a::B::run");
        assert_eq!(name("(anonymous namespace)::f()"), "(anonymous namespace)::f");
    }
}
