//! Remembers the failures of a stressed command by their keys. A command has no cheaper signature, because each of its
//! runs is diagnosed anyway.

use crate::model::{Evidence, Needs};
use std::collections::HashMap;

/// For each key that has been confirmed, the findings that it has become, each with the values that it needs.
#[derive(Default)]
pub struct KeyIndex {
    findings: HashMap<String, Vec<(String, Needs)>>,
}

impl KeyIndex {
    /// For [`Goal::known`](crate::triage::oracles::Goal::known).
    pub fn keys(&self) -> Vec<String> {
        self.findings.keys().cloned().collect()
    }

    /// The id of the finding that explains a bug. A bug without a stack also has to have the values that the finding needs.
    pub fn find(&self, bug: &Evidence) -> Option<String> {
        let values = bug.case.stress.as_ref().map_or(&[][..], |stress| &stress.values);
        let is_met = |(name, needed): &(String, Vec<String>)| {
            values.iter().any(|(other, value)| other == name && needed.contains(value))
        };
        let explains = |(_, needs): &&(String, Needs)| !bug.diagnosis.frames.is_empty() || needs.iter().all(is_met);
        self.findings.get(&bug.diagnosis.key)?.iter().find(explains).map(|(id, _)| id.clone())
    }

    /// `key` is the bug's key before it was narrowed to its `needs`.
    pub fn insert(&mut self, key: String, id: String, needs: Needs) {
        self.findings.entry(key).or_default().push((id, needs));
    }
}
