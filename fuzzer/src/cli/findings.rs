//! `squall findings`

use super::Exit;
use super::options::{self, ExistingCampaign, FailOn};
use crate::campaign::listing::{self, Listed};
use crate::report::{finding, text};
use anyhow::Result;
use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  squall findings\n  squall findings --since 8h --json")]
pub struct Findings {
    #[command(flatten)]
    source: super::source::Source,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Only the findings that were first seen within this time, such as 8h
    #[arg(long, value_name = "T", value_parser = options::duration)]
    since: Option<Duration>,
}

impl Findings {
    pub(super) fn run(mut self) -> Result<Exit> {
        let mut listed = listing::list(&self.source.open()?.targets()?)?;
        if let Some(since) = self.since {
            let age = |time: &str| SystemTime::now().duration_since(humantime::parse_rfc3339(time).ok()?).ok();
            listed.retain(|listed| age(&listed.finding.first_seen).is_none_or(|age| age <= since));
        }
        match (self.json, listed.is_empty()) {
            (true, _) => text::print_json(&listed.iter().map(Listed::json).collect::<Vec<_>>())?,
            (false, true) => text::print("No findings.")?,
            (false, false) => text::print(&finding::table(&listed))?,
        }
        Ok(Exit::Clean)
    }
}

/// The table of findings that `run`, `triage` and `stress` print at their end.
pub fn summary(listed: &[Listed], campaign: &ExistingCampaign) -> String {
    let Some(first) = listed.first() else { return "No findings.".into() };
    format!("{}\n\nSee one with: squall show{} {}", finding::table(listed), campaign.as_option(), first.finding.id)
}

/// The exit status for these findings. `new` has the ids of the findings that this command saw first, or saw come back
/// after a fix.
pub fn exit(listed: &[Listed], new: &BTreeSet<String>, fail_on: FailOn) -> Exit {
    let counts = |Listed { finding, .. }: &Listed| {
        fail_on.counts(finding.diagnosis.kind, finding.state, new.contains(&finding.id))
    };
    if listed.iter().any(counts) { Exit::Findings } else { Exit::Clean }
}
