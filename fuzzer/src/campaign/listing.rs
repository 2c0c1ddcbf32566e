//! Lists the findings of all of a campaign's targets, for the commands that look them up and show them.

use crate::model::{Case, Fault, Finding, Kind, Severity, Stress};
use crate::store::{Findings, TargetFolder};
use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use std::path::PathBuf;

/// A finding, with its target and the parts of its case.
#[derive(Clone)]
pub struct Listed {
    pub folder: TargetFolder,
    pub finding: Finding,
    /// The files of the case's inputs in the order in which they run, so the failing input is last.
    pub files: Vec<PathBuf>,
    pub faults: Vec<Fault>,
    pub stress: Option<Stress>,
}

/// Lists the findings of these targets, worst first.
pub fn list(folders: &[TargetFolder]) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for folder in folders {
        let findings = folder.findings()?;
        listed.extend(findings.all().map(|finding| Listed::new(folder, &findings, finding)));
    }
    listed.sort_by(|a, b| rank(&a.finding).cmp(&rank(&b.finding)));
    Ok(listed)
}

/// The key by which findings are sorted. A worse finding has a lower key.
pub fn rank(finding: &Finding) -> (bool, bool, Severity, Kind, &str) {
    let diagnosis = &finding.diagnosis;
    (!finding.is_live(), !finding.is_open(), diagnosis.severity, diagnosis.kind, &diagnosis.title)
}

/// Looks up a finding by its id or a prefix of it. An ambiguous prefix is an error.
pub fn find<'a>(listed: &'a [Listed], id: &str) -> Result<Option<&'a Listed>> {
    let mut matches =
        listed.iter().filter(|listed| !id.is_empty() && listed.finding.id.starts_with(&id.to_ascii_lowercase()));
    match (matches.next(), matches.next()) {
        (Some(one), Some(other)) => bail!("{id} could be {} or {}", one.finding.id, other.finding.id),
        (found, _) => Ok(found),
    }
}

pub fn get<'a>(listed: &'a [Listed], id: &str) -> Result<&'a Listed> {
    find(listed, id)?.with_context(|| format!("there is no finding {id}: `squall findings` lists them"))
}

impl Listed {
    pub fn new(folder: &TargetFolder, findings: &Findings, finding: &Finding) -> Self {
        Self {
            folder: folder.clone(),
            finding: Finding { count: finding.failures(), ..finding.clone() },
            files: findings.case_files(&finding.id),
            faults: findings.faults(&finding.id).into(),
            stress: findings.stress(&finding.id).cloned(),
        }
    }

    pub fn has_inputs(&self) -> bool {
        self.files.iter().all(|file| file.exists())
    }

    pub fn case(&self) -> Result<Case> {
        crate::store::read_case(&self.files, &self.faults, self.stress.as_ref())
    }

    pub fn json(&self) -> Value {
        let mut value = json!(self.finding);
        let mut files: Vec<_> = self.files.iter().map(|file| file.to_string_lossy()).collect();
        value["input"] = json!(files.pop().filter(|_| self.has_inputs()));
        value["earlier_inputs"] = json!(files);
        value["target"] = json!(self.folder.name());
        value["build"] = json!(self.finding.diagnosis.build);
        value["faults"] = json!(self.faults);
        value["stress"] = json!(self.stress);
        value
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|name, _| name != "key" && name != "injected"));
        value
    }
}
