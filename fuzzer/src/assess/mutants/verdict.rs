//! What has become of a mutant.

use super::sites;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

/// How a mutant's run differed from the original's.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Crash,
    Hang,
    Status,
    Output,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Survived,
    Unreached,
    ProvedEquivalent,
    MarkedEquivalent,
    #[serde(untagged)]
    Killed(Cause),
}

#[derive(Serialize)]
pub struct Mutant {
    pub id: String,
    pub file: PathBuf,
    pub line: usize,
    pub function: String,
    pub kind: sites::Kind,
    pub verdict: Verdict,
    /// How many inputs reach the mutant.
    pub inputs: usize,
    /// The whole lines that the mutant changes, without the change and with it.
    pub before: String,
    pub after: String,
}

/// The numbers of the mutants that have the `wanted` verdict.
pub fn with(verdicts: &BTreeMap<usize, Verdict>, wanted: Verdict) -> BTreeSet<usize> {
    verdicts.iter().filter(|(_, verdict)| **verdict == wanted).map(|(number, _)| *number).collect()
}
