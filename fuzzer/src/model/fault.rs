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
    /// Only `squall stress` injects `Power` and `Process` faults.
    Power,
    Process,
}

#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FaultSettings {
    pub kinds: BTreeSet<FaultKind>,
    /// The patterns of `--faults-only` and `--faults-skip`, as the user gave them.
    pub only: Vec<String>,
    pub skip: Vec<String>,
    /// The budgets are in bytes, and apply to each run.
    pub memory_budget: Option<u64>,
    pub disk_budget: Option<u64>,
}

impl FaultSettings {
    pub fn is_on(&self) -> bool {
        !self.kinds.is_empty() || self.memory_budget.or(self.disk_budget).is_some()
    }

    /// The settings with injection turned off. The patterns stay, because replaying a finding needs to know which calls
    /// are exempt.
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

/// One call that is made to fail.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Fault {
    /// The name of the function that fails, such as `realloc`.
    pub call: String,
    /// How the call fails, such as `ENOMEM` or `short`.
    pub result: String,
    /// For a short transfer, the number of bytes that get through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u32>,
    /// Whether later calls keep failing too.
    pub lasting: bool,
    /// The callers, innermost first. Each is a function's name and a line number relative to the function's first line.
    pub context: Vec<String>,
    /// Which of the calls from this context fails, counted from 1.
    pub occurrence: u32,
    /// The variant from whose stack `context` was taken.
    pub variant: Variant,
    /// Whether the fault is injected into the last of the case's earlier inputs, and only shows in the input after
    /// that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub earlier: bool,
    /// A second way to name the call, which holds only for this exact input: it is call number `ordinal` among the
    /// function's calls whose size, descriptor or flags equal `detail`.
    pub detail: u64,
    pub ordinal: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on: Option<Stream>,
    /// The library function that made the call, such as `fclose`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub through: Option<String>,
    /// The stack frames in the target's own code, innermost first.
    pub frames: Vec<Frame>,
}

/// A result of a fault that is worth listing but is not a bug, such as a deliberate abort.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Remark {
    pub verdict: Verdict,
    /// Two remarks with the same key are duplicates.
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
