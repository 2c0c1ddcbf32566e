//! Suppresses the findings that should not fail a run: those listed as known in `squall.toml`, and those that the
//! `--baseline` build has too.

use super::{Replay, Subject};
use crate::exec::{self, Launch};
use crate::model::Finding;
use crate::sys::Stop;
use crate::triage::Recorder;
use anyhow::{Context, Result};
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

pub(super) struct Suppressions<'a> {
    known: &'a BTreeMap<String, String>,
    baseline: Option<Replay>,
    /// For each finding that has been checked, whether the baseline has it too.
    checked: HashMap<String, bool>,
}

impl<'a> Suppressions<'a> {
    pub fn new(
        known: &'a BTreeMap<String, String>,
        baseline: Option<&Path>,
        launch: &Launch,
        stop: &Stop,
    ) -> Result<Self> {
        let given = (Default::default(), &Default::default());
        let start = |program| {
            Replay::of_command(program, &exec::own_arguments(&launch.spec), Some(launch), given, launch.sandbox, stop)
        };
        Ok(Self {
            known,
            baseline: baseline.map(start).transpose().context("cannot start the baseline")?,
            checked: HashMap::new(),
        })
    }

    /// Checks the open findings that have not been checked yet. Marks the known ones, and returns those that the
    /// baseline has too.
    pub fn update(&mut self, recorder: &Recorder) -> Result<Vec<Finding>> {
        let is_new = |finding: &&Finding| finding.is_open() && !self.checked.contains_key(&finding.id);
        let (new, mut old) = (Vec::from_iter(recorder.findings().all().filter(is_new).cloned()), Vec::new());
        for finding in new {
            let id = finding.id.clone();
            if let Some((_, note)) =
                self.known.iter().find(|(start, _)| !start.is_empty() && id.starts_with(&start.to_ascii_lowercase()))
            {
                recorder.findings().mark(&id, true, Some(note.clone()))?;
            } else if let Some(baseline) = self.baseline.as_mut().filter(|_| recorder.findings().can_replay(&id)) {
                let case = recorder.findings().case(&id)?;
                let replayed = baseline.run(&Subject { name: id.clone(), case, finding: Some(finding.clone()) })?;
                if replayed.same.is_some() {
                    old.push(finding);
                } else if !replayed.is_tested {
                    recorder.note(format!(
                        "{id} counts as new: the baseline cannot be tested for it, because {}",
                        replayed.why_untested(&finding)
                    ));
                }
            }
            self.checked.insert(id.clone(), old.last().is_some_and(|last| last.id == id));
        }
        Ok(old)
    }

    /// Whether the baseline does not suppress this finding. This is false for an open finding that has not been checked
    /// yet.
    pub fn has_none_for(&self, finding: &Finding) -> bool {
        self.checked.get(&finding.id).map_or(!finding.is_open(), |is_old| !is_old)
    }
}
