//! Works out which targets `squall run` should fuzz, from its flags, `squall.toml`, a Cargo project and the campaign.
//! It builds them where necessary.

use super::options::{self, FeedOptions};
use super::run::Run;
use super::settings::{self, Settings};
use crate::campaign::{self, AuxiliaryPrograms, LimitOverrides, TargetChoice, TargetRequest};
use crate::report::text;
use crate::store::Campaign;
use crate::toolchain::{self, CargoProject};
use anyhow::{Context, Result, bail};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

impl Run {
    pub(super) fn requests(&self, settings: &Settings) -> Result<Vec<TargetRequest>> {
        let (campaign, none) = (&self.fuzzing.destination.campaign, settings::Target::default());
        if let Some(program) = self.command.first() {
            let runs_it = |target: &&settings::Target| {
                target.command.first().is_some_and(|own| Path::new(own).file_name() == Path::new(program).file_name())
            };
            return Ok(vec![
                self.request(command(&self.command), settings.targets.values().find(runs_it).unwrap_or(&none))?,
            ]);
        }
        let names: Vec<OsString> =
            if self.names.is_empty() { settings.targets.keys().map(Into::into).collect() } else { self.names.clone() };
        let configured = |name: &OsStr| settings.targets.get(name.to_str()?);
        if let Some(build) = settings.build.as_ref().filter(|_| names.iter().any(|name| configured(name).is_some())) {
            toolchain::build("sh".as_ref(), &["-c".into(), format!("exec >&2\n{build}").into()])?;
        }
        let (mut requests, mut resumed) = (Vec::new(), Vec::new());
        for name in &names {
            match configured(name) {
                Some(target) if !target.command.is_empty() => requests
                    .push(self.request(command(&Vec::from_iter(target.command.iter().map(Into::into))), target)?),
                Some(target) => requests.push(self.cargo_request(name, target)?.with_context(|| {
                    format!(
                        "the target {} in {} has no command, and is no Cargo target",
                        name.display(),
                        settings::FILE
                    )
                })?),
                None => match self.cargo_request(name, &none)? {
                    Some(request) => requests.push(request),
                    None => resumed.push(name.clone()),
                },
            }
        }
        if names.is_empty() || !resumed.is_empty() {
            match resumed.first().filter(|name| Path::new(name).exists()) {
                _ if Campaign::is_in(campaign) => requests.push(self.request(TargetChoice::Names(resumed), &none)?),
                Some(name) => bail!("a target goes after `--`: squall run -- {}", text::quoted(name)),
                None => bail!(
                    "{} holds no campaign to resume. Name a target: squall run -- TARGET [ARGS]",
                    campaign.display()
                ),
            }
        }
        Ok(requests)
    }

    /// Builds the Cargo fuzz target with this name. Returns `None` if there is no such target here, or if the campaign
    /// has a target of this name that did not come from Cargo.
    fn cargo_request(&self, name: &OsStr, target: &settings::Target) -> Result<Option<TargetRequest>> {
        let saved = campaign::saved_spec(&self.fuzzing.destination.campaign, name);
        if saved.as_ref().is_some_and(|spec| !spec.origin.parent().is_some_and(|folder| folder.ends_with("squall"))) {
            return Ok(None);
        }
        let Some(project) = CargoProject::with_program(name)? else { return Ok(None) };
        let mut options = self.cargo.options();
        options.features = own_or(&options.features, &target.features);
        let program = project.build(Some(name), &options)?.pop().context("cargo built no program")?.path;
        let arguments = saved.iter().flat_map(|spec| &spec.arguments).map(|word| word.0.clone()).collect();
        let mut request = self.request(TargetChoice::Command(program, arguments), target)?;
        request.seeds.extend(project.corpus(name));
        request.faults = request.faults.or(saved.map(|spec| spec.faults));
        Ok(Some(request))
    }

    /// Combines a target's options. Flags take precedence over `squall.toml`, which takes precedence over the sidecar
    /// files.
    fn request(&self, targets: TargetChoice, target: &settings::Target) -> Result<TargetRequest> {
        let bounds = LimitOverrides { max_len: self.max_len, ..self.limits.bounds() };
        let mut request = TargetRequest {
            seeds: own_or(&self.seeds, &target.seeds),
            dictionaries: own_or(&self.dictionaries, &target.dictionaries),
            grammar: self.grammar.clone().or(target.grammar.clone()),
            feed: FeedOptions {
                env: own_or(&self.feed.env, &target.env),
                terminal: self.feed.terminal || target.terminal,
                serve: self.feed.serve.clone().or(target.serve.clone()),
                connect: self.feed.connect.clone().or(target.connect.clone()),
            }
            .settings()?,
            auxiliary: AuxiliaryPrograms {
                reference: self
                    .against
                    .as_ref()
                    .or(target.against.as_ref())
                    .map(|text| options::command(text))
                    .transpose()?,
                also: own_or(&self.also, &target.also),
            },
            bounds: bounds.or(target.bounds()),
            mode: self.mode.or(target.mode.map(|mode| mode.0)),
            faults: self.faults.or(target.faults()).settings()?,
            ..TargetRequest::of(targets)
        };
        let mut notes = Vec::new();
        request.add_sidecars(&mut notes)?;
        text::say_notes(&notes);
        Ok(request)
    }
}

fn command(words: &[OsString]) -> TargetChoice {
    TargetChoice::Command(PathBuf::from(&words[0]), words[1..].into())
}

pub(super) fn own_or<T: Clone>(own: &[T], other: &[T]) -> Vec<T> {
    if own.is_empty() { other } else { own }.into()
}
