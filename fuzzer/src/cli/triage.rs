//! `squall triage`

use super::options::{Destination, ExistingCampaign, FailOn, FeedOptions, LimitOptions, SandboxOptions};
use super::{Exit, findings, progress};
use crate::campaign::inputs::{self, Want};
use crate::campaign::triage::{self, Event, TriageSettings};
use crate::campaign::{TargetChoice, TargetRequest, listing};
use crate::report::text::{self, count, number};
use crate::store::Campaign;
use crate::sys::{Stop, resources};
use anyhow::{Result, ensure};
use serde_json::json;
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::path::PathBuf;

const AFTER_HELP: &str = "\
Examples:
  squall triage afl-out -- ./parser @@         an AFL++ output folder
  squall triage crash-* leak-* -- ./harness    libFuzzer's artifacts

The target may be a Squall build, a plain sanitizer or libFuzzer build, or any other program.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Triage {
    /// Files that failed, or folders of them at any depth
    #[arg(required = true, value_name = "FILE|FOLDER")]
    paths: Vec<PathBuf>,
    /// Print JSON: each file with its finding
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    feed: FeedOptions,
    /// Which of the files' findings make the exit status 1
    #[arg(long, value_name = "WHICH", default_value = "open")]
    fail_on: FailOn,
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// The target and its arguments. @@ stands for the input file; without it the input is standard input
    #[arg(last = true, required = true, value_name = "TARGET")]
    command: Vec<OsString>,
}

impl Triage {
    pub(super) fn run(self) -> Result<Exit> {
        let (stop, mut notes, path) = (Stop::on_signals()?, Vec::new(), &self.destination.campaign);
        let mut files = inputs::list(&self.paths, Want::Failures, &mut notes)?;
        // The campaign folder may be inside a named folder. Its own files are then left out, unless the user named a
        // path inside it.
        if let Ok(own) = path.canonicalize()
            && !self.paths.iter().flat_map(|path| path.canonicalize()).any(|named| named.starts_with(&own))
        {
            files.retain(|file| !file.path.canonicalize().is_ok_and(|file| file.starts_with(&own)));
        }
        text::say_notes(&notes);
        ensure!(!files.is_empty(), "there are no files to triage in {}", self.paths[0].display());
        resources::allow_many_files();
        let targets = TargetChoice::Command(self.command[0].clone().into(), self.command[1..].into());
        let request = TargetRequest {
            bounds: self.limits.bounds(),
            feed: self.feed.settings()?,
            is_for_triage: true,
            ..TargetRequest::of(targets)
        };
        let settings =
            TriageSettings { request, files, sandbox: self.sandbox.choose()?, workers: self.destination.workers() };

        let (folder_existed, campaign, bar) = (path.exists(), Campaign::take(path)?, text::bar("Starting", 0));
        let sorted = triage::triage(&campaign, &settings, &stop, &|event| match event {
            Event::Begun(what, steps) => {
                bar.reset();
                bar.set_length(steps as u64);
                bar.set_message(what);
            }
            Event::Step => bar.inc(1),
            Event::Note(note) => bar.suspend(|| text::say_notes(&[note.into()])),
            Event::Finding(finding) => bar.suspend(|| text::say(&progress::news(finding))),
            Event::Fixed(finding) => bar.suspend(|| text::say(&progress::fix(finding))),
        });
        bar.finish_and_clear();
        campaign.remove_if_empty(folder_existed);
        let sorted = sorted?;

        let ids: BTreeSet<_> = sorted.findings.iter().flatten().collect();
        let mut listed = listing::list(std::slice::from_ref(&sorted.folder))?;
        listed.retain(|listed| ids.contains(&listed.finding.id) || sorted.new.contains(&listed.finding.id));
        let failed = sorted.findings.iter().filter(|ids| !ids.is_empty()).count();
        text::say(&format!(
            "{} of {} failed, with {}.",
            number(failed),
            count(settings.files.len(), "file"),
            count(ids.len(), "finding")
        ));
        if !sorted.advice.is_empty() {
            text::say(&format!("Most did not fail. Why that may be:\n  - {}", sorted.advice.join("\n  - ")));
        }
        if self.json {
            let titles: HashMap<_, _> =
                listed.iter().map(|listed| (&listed.finding.id, &listed.finding.diagnosis.title)).collect();
            let mut files: Vec<_> = settings.files.iter().map(|file| &file.path).zip(&sorted.findings).collect();
            files.sort();
            let entry = |(path, ids): &(&PathBuf, &Vec<String>)| {
                let title = ids.first().and_then(|id| titles.get(id));
                json!({"file": path.to_string_lossy(), "finding": ids.first(), "title": title, "other_findings": ids.get(1..).unwrap_or_default()})
            };
            text::print_json(&files.iter().map(entry).collect::<Vec<_>>())
        } else {
            text::print(&findings::summary(&listed, &ExistingCampaign { campaign: path.clone() }))
        }?;
        let exit = findings::exit(&listed, &sorted.new, self.fail_on);
        anyhow::ensure!(
            exit != Exit::Clean || sorted.skipped == 0,
            "{} could not be tried",
            count(sorted.skipped, "file")
        );
        Ok(exit)
    }
}
