//! The part that `replay` and `minimize` share: it looks up findings and files, and runs them on the campaign's copy of
//! a target or on another build.

use super::options::{ExistingCampaign, FeedOptions, LimitOptions, SandboxOptions};
use crate::campaign::inputs::{self, Input, Want};
use crate::campaign::listing::{self, Listed};
use crate::campaign::{Replay, Subject};
use crate::exec::{self, Launch, Sandbox};
use crate::model::Case;
use crate::report::text;
use crate::store::{Campaign, TargetFolder};
use crate::sys::Stop;
use crate::triage::Replayed;
use anyhow::{Context, Result, bail, ensure};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct ReplayOptions {
    #[command(flatten)]
    pub campaign: ExistingCampaign,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten)]
    feed: FeedOptions,
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// Another build to run, with its arguments. It need not be built by Squall [default: the campaign's copy of the
    /// target]
    #[arg(last = true, value_name = "TARGET")]
    pub command: Vec<OsString>,
}

pub enum Item {
    Finding(Box<Listed>),
    File(Input),
}

/// Runs findings and files. Each target is started when it is first needed.
pub struct Replayer<'a> {
    options: &'a ReplayOptions,
    folders: Vec<TargetFolder>,
    pub listed: Vec<Listed>,
    sandbox: Sandbox,
    stop: Stop,
    running: Option<(Option<String>, Replay)>,
}

impl<'a> Replayer<'a> {
    pub fn new(options: &'a ReplayOptions, needs_campaign: bool) -> Result<Self> {
        let needs_campaign =
            needs_campaign || options.command.is_empty() || Campaign::is_in(&options.campaign.campaign);
        let folders = if needs_campaign { options.campaign.open()?.targets()? } else { Vec::new() };
        let (listed, sandbox, stop) = (listing::list(&folders)?, options.sandbox.choose()?, Stop::on_signals()?);
        Ok(Self { options, folders, listed, sandbox, stop, running: None })
    }

    /// The campaign's target with the same file name as the build after `--`. That build replaces only this target, or
    /// every target if there is none.
    fn target_of_same_name(&self) -> Option<&TargetFolder> {
        let name = Path::new(self.options.command.first()?).file_name()?;
        self.folders.iter().find(|folder| folder.file_name() == name)
    }

    /// Looks up the named findings and files. With no names, returns every finding that the chosen build applies to.
    pub fn items(&self, names: &[OsString]) -> Result<Vec<Item>> {
        let finding = |listed: &Listed| Item::Finding(Box::new(listed.clone()));
        if names.is_empty() {
            let is_wanted = |listed: &&Listed| {
                self.target_of_same_name().is_none_or(|folder| folder.file_name() == listed.folder.file_name())
            };
            let mut all: Vec<_> = self.listed.iter().filter(is_wanted).collect();
            let lost = all.extract_if(.., |listed| !listed.has_inputs());
            text::say_notes(&Vec::from_iter(
                lost.map(|listed| format!("{} has lost its input, and is left out", listed.finding.id)),
            ));
            all.sort_by_key(|listed| listed.folder.file_name());
            return Ok(all.into_iter().map(finding).collect());
        }
        let (mut items, mut notes) = (Vec::new(), Vec::new());
        for name in names {
            if Path::new(name).exists() {
                let mut files = inputs::list(&[name.into()], Want::Failures, &mut notes)?;
                files.sort_by(|a, b| a.path.cmp(&b.path));
                items.extend(files.into_iter().map(Item::File));
            } else {
                let found = listing::find(&self.listed, &name.to_string_lossy())?;
                items.push(finding(
                    found.with_context(|| format!("{} is neither a finding nor a file", name.display()))?,
                ));
            }
        }
        text::say_notes(&notes);
        Ok(items)
    }

    /// The campaign's target that an item belongs to.
    pub fn folder(&self, item: &Item) -> Result<Option<TargetFolder>> {
        Ok(match item {
            Item::Finding(listed) => Some(listed.folder.clone()),
            Item::File(_) if !self.options.command.is_empty() => self.target_of_same_name().cloned(),
            Item::File(_) if self.folders.len() == 1 => self.folders.first().cloned(),
            Item::File(_) => {
                bail!("the campaign has {} targets: name the one for the files after `--`", self.folders.len())
            }
        })
    }

    /// Runs one item. For a power-loss finding, `state` is called to make a folder, which then gets the files as the
    /// power loss left them.
    pub fn replay(
        &mut self,
        item: &Item,
        subject: &Subject,
        state: Option<&mut dyn FnMut() -> Result<PathBuf>>,
    ) -> Result<Replayed> {
        match item {
            Item::Finding(listed) if listed.stress.is_some() => {
                ensure!(self.sandbox != Sandbox::None, "a finding of `squall stress` is replayed only in the sandbox");
                let found = (&subject.case, &listed.finding);
                crate::campaign::stress::replay(
                    &listed.folder,
                    found,
                    &self.options.command,
                    (self.sandbox, &self.stop),
                    state,
                )
            }
            _ => self.replay_for(item)?.run(subject),
        }
    }

    pub fn replay_for(&mut self, item: &Item) -> Result<&mut Replay> {
        if let Item::Finding(listed) = item {
            ensure!(
                listed.stress.is_none(),
                "{} is a finding of `squall stress`, with one fault and no input: it can be neither minimised nor run under gdb",
                listed.finding.id
            );
        }
        let (folder, bounds) = (self.folder(item)?, self.options.limits.bounds());
        let key = folder.as_ref().map(TargetFolder::name);
        let replay = match (self.running.take(), self.options.command.split_first()) {
            (Some((running_for, replay)), _) if running_for == key => replay,
            (_, Some((program, arguments))) => {
                let like = folder
                    .filter(|folder| !crate::campaign::is_only_stressed(folder))
                    .map(|folder| folder.spec().map(|spec| Launch::new(spec, &folder.builds(), self.sandbox)))
                    .transpose()?;
                // If no arguments are given, a finding gets its remembered arguments. Without them it would wrongly
                // seem to be fixed.
                let remembered = like.as_ref().map(|like| exec::own_arguments(&like.spec)).unwrap_or_default();
                let arguments =
                    if arguments.is_empty() && matches!(item, Item::Finding(_)) { &remembered } else { arguments };
                let given = (bounds, &self.options.feed.settings()?);
                Replay::of_command(program.as_ref(), arguments, like.as_ref(), given, self.sandbox, &self.stop)?
            }
            (_, None) => Replay::of_saved(
                &folder
                    .filter(|folder| !crate::campaign::is_only_stressed(folder))
                    .context("there is no target: name one after `--`")?,
                bounds,
                self.sandbox,
                &self.stop,
            )?,
        };
        Ok(&mut self.running.insert((key, replay)).1)
    }
}

impl Item {
    pub fn load(&self) -> Result<Subject> {
        Ok(match self {
            Self::Finding(listed) => {
                Subject { name: listed.finding.id.clone(), case: listed.case()?, finding: Some(listed.finding.clone()) }
            }
            Self::File(file) => {
                Subject { name: file.path.display().to_string(), case: Case::of(&file.read()?), finding: None }
            }
        })
    }
}
