//! The records of `findings.log`, as they are on the disk.

use crate::model::{Case, Fault, Finding, Stress, content_name};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Record {
    /// A finding's full state, which replaces all earlier records with the same id.
    Finding(Box<Entry>),
    /// A new count for an existing finding.
    Seen { id: String, count: u64, last_seen: String },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub finding: Finding,
    pub case: CaseRecord,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CaseRecord {
    parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<CaseRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stress: Option<Box<Stress>>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "tag", rename_all = "kebab-case")]
pub(super) enum Part {
    /// The bytes for the harness's argument, the `@@` file or standard input.
    Input {
        #[serde(deserialize_with = "crate::model::plain_name")]
        file: String,
        len: usize,
    },
}

impl CaseRecord {
    pub fn of(case: &Case) -> Self {
        let part =
            case.stress.is_none().then(|| Part::Input { file: content_name(&case.input), len: case.input.len() });
        let earlier = case.earlier.iter().map(|input| Self::of(&Case::of(input))).collect();
        Self { parts: Vec::from_iter(part), earlier, faults: case.faults.clone(), stress: case.stress.clone() }
    }

    /// The same as [`Case::weight`], without reading the files.
    pub fn weight(&self) -> (usize, usize, usize) {
        (self.faults.len(), self.earlier.len(), self.input().1)
    }

    pub fn input(&self) -> (&str, usize) {
        self.parts.first().map_or(("", 0), |Part::Input { file, len }| (file, *len))
    }

    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.earlier.iter().chain([self]).filter(|case| !case.parts.is_empty()).map(|case| case.input().0)
    }
}
