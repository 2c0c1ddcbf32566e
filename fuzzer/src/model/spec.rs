//! What a campaign remembers about a target, so that later commands need no arguments.

use super::{Diagnosis, FaultSettings, Feed, Word};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
pub struct TargetSpec {
    /// Where the program was when it was copied.
    pub origin: Word,
    /// Names the folder with the copies, by their contents.
    #[serde(deserialize_with = "super::plain_name")]
    pub build: String,
    pub arguments: Vec<Word>,
    /// What each run finds in its scratch folder.
    pub placements: Vec<Placement>,
    /// The user's own files and folders in the temporary folders, which the sandbox would otherwise hide.
    pub visible: Vec<Word>,
    pub limits: Limits,
    #[serde(default, rename = "make")]
    pub kind: BuildKind,
    #[serde(default)]
    pub faults: FaultSettings,
    #[serde(default)]
    pub feed: Feed,
    /// Each rule with the name that it is for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grammar: Vec<(String, String)>,
    /// The program whose answers the target's should equal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<Box<TargetSpec>>,
    /// Further builds of the target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<TargetSpec>,
}

impl TargetSpec {
    pub fn name(&self) -> String {
        self.origin.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Its own, and those of the programs that go with it.
    pub fn builds(&self) -> Vec<&str> {
        [self].into_iter().chain(self.reference.as_deref()).chain(&self.also).map(|spec| &*spec.build).collect()
    }

    /// The build that shows a bug, if it is still there.
    pub fn showing(&self, bug: &Diagnosis) -> Option<&Self> {
        bug.build.as_ref().map_or(Some(self), |name| self.also.iter().find(|spec| spec.name() == *name))
    }
}

/// How a program was built. Only Squall's own builds have a twin, and only those and AFL++'s have edges.
#[derive(Clone, Copy, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BuildKind {
    #[default]
    Squall,
    Afl,
    LibFuzzer,
    Rust,
    Other,
    /// It has only been under `stress`, and the campaign has no copy of it.
    Stressed,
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
    Copy(#[serde(deserialize_with = "super::plain_name")] String),
}
