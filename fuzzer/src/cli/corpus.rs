//! `squall corpus`

use super::Exit;
use super::options::{ExistingCampaign, LimitOptions, SandboxOptions};
use crate::campaign::inputs::{self, Want};
use crate::campaign::{self, corpus};
use crate::exec::{self, Launch};
use crate::report::text::{self, count, number};
use crate::store::{Campaign, TargetFolder};
use crate::sys::Stop;
use anyhow::{Result, bail, ensure};
use serde_json::json;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

const SHOWN_DIFFERENCES: usize = 10;

#[derive(clap::Subcommand)]
pub enum Corpus {
    /// Keep the fewest inputs that cover every edge
    Minimize(Minimize),
    /// Add inputs to a campaign, running or not
    Import(Import),
    /// Copy a campaign's inputs to a folder
    Export(Export),
    /// Check that each input behaves the same after a rewind as in a new process: its edges, output, files and exit
    /// status
    Audit(Audit),
}

/// The options that choose one target of a campaign.
#[derive(clap::Args)]
pub struct OneTarget {
    #[command(flatten)]
    campaign: ExistingCampaign,
    /// The target, if the campaign has several
    #[arg(long, value_name = "NAME")]
    target: Option<OsString>,
}

const MINIMIZE_HELP: &str = "\
Examples:
  squall corpus minimize                                    the campaign's own corpus
  squall corpus minimize seeds --to few -- ./parser @@      any folders, which are only read";

#[derive(clap::Args)]
#[command(after_help = MINIMIZE_HELP)]
pub struct Minimize {
    /// Files or folders [default: the campaign's corpus]
    #[arg(value_name = "FILE|FOLDER", requires = "to")]
    paths: Vec<PathBuf>,
    /// Copy the inputs that are kept to this folder, and change nothing else
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    #[command(flatten)]
    one_target: OneTarget,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// A build to count edges with, and its arguments [default: the campaign's]
    #[arg(last = true, value_name = "TARGET")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  squall corpus import more-seeds afl-out")]
pub struct Import {
    /// Files, or folders of them at any depth
    #[arg(required = true, value_name = "FILE|FOLDER")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    one_target: OneTarget,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  squall corpus export --to corpus")]
pub struct Export {
    /// The folder to copy to. Files that are already in it are kept
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    #[command(flatten)]
    one_target: OneTarget,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  squall corpus audit")]
pub struct Audit {
    /// Targets of the campaign [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<OsString>,
    #[command(flatten)]
    campaign: ExistingCampaign,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sandbox: SandboxOptions,
}

impl Corpus {
    pub(super) fn run(self) -> Result<Exit> {
        match self {
            Self::Minimize(command) => command.run(),
            Self::Import(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Audit(command) => command.run(),
        }
    }
}

impl OneTarget {
    pub fn open(&self) -> Result<(Campaign, TargetFolder)> {
        let campaign = self.campaign.open()?;
        match &campaign::named(&campaign, self.target.as_slice())?[..] {
            [folder] => Ok((campaign, folder.clone())),
            all => bail!("the campaign has {} targets: name one with --target", all.len()),
        }
    }
}

fn list(paths: &[PathBuf]) -> Result<Vec<inputs::Input>> {
    let mut notes = Vec::new();
    let files = inputs::list(paths, Want::Corpus, &mut notes)?;
    text::say_notes(&notes);
    ensure!(!files.is_empty(), "there are no inputs in {}", paths[0].display());
    Ok(files)
}

impl Minimize {
    fn run(self) -> Result<Exit> {
        let (stop, sandbox, bounds) = (Stop::on_signals()?, self.sandbox.choose()?, self.limits.bounds());
        let own = (self.paths.is_empty() || self.command.is_empty()).then(|| self.one_target.open()).transpose()?;
        let _lock = own
            .as_ref()
            .filter(|_| self.to.is_none())
            .map(|(campaign, _)| Campaign::take(campaign.path()))
            .transpose()?;
        let folder = own.as_ref().map(|(_, folder)| folder);
        let (saved, scratch) = (folder.map(TargetFolder::spec).transpose()?, tempfile::tempdir()?);
        let limits = bounds.over(saved.as_ref().map(|spec| spec.limits).unwrap_or_default());
        let launch = match (self.command.split_first(), saved.zip(folder)) {
            (Some((program, arguments)), _) => Launch::new(
                exec::install(program.as_ref(), arguments, limits, scratch.path(), false)?,
                scratch.path(),
                sandbox,
            ),
            (None, Some((spec, folder))) => {
                Launch::new(crate::model::TargetSpec { limits, ..spec }, &folder.builds(), sandbox)
            }
            (None, None) => bail!("name a target after `--`"),
        };
        let files = list(
            &folder.filter(|_| self.paths.is_empty()).map_or(self.paths.clone(), |folder| vec![folder.corpus_folder()]),
        )?;
        let bar = text::bar("Running", files.len());
        let cover = corpus::cover(Arc::new(launch), &files, 0, &stop, &|runs| bar.inc(runs as u64))?;
        bar.finish_and_clear();

        let (kept, all, edges) = (number(cover.kept.len()), count(files.len(), "input"), count(cover.edges, "edge"));
        let mut lines = vec![format!("{kept} of {all} cover all {edges}.")];
        if !cover.failing.is_empty() {
            let fate = if self.to.is_some() { "left out" } else { "left in place" };
            lines.push(format!(
                "{} failed, and were {fate}. `squall triage` says why.",
                count(cover.failing.len(), "input")
            ));
        }
        if let Some(to) = &self.to {
            corpus::copy(cover.kept.iter().map(|&index| &files[index]), to)?;
            lines.push(format!("They were copied to {}.", to.display()));
        } else if let Some(folder) = folder {
            let is_spare =
                |index: &usize| cover.kept.binary_search(index).is_err() && cover.failing.binary_search(index).is_err();
            let moved = corpus::move_out(
                folder,
                (0..files.len()).filter(is_spare).map(|index| &files[index]),
                &folder.retired_folder(),
            )?;
            lines.push(format!(
                "Moved {} to {}, which you may delete.",
                count(moved, "input"),
                folder.retired_folder().display()
            ));
        }
        text::print(&lines.join("\n"))?;
        Ok(Exit::Clean)
    }
}

impl Import {
    fn run(self) -> Result<Exit> {
        let ((campaign, folder), files) = (self.one_target.open()?, list(&self.paths)?);
        let bar = text::bar("Importing", files.len());
        let (added, had) = corpus::import(&campaign, &folder, &files, &|| bar.inc(1))?;
        bar.finish_and_clear();
        text::print(&format!(
            "Added {} to {}. It already had the other {}.",
            count(added, "input"),
            folder.name(),
            number(had)
        ))?;
        Ok(Exit::Clean)
    }
}

impl Export {
    fn run(self) -> Result<Exit> {
        let files = list(&[self.one_target.open()?.1.corpus_folder()])?;
        corpus::copy(text::bar("Copying", files.len()).wrap_iter(files.iter()), &self.to)?;
        text::print(&format!("Copied {} to {}.", count(files.len(), "input"), self.to.display()))?;
        Ok(Exit::Clean)
    }
}

impl Audit {
    fn run(self) -> Result<Exit> {
        let (stop, sandbox) = (Stop::on_signals()?, self.sandbox.choose()?);
        let (mut all, mut exit) = (Vec::new(), Exit::Clean);
        for folder in campaign::named(&self.campaign.open()?, &self.names)? {
            let bar = text::bar("Comparing", folder.corpus_size()?);
            let audit = campaign::audit(&folder, sandbox, &stop, &|| bar.inc(1))?;
            bar.finish_and_clear();
            if !audit.differences.is_empty() {
                exit = Exit::Findings;
            }
            if self.json {
                let mut value = json!(audit);
                value["target"] = folder.name().into();
                all.push(value);
                continue;
            }
            text::print(&format!(
                "{}: {} of {} ran in a reused process. {} behaved as in a new one, {} did not, and {} vary by themselves",
                folder.name(),
                number(audit.reused),
                count(audit.entries, "input"),
                number(audit.reused - audit.varying - audit.differences.len()),
                number(audit.differences.len()),
                number(audit.varying),
            ))?;
            for difference in audit.differences.iter().take(SHOWN_DIFFERENCES) {
                text::print(&format!("  other {}: {}", difference.what, difference.input))?;
            }
        }
        if self.json {
            text::print_json(&all)?;
        }
        Ok(exit)
    }
}
