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
    /// The target's own, innermost first.
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    /// Which variant showed it.
    pub variant: Variant,
}

impl Diagnosis {
    /// The file and line in the function that the title names.
    pub fn place(&self) -> Option<(&str, u32)> {
        let function = self.title.split_once(" in ")?.1;
        let frame = self.frames.iter().find(|frame| frame.function.starts_with(function))?;
        frame.file.as_deref().zip(frame.line)
    }
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub id: String,
    pub state: State,
    pub count: u64,
    /// In RFC 3339.
    pub first_seen: String,
    pub last_seen: String,
    /// Whether it showed again each time its case was tried.
    pub reproducible: bool,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
}

impl Finding {
    pub fn is_open(&self) -> bool {
        self.state != State::Fixed
    }
}
