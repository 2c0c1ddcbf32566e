//! The record of a failure, from which a finding is made.

use super::{Case, Diagnosis, Reproduction};
use serde::{Deserialize, Serialize};

/// A confirmed failure, with the case that causes it and what the target printed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Evidence {
    pub diagnosis: Diagnosis,
    pub case: Case,
    /// What the target printed.
    pub output: Vec<u8>,
    /// The sanitizer's or the runtime's report, with symbols.
    pub log: String,
    pub reproduction: Reproduction,
    /// For a server or client target, the transcript of the messages that each side sent.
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
