//! What a campaign remembers about a target, so that later commands need no arguments.

use super::{FaultSettings, Word};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct TargetSpec {
    /// Where the program was when it was copied.
    pub origin: Word,
    /// Names the folder with the copies, by their contents.
    pub build: String,
    pub arguments: Vec<Word>,
    /// What each run finds in its scratch folder.
    pub placements: Vec<Placement>,
    /// The user's own files and folders in the temporary folders, which the sandbox would otherwise hide.
    pub visible: Vec<Word>,
    pub limits: Limits,
    #[serde(default)]
    pub make: Make,
    #[serde(default)]
    pub faults: FaultSettings,
}

/// How a program was built. Only Squall's own builds have a twin and can be fuzzed.
#[derive(Clone, Copy, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Make {
    #[default]
    Squall,
    LibFuzzer,
    Rust,
    Other,
}

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub timeout_ms: u64,
    pub memory: u64,
    pub max_len: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout_ms: 1000, memory: 2 << 30, max_len: 1 << 20 }
    }
}

impl Limits {
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms)
    }
}

/// Something that makes a path in the arguments resolve.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Placement {
    /// Relative to the scratch folder.
    pub at: Word,
    pub what: Placed,
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Placed {
    Folder,
    Link(Word),
    /// A copy of the build's file with this name.
    Copy(String),
}
