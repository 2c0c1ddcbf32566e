//! What a finding rests on.

use super::{Case, Diagnosis, Reproduction};
use serde::{Deserialize, Serialize};

/// A confirmed failure, with what shows it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Evidence {
    pub diagnosis: Diagnosis,
    pub case: Case,
    /// What the target printed.
    pub output: Vec<u8>,
    /// The sanitizer's or the runtime's report, with symbols.
    pub log: String,
    pub reproduction: Reproduction,
    /// For a target that talks: what each side said.
    #[serde(default)]
    pub conversation: String,
}

impl Evidence {
    pub fn of_one_run(diagnosis: Diagnosis, case: Case, output: Vec<u8>, log: String) -> Self {
        Self {
            diagnosis,
            case,
            output,
            log,
            reproduction: Reproduction { tries: 1, failures: 1 },
            conversation: String::new(),
        }
    }

    pub fn is_reproducible(&self) -> bool {
        self.reproduction.failures == self.reproduction.tries
    }
}
