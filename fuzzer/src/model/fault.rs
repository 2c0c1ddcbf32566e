//! A fault in a case, and which faults a campaign injects.

use super::{Frame, Variant};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    Memory,
    Disk,
    Network,
    /// Only `stress` has these two.
    Power,
    Process,
}

#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FaultSettings {
    pub kinds: BTreeSet<FaultKind>,
    /// Patterns, as the user gave them.
    pub only: Vec<String>,
    pub skip: Vec<String>,
    /// In bytes, for each run.
    pub memory_budget: Option<u64>,
    pub disk_budget: Option<u64>,
}

impl FaultSettings {
    pub fn is_on(&self) -> bool {
        !self.kinds.is_empty() || self.memory_budget.or(self.disk_budget).is_some()
    }

    /// No more are injected, but the findings still need to know which calls are left alone.
    pub fn turned_off(self) -> Self {
        Self { only: self.only, skip: self.skip, ..Self::default() }
    }
}

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stream {
    Input,
    StandardOutput,
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Fault {
    /// Such as `realloc`.
    pub call: String,
    /// Such as `ENOMEM` or `short`.
    pub result: String,
    /// How many get through a short transfer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u32>,
    /// It happens from then on.
    pub lasting: bool,
    /// Each calling function with its line, counted from the function's first, innermost first.
    pub context: Vec<String>,
    /// Which call from that context, counted from 1.
    pub occurrence: u32,
    /// Whose frames those are.
    pub variant: Variant,
    /// It is in the last of the earlier inputs, and shows in the one after.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub earlier: bool,
    /// For this very input it is the `ordinal`th call of its function with this size, descriptor or set of flags.
    pub detail: u64,
    pub ordinal: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on: Option<Stream>,
    /// The library function that made the call, such as `fclose`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub through: Option<String>,
    /// The target's own, innermost first.
    pub frames: Vec<Frame>,
}

/// Something that a fault led to which is no finding.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Remark {
    pub verdict: Verdict,
    /// The same for two that say the same.
    pub key: String,
    pub story: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Stops,
    Waits,
    Differs,
}
