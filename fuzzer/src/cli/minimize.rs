//! `squall minimize`

use super::Exit;
use super::options;
use super::replayer::{Item, ReplayOptions, Replayer};
use crate::campaign::submit;
use crate::model::content_name;
use crate::report::{finding, text};
use crate::store::{InboxRequest, write_durably};
use anyhow::{Context, Result, bail, ensure};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

const AFTER_HELP: &str = "\
Examples:
  squall minimize 3fa9                                a finding: the result replaces its input
  squall minimize crash --to small -- ./parser @@     a file, with no campaign";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Minimize {
    /// A finding, or a file that fails
    #[arg(value_name = "ID|FILE")]
    name: OsString,
    /// Where to write the result [default: for a file, FILE.min]
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
    /// Stop after this long, and keep the smallest input so far
    #[arg(long, value_name = "T", value_parser = options::duration, default_value = "10m")]
    time: Duration,
    #[command(flatten)]
    options: ReplayOptions,
}

impl Minimize {
    pub(super) fn run(self) -> Result<Exit> {
        ensure!(
            !Path::new(&self.name).is_dir(),
            "{} is a folder. `squall triage` minimises each bug in one",
            self.name.display()
        );
        let mut replayer = Replayer::new(&self.options, false)?;
        let item = replayer.items(std::slice::from_ref(&self.name))?.pop().context("there is nothing to minimise")?;
        // A result from a build that is named after `--` is not saved in the campaign.
        let folder = replayer.folder(&item)?.filter(|_| self.options.command.is_empty());
        let to = match (&self.to, &item) {
            (Some(to), _) => Some(std::path::absolute(to)?),
            (None, Item::Finding(_)) if folder.is_some() => None,
            (None, _) => {
                let to = std::path::absolute(&self.name)?.with_added_extension("min");
                ensure!(!to.exists(), "{} exists already. Name the file to write with --to", to.display());
                Some(to)
            }
        };
        let (subject, replay) = (item.load()?, replayer.replay_for(&item)?);
        let spinner = text::spinner("Minimising");
        let replayed = replay.run(&subject)?;
        let Some(bug) = replayed.same.or(replayed.others.into_iter().next().filter(|_| subject.finding.is_none()))
        else {
            let how = if subject.finding.is_some() { " as it did" } else { "" };
            bail!(
                "{} does not fail{how} on this build, so there is nothing to keep. `squall replay` says what it does",
                subject.name
            )
        };
        let minimized = replay.minimize(&bug, self.time, subject.finding.is_some())?;
        let smallest = minimized.evidence.unwrap_or(bug);
        spinner.finish_and_clear();

        let (before, after) = (text::count(subject.case.input.len(), "byte"), text::number(smallest.case.input.len()));
        let mut lines = vec![format!("{}: from {before} to {after}", finding::headline(&smallest.diagnosis))];
        if let Some(to) = &to {
            write_durably(to, &smallest.case.input, 0o666)?;
            let without = if smallest.case.faults.is_empty() {
                ""
            } else {
                ", without its faults. `squall export` gives those too"
            };
            lines.push(format!("Written to {}{without}", to.display()));
        }
        let campaign = folder.as_ref().map(|_| self.options.campaign.open()).transpose()?;
        let campaign = campaign.as_ref().zip(folder.as_ref());
        if let Some(((campaign, folder), finding)) = campaign.zip(subject.finding) {
            submit(campaign, folder, &InboxRequest::Minimized { id: finding.id, evidence: Box::new(smallest) })?;
        }
        for other in minimized.others {
            let met = format!("On the way it met {}", finding::headline(&other.diagnosis));
            if let Some((campaign, folder)) = campaign {
                submit(campaign, folder, &InboxRequest::Found(Box::new(other)))?;
                lines.push(format!("{met}, which `squall findings` lists"));
            } else if let Some(to) = to.as_ref().filter(|to| !to.starts_with("/dev")) {
                let path = to.with_added_extension(format!("other-{:.8}", content_name(&other.case.input)));
                write_durably(&path, &other.case.input, 0o666)?;
                lines.push(format!("{met}: {}", path.display()));
            }
        }
        text::print(&lines.join("\n"))?;
        Ok(Exit::Clean)
    }
}
