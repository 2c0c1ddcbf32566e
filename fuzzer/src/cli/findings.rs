//! `squall findings`, and the form in which every command shows a finding as JSON.

use super::options::{self, Existing};
use super::{Exit, text};
use crate::model::{Finding, name_of};
use crate::store::TargetFolder;
use anyhow::{Result, bail};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

#[derive(clap::Args)]
pub struct Findings {
    #[command(flatten)]
    campaign: Existing,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Only those first seen within this long, such as 8h
    #[arg(long, value_name = "T", value_parser = options::duration)]
    since: Option<Duration>,
}

impl Findings {
    pub(super) fn run(self) -> Result<Exit> {
        let mut listed = list(&self.campaign.open()?.targets()?)?;
        if let Some(since) = self.since {
            let age = |time: &str| SystemTime::now().duration_since(humantime::parse_rfc3339(time).ok()?).ok();
            listed.retain(|listed| age(&listed.finding.first_seen).is_none_or(|age| age <= since));
        }
        match (self.json, listed.is_empty()) {
            (true, _) => text::print_json(&listed.iter().map(Listed::json).collect::<Vec<_>>())?,
            (false, true) => text::print("No findings.")?,
            (false, false) => text::print(&table(&listed))?,
        }
        Ok(Exit::Clean)
    }
}

pub struct Listed {
    pub folder: TargetFolder,
    pub finding: Finding,
    /// The failing input is last.
    pub files: Vec<PathBuf>,
}

/// The worst first.
pub fn list(folders: &[TargetFolder]) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for folder in folders {
        let findings = folder.findings()?;
        let entry = |finding: &Finding| Listed {
            folder: folder.clone(),
            finding: finding.clone(),
            files: findings.case_files(&finding.id),
        };
        listed.extend(findings.all().map(entry));
    }
    listed.sort_by_cached_key(|Listed { finding, .. }| {
        (!finding.is_open(), finding.diagnosis.severity, finding.diagnosis.kind, finding.diagnosis.title.clone())
    });
    Ok(listed)
}

/// By its id, or as much of that as tells it from the others.
pub fn find<'a>(listed: &'a [Listed], id: &str) -> Result<Option<&'a Listed>> {
    let mut matches =
        listed.iter().filter(|listed| !id.is_empty() && listed.finding.id.starts_with(&id.to_ascii_lowercase()));
    match (matches.next(), matches.next()) {
        (Some(one), Some(other)) => bail!("{id} could be {} or {}", one.finding.id, other.finding.id),
        (found, _) => Ok(found),
    }
}

pub fn table(listed: &[Listed]) -> String {
    let has_several = listed.iter().any(|other| other.folder.name() != listed[0].folder.name());
    let row = |Listed { folder, finding, .. }: &Listed| {
        let diagnosis = &finding.diagnosis;
        let place =
            diagnosis.place().map(|(file, line)| format!(" ({}:{line})", file.rsplit('/').next().unwrap_or(file)));
        let title = format!("{}{}", diagnosis.title, place.unwrap_or_default());
        [
            finding.id.clone(),
            folder.name(),
            name_of(diagnosis.kind),
            name_of(diagnosis.severity),
            name_of(finding.state),
            text::number(finding.count),
            title,
        ]
    };
    let header = ["ID", "TARGET", "KIND", "SEVERITY", "STATE", "COUNT", "TITLE"].map(String::from);
    let mut rows: Vec<Vec<_>> = [header].into_iter().chain(listed.iter().map(row)).map(Vec::from).collect();
    if !has_several {
        rows.iter_mut().for_each(|row| _ = row.remove(1));
    }
    text::table(&rows)
}

impl Listed {
    pub fn json(&self) -> Value {
        let mut value = json!(self.finding);
        let mut files: Vec<_> = self.files.iter().map(|file| file.to_string_lossy()).collect();
        value["input"] = json!(files.pop());
        value["earlier_inputs"] = json!(files);
        value["target"] = json!(self.folder.name());
        // No fault is injected in any case that this version records.
        value["faults"] = json!([]);
        value.as_object_mut().and_then(|fields| fields.remove("key"));
        value
    }
}
