//! What came of stressing a command, and what the campaign keeps of that.

use crate::campaign::setup::is_only_stressed;
use crate::campaign::watcher::MAX_REMARKS;
use crate::exec::Sandbox;
use crate::model::{FaultKind, FaultProgress, Mode, Progress, Remark, name_of};
use crate::store::TargetFolder;
use crate::stress::Effort;
use anyhow::Result;
use std::collections::{BTreeSet, HashSet};

/// What came of one group of cases.
pub struct SiteResult {
    pub kind: FaultKind,
    pub label: String,
    pub cases: usize,
    pub done: usize,
    /// In how many of the cases that are done the fault happened.
    pub reached: usize,
    pub listed: Vec<Remark>,
    pub findings: BTreeSet<String>,
}

#[derive(Default)]
pub struct Summary {
    pub sites: Vec<SiteResult>,
    pub effort: Effort,
    pub seconds: f64,
    /// The ids of the findings that showed.
    pub seen: BTreeSet<String>,
    /// The ids of the findings that are new, or back after a fix.
    pub new: BTreeSet<String>,
}

impl Summary {
    /// Stores the remarks. The figures are stored too, unless they would replace those of a fuzzing campaign.
    pub(super) fn save(&self, folder: &TargetFolder, sandbox: Sandbox) -> Result<()> {
        let mut known = HashSet::<String>::from_iter(folder.remarks().read()?.into_iter().map(|remark| remark.key));
        let listed = self.sites.iter().flat_map(|site| &site.listed);
        let new = listed.filter(|remark| known.len() < MAX_REMARKS && known.insert(remark.key.clone()));
        folder.remarks().append(&Vec::from_iter(new.cloned()), false)?;
        if !is_only_stressed(folder) {
            return Ok(());
        }
        let (before, tried) = (folder.progress()?, self.sites.iter().filter(|site| site.reached > 0).count());
        let progress = Progress {
            mode: Mode::Exec,
            sandbox: name_of(sandbox),
            executions: before.executions + self.effort.runs,
            elapsed_seconds: before.elapsed_seconds + self.seconds,
            executions_per_second: self.effort.runs as f64 / self.seconds,
            stability: 1.0,
            notes: self.effort.notes.clone(),
            fault_sites: Some(FaultProgress { reached: self.sites.len(), tried }),
            ..Progress::default()
        };
        folder.log_progress(&progress, true)?;
        Ok(())
    }
}
