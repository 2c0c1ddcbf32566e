//! `squall replay`

use super::findings::{self, Listed};
use super::options::{Confinement, Existing, FailOn};
use super::{Exit, show, text};
use crate::abi::MAX_INPUT;
use crate::campaign::{self, Subject, Verdict};
use crate::model::Case;
use crate::store::{Campaign, TargetFolder};
use crate::sys::Stop;
use crate::target::Ending;
use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const AFTER_HELP: &str = "\
Examples:
  squall replay                         every finding, on the campaign's copy of the target
  squall replay 3fa9 -- ./parser @@     one finding, on another build
  squall replay crashes/ -- ./harness   files from anywhere, with no campaign";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Replay {
    /// Findings, files or folders [default: every finding]
    #[arg(value_name = "ID|FILE|FOLDER")]
    subjects: Vec<OsString>,
    #[command(flatten)]
    campaign: Existing,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Which failures make the exit status 1. A finding that is named always does
    #[arg(long, value_name = "WHICH", default_value = "open")]
    fail_on: FailOn,
    #[command(flatten)]
    confinement: Confinement,
    /// Another build to try, with its arguments
    #[arg(last = true, value_name = "TARGET")]
    command: Vec<OsString>,
}

enum Item<'a> {
    Finding(&'a Listed),
    File(PathBuf),
}

impl Replay {
    pub(super) fn run(self) -> Result<Exit> {
        let needs_campaign =
            self.command.is_empty() || Campaign::is_in(&self.campaign.campaign) || self.subjects.is_empty();
        let folders = if needs_campaign { self.campaign.open()?.targets()? } else { Vec::new() };
        let listed = findings::list(&folders)?;
        // Another build stands for the target of the same name, or else for every target.
        let name = self.command.first().and_then(|program| Path::new(program).file_name());
        let namesake = folders.iter().find(|folder| Some(folder.file_name()) == name);
        let items = self.items(&listed, namesake)?;
        ensure!(!items.is_empty(), "there is nothing to replay");

        let (stop, sandbox) = (Stop::on_signals()?, self.confinement.choose()?);
        let (mut running, mut results, mut exit) =
            (None::<(Option<String>, campaign::Replay)>, Vec::new(), Exit::Clean);
        for item in &items {
            let folder = match item {
                Item::Finding(listed) => Some(&listed.folder),
                Item::File(_) if name.is_some() => namesake,
                Item::File(_) if folders.len() == 1 => folders.first(),
                Item::File(_) => {
                    bail!("the campaign has {} targets: name the one for the files after `--`", folders.len())
                }
            };
            let key = folder.map(TargetFolder::name);
            let replay = match &mut running {
                Some((running_for, replay)) if *running_for == key => replay,
                _ => {
                    let replay = match (self.command.split_first(), folder) {
                        (Some((program, arguments)), _) => {
                            let limits =
                                folder.map(TargetFolder::spec).transpose()?.map(|spec| spec.limits).unwrap_or_default();
                            campaign::Replay::of_command(program.as_ref(), arguments, limits, sandbox, &stop)?
                        }
                        (None, folder) => campaign::Replay::of_saved(folder.context("no target")?, sandbox, &stop)?,
                    };
                    &mut running.insert((key, replay)).1
                }
            };
            let subject = item.load()?;
            let verdict = replay.run(&subject)?;
            let is_named = verdict.same.is_some() && !self.subjects.is_empty() && !matches!(self.fail_on, FailOn::None);
            if is_named || verdict.same.iter().chain(&verdict.others).any(|bug| self.fail_on.counts(bug.diagnosis.kind))
            {
                exit = Exit::Findings;
            }
            if self.json {
                results.push(as_json(&subject, &verdict));
            } else {
                let _ = text::print(&describe(&subject, &verdict, items.len() == 1));
            }
        }
        if self.json {
            let _ = text::print_json(&results);
        }
        Ok(exit)
    }

    fn items<'a>(&self, listed: &'a [Listed], namesake: Option<&TargetFolder>) -> Result<Vec<Item<'a>>> {
        if self.subjects.is_empty() {
            let mut all: Vec<_> = listed
                .iter()
                .filter(|listed| namesake.is_none_or(|folder| folder.name() == listed.folder.name()))
                .collect();
            all.sort_by_key(|listed| listed.folder.name());
            return Ok(all.into_iter().map(Item::Finding).collect());
        }
        let mut items = Vec::new();
        for subject in &self.subjects {
            if Path::new(subject).exists() {
                for entry in walkdir::WalkDir::new(subject).follow_links(true).sort_by_file_name() {
                    items.extend(
                        Some(entry?)
                            .filter(|entry| entry.file_type().is_file())
                            .map(|entry| Item::File(entry.into_path())),
                    );
                }
            } else {
                let found = findings::find(listed, &subject.to_string_lossy())?;
                items.push(Item::Finding(
                    found.with_context(|| format!("{} is neither a finding nor a file", subject.display()))?,
                ));
            }
        }
        Ok(items)
    }
}

impl Item<'_> {
    fn load(&self) -> Result<Subject> {
        Ok(match self {
            Self::Finding(Listed { folder, finding, .. }) => Subject {
                name: finding.id.clone(),
                case: folder.findings()?.case(&finding.id)?,
                finding: Some(finding.clone()),
            },
            Self::File(path) => {
                ensure!(
                    path.metadata()?.len() <= MAX_INPUT as u64,
                    "{} is over 64 MiB, the longest input",
                    path.display()
                );
                let input = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
                Subject { name: path.display().to_string(), case: Case { input, earlier: Vec::new() }, finding: None }
            }
        })
    }
}

fn word(subject: &Subject, verdict: &Verdict) -> &'static str {
    match (&subject.finding, &verdict.same, verdict.others.is_empty()) {
        (_, Some(_), _) => "same",
        (Some(_), None, false) => "different",
        (Some(finding), None, true) if !finding.reproducible => "flaky",
        (Some(_), None, true) => "fixed",
        (None, _, false) => "fails",
        (None, _, true) => "passes",
    }
}

fn describe(subject: &Subject, verdict: &Verdict, in_full: bool) -> String {
    let bugs =
        verdict.same.iter().chain(verdict.others.iter().filter(|_| verdict.same.is_none())).map(|bug| &bug.diagnosis);
    let bugs: Vec<_> = bugs.map(|bug| if in_full { show::describe(bug) } else { bug.title.clone() }).collect();
    let was = subject.finding.as_ref().map_or("", |finding| &finding.diagnosis.title);
    let verdict = match (word(subject, verdict), verdict.ending) {
        ("same", _) => "still fails: ".into(),
        ("different", _) => format!("no longer {was}, but fails differently: "),
        ("flaky", _) => format!("did not fail this time, but never did every time: {was}"),
        ("fixed", _) => format!("fixed: {was}"),
        ("fails", _) => "fails: ".into(),
        (_, Ending::Exited(status @ 1..)) => format!("passes, with exit status {status}"),
        _ => "passes".into(),
    };
    format!("{}: {verdict}{}", subject.name, bugs.join(if in_full { "\n" } else { "; " }))
}

fn as_json(subject: &Subject, verdict: &Verdict) -> serde_json::Value {
    let bugs = verdict.same.iter().chain(&verdict.others).map(|bug| &bug.diagnosis);
    let bugs: Vec<_> = bugs
        .map(|bug| json!({"kind": bug.kind, "title": bug.title, "message": bug.message, "frames": bug.frames}))
        .collect();
    let id = subject.finding.as_ref().map(|finding| &finding.id);
    json!({"id": id, "file": id.is_none().then_some(&subject.name), "verdict": word(subject, verdict), "failures": bugs})
}
