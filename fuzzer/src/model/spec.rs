//! What a campaign remembers about a target, so that later commands need no arguments.

use super::{Diagnosis, FaultSettings, Feed, Word};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
pub struct TargetSpec {
    /// Where the program was when it was copied.
    pub origin: Word,
    /// The name of the folder under `builds/` that holds the copy. It is a hash of the copied files.
    #[serde(deserialize_with = "super::plain_name")]
    pub build: String,
    pub arguments: Vec<Word>,
    /// The files, folders and links that each run finds in its scratch folder.
    pub placements: Vec<Placement>,
    /// The user's files and folders under the temporary folders. The sandbox hides those folders, except for these
    /// entries.
    pub visible: Vec<Word>,
    pub limits: Limits,
    #[serde(default, rename = "make")]
    pub kind: BuildKind,
    #[serde(default)]
    pub faults: FaultSettings,
    #[serde(default)]
    pub feed: Feed,
    /// The grammar's rules, each as a nonterminal and one expansion of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grammar: Vec<(String, String)>,
    /// The program of `--against`, whose output and exit status the target's should equal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<Box<TargetSpec>>,
    /// The builds of `--also`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<TargetSpec>,
}

impl TargetSpec {
    pub fn name(&self) -> String {
        self.origin.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// The `build` of this target, of its reference, and of each of its `--also` builds.
    pub fn builds(&self) -> Vec<&str> {
        [self].into_iter().chain(self.reference.as_deref()).chain(&self.also).map(|spec| &*spec.build).collect()
    }

    /// The build that showed a bug: the target itself, or an `--also` build. `None` if the target no longer has that
    /// build.
    pub fn showing(&self, bug: &Diagnosis) -> Option<&Self> {
        bug.build.as_ref().map_or(Some(self), |name| self.also.iter().find(|spec| spec.name() == *name))
    }
}

/// One of the two programs that each build gives.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Variant {
    Fast,
    Twin,
}

/// The tool that built a program. Only Squall's builds have a twin, and only Squall's and AFL++'s builds report edges.
#[derive(Clone, Copy, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BuildKind {
    #[default]
    Squall,
    Afl,
    LibFuzzer,
    Rust,
    Other,
    /// The program has only run under `squall stress`, so the campaign has no copy of it.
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

/// A file, folder or link that is put in the scratch folder, so that a relative path in the target's arguments works.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Placement {
    /// The path, relative to the scratch folder.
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
