//! A case is everything that decides a run.

use super::{Fault, Stress};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// The one type that goes from the mutators to the corpus, the findings, the store and a farm's packs.
#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Case {
    /// The target's [`Feed`](super::Feed) says how this divides into arguments, variables and data.
    pub input: Vec<u8>,
    /// Inputs that the same process has to run first.
    pub earlier: Vec<Vec<u8>>,
    #[serde(default)]
    pub faults: Vec<Fault>,
    /// For a case of `squall stress`, the command and what happens around it. Such a case has no inputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stress: Option<Box<Stress>>,
}

impl Case {
    pub fn of(input: &[u8]) -> Self {
        Self { input: input.into(), ..Self::default() }
    }

    /// The position among [`Case::inputs`] of the input that has the faults.
    pub fn faulted_slot(&self) -> usize {
        self.earlier.len().saturating_sub(self.faults.iter().any(|fault| fault.earlier).into())
    }

    /// Of two cases of one bug, the one with the lower weight is kept.
    pub fn weight(&self) -> (usize, usize, usize) {
        (self.faults.len(), self.earlier.len(), self.input.len())
    }

    /// The inputs in the order in which they run.
    pub fn inputs(&self) -> impl Iterator<Item = &[u8]> {
        self.earlier.iter().chain(self.stress.is_none().then_some(&self.input)).map(Vec::as_slice)
    }
}

/// A case in a campaign folder, whose input has not been read yet.
#[derive(Clone, Debug)]
pub struct CaseFile {
    pub path: PathBuf,
    pub faults: Vec<Fault>,
}

impl CaseFile {
    pub fn load(self) -> std::io::Result<Case> {
        Ok(Case { input: std::fs::read(self.path)?, faults: self.faults, ..Case::default() })
    }
}
