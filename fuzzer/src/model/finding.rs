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

/// The source around a frame's line, as it was compiled.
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

/// A stack beside the one that failed, such as where the memory was freed.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Stack {
    pub label: String,
    pub frames: Vec<Frame>,
}

/// What went wrong in one run.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    /// The same for two runs that show the same bug.
    pub key: String,
    pub kind: Kind,
    /// Such as `heap-use-after-free in parse_node`.
    pub title: String,
    pub message: String,
    pub severity: Severity,
    /// Why it has that severity.
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub cwe: Option<u32>,
    /// Where the mistake is likely to be, if not where it showed: the caller of a helper, or the `free`.
    #[serde(default)]
    pub cause: Option<Frame>,
    /// Around where it showed, and around the cause.
    #[serde(default)]
    pub source: Vec<Excerpt>,
    /// The target's own, innermost first.
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    /// The calls that were made to fail, and what came of that in a sentence.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub injected: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub story: Option<String>,
    /// Which variant showed it.
    pub variant: Variant,
    /// The name of the further build that showed it, if the target itself did not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<String>,
    /// Such as ` with level=9`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub needs: String,
}

impl Diagnosis {
    /// Such as `heap-use-after-free`.
    pub fn class(&self) -> &str {
        self.title.split(' ').next().unwrap_or_default()
    }

    /// Takes in the values that it needs. Where it has no place, those are what tells it from another.
    pub fn narrow(&mut self, stress: &super::Stress) {
        self.needs = stress.told_needs();
        if self.frames.is_empty() {
            self.key += &self.needs;
            self.title += &self.needs;
        }
    }

    /// Whether it could pass unseen in a build without one.
    pub fn needs_sanitizer(&self) -> bool {
        let is_silent = ["-buffer-", "use-after", "uninit", "overlap", "mismatch", "container"]
            .iter()
            .any(|part| self.class().contains(part));
        matches!(self.kind, Kind::Leak | Kind::Undefined | Kind::Race) || self.kind == Kind::Crash && is_silent
    }

    /// For when a replay could not have shown it.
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
    /// In RFC 3339.
    pub first_seen: String,
    pub last_seen: String,
    /// Whether it showed again each time its case was tried.
    pub reproducible: bool,
    #[serde(default)]
    pub reproduction: Reproduction,
    #[serde(default)]
    pub minimized: bool,
    /// The user's own.
    #[serde(default)]
    pub note: Option<String>,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
}

impl Finding {
    /// One that came from another node has failed there, though not yet here.
    pub fn failures(&self) -> u64 {
        self.count.max(1)
    }

    /// Whether it still fails, known or not.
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
