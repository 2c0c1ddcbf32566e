//! Works out which targets a run is for, and with what options.

use super::inputs::{self, Want};
use super::seeds;
use crate::engine::{self, Seed};
use crate::exec::{self, Build, BuildProperties, Launch, Sandbox};
use crate::model::{FaultSettings, Feed, Finding, Limits, Mode, TargetSpec, Variant};
use crate::store::{Campaign, TargetFolder};
use anyhow::{Context, Result, bail, ensure};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub enum TargetChoice {
    /// A program and its arguments, new to the campaign or rebuilt.
    Command(PathBuf, Vec<OsString>),
    /// Targets that the campaign already has. An empty list means all of them.
    Names(Vec<OsString>),
}

/// The targets that the user wants to run, with their options. An option that is not given keeps the value that the
/// campaign remembers.
pub struct TargetRequest {
    pub targets: TargetChoice,
    pub seeds: Vec<PathBuf>,
    pub dictionaries: Vec<PathBuf>,
    pub grammar: Option<PathBuf>,
    pub bounds: LimitOverrides,
    /// The remembered feed and auxiliary programs apply only to a target that is resumed by its name.
    pub feed: Feed,
    pub auxiliary: super::AuxiliaryPrograms,
    pub mode: Option<Mode>,
    /// If this is `None`, a target that is resumed by its name keeps its faults, and a target that is given by its
    /// command gets none.
    pub faults: Option<FaultSettings>,
    /// Whether the request is from `squall triage`, which leaves the remembered faults unchanged.
    pub is_for_triage: bool,
    /// Keeps the temporary folder with the seeds from a sidecar archive alive.
    pub unpacked: Option<tempfile::TempDir>,
}

/// The limits that the user has given, which override the remembered or default limits.
#[derive(Clone, Copy, Default)]
pub struct LimitOverrides {
    pub timeout_ms: Option<u64>,
    pub memory: Option<u64>,
    pub max_len: Option<usize>,
}

impl LimitOverrides {
    pub fn or(self, other: Self) -> Self {
        Self {
            timeout_ms: self.timeout_ms.or(other.timeout_ms),
            memory: self.memory.or(other.memory),
            max_len: self.max_len.or(other.max_len),
        }
    }

    pub fn over(self, old: Limits) -> Limits {
        Limits {
            timeout_ms: self.timeout_ms.unwrap_or(old.timeout_ms),
            memory: self.memory.unwrap_or(old.memory),
            max_len: self.max_len.unwrap_or(old.max_len),
        }
    }
}

/// A target that is ready to start. Its options are saved in its folder only after it has started.
pub(super) struct Prepared {
    pub folder: TargetFolder,
    pub launch: Arc<Launch>,
    pub is_rebuilt: bool,
    /// Whether this run named the target's program, as opposed to resuming the campaign's copy.
    pub is_given: bool,
    pub seeds: Vec<Seed>,
    /// The part of a large corpus that runs interleaved with the search.
    pub backlog: Vec<PathBuf>,
    pub dictionary: Vec<Vec<u8>>,
    pub words: Vec<Vec<u8>>,
}

impl TargetRequest {
    pub fn of(targets: TargetChoice) -> Self {
        Self {
            targets,
            seeds: Vec::new(),
            dictionaries: Vec::new(),
            grammar: None,
            bounds: LimitOverrides::default(),
            feed: Feed::default(),
            auxiliary: Default::default(),
            mode: None,
            faults: None,
            is_for_triage: false,
            unpacked: None,
        }
    }

    pub(super) fn prepare(
        &self,
        campaign: &Campaign,
        sandbox: Sandbox,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Prepared>> {
        let seed_files = inputs::list(&self.seeds, Want::Corpus, notes)?;
        let tokens = seeds::read_dictionaries(&self.dictionaries, notes)?;
        let grammar = self.grammar.as_deref().map(engine::grammar::read).transpose()?;
        let folders = match &self.targets {
            TargetChoice::Command(program, _) => vec![folder_for(campaign, program)?],
            TargetChoice::Names(names) => {
                let mut folders = named(campaign, names)?;
                folders.retain(|folder| !is_only_stressed(folder));
                ensure!(
                    !folders.is_empty(),
                    "`squall stress` has kept no program to resume. Name one: squall run -- TARGET [ARGS]"
                );
                // Targets with no coverage are skipped, unless they were named or there are no others.
                let is_own =
                    |folder: &TargetFolder| folder.spec().map_or(true, |spec| BuildProperties::of(&spec).has_counters);
                if names.is_empty() && folders.iter().any(is_own) {
                    folders.retain(is_own);
                }
                folders
            }
        };
        let is_given = matches!(self.targets, TargetChoice::Command(..));
        let prepare = |folder: TargetFolder| {
            let old = (folder.exists() && !is_only_stressed(&folder)).then(|| folder.spec()).transpose()?;
            // A target that the user names by its command no longer follows the store's build.
            if is_given && !self.is_for_triage {
                folder.pulled_log().remove()?;
            }
            let limits = self.bounds.over(old.as_ref().map(|spec| spec.limits).unwrap_or_default());
            if let Some(old) = old.as_ref().filter(|old| !Build::at(&folder.builds(), old).is_whole()) {
                restore(old, &folder, is_given, notes)?;
            }
            let mut spec = match (&self.targets, &old) {
                // The same command resumes even if the build folder has gone.
                (TargetChoice::Command(program, _), Some(old))
                    if !program.exists() && *old.origin == *std::path::absolute(program)? =>
                {
                    notes.push(format!(
                        "{} has gone, so the campaign's copy runs, with the arguments that it had",
                        program.display()
                    ));
                    TargetSpec { limits, ..old.clone() }
                }
                (TargetChoice::Command(program, arguments), _) => {
                    exec::install(program, arguments, limits, &folder.builds(), true)?
                }
                (TargetChoice::Names(_), _) => TargetSpec { limits, ..folder.spec()? },
            };
            let remembered = old.as_ref().map(|old| old.faults.clone()).unwrap_or_default();
            let keeps_faults = !is_given || self.is_for_triage;
            spec.faults =
                self.faults.clone().unwrap_or(if keeps_faults { remembered } else { remembered.turned_off() });
            if let Some(old) = old.as_ref().filter(|_| self.is_for_triage) {
                (spec.reference, spec.also) = (old.reference.clone(), old.also.clone());
            }
            spec.feed = self.feed.over(spec.feed);
            spec.grammar = grammar.clone().or(old.as_ref().map(|old| old.grammar.clone())).unwrap_or_default();
            self.auxiliary.add_to(&mut spec, &folder.builds())?;
            let properties = BuildProperties::of(&spec);
            if !properties.accepts_faults && !self.is_for_triage {
                ensure!(
                    !spec.faults.is_on(),
                    "faults need a target that Squall has built, and Squall did not build {}",
                    spec.origin.display()
                );
            }
            if !properties.has_twin && old.as_ref().is_some_and(|old| BuildProperties::of(old).has_twin) {
                bail!(
                    "the campaign has Squall's own build of {}, which this one would replace. Name another folder with -C",
                    folder.name()
                );
            }
            // Without the instrumented library, the findings in it would wrongly seem to be fixed.
            let build = |spec| Build::at(&folder.builds(), spec);
            if let Some(library) = old.as_ref().and_then(|old| build(&spec).lost_library(&build(old))) {
                bail!(
                    "the campaign has an instrumented {}, but the target would now load one that is not. Put its folder in \
                     LD_LIBRARY_PATH, or start another campaign with -C",
                    library.display()
                );
            }
            let findings = folder.findings()?;
            let is_its_own = |finding: &Finding| finding.is_live() && findings.stress(&finding.id).is_none();
            let has_other_arguments = |old: &&TargetSpec| exec::arguments_differ(old, &spec) || old.feed != spec.feed;
            if let Some(old) = old.as_ref().filter(has_other_arguments).filter(|_| findings.all().any(is_its_own)) {
                let arguments: Vec<_> = old.arguments.iter().map(|word| word.0.to_string_lossy()).collect();
                bail!(
                    "the findings of {} were made with {}the arguments `{}`, and would be lost with others. Use those, or \
                     start another campaign with -C",
                    folder.name(),
                    old.feed.options().iter().map(|option| format!("{option} and ")).collect::<String>(),
                    arguments.join(" ")
                );
            }
            let is_rebuilt = folder.unchecked_mark().exists() || old.is_some_and(|old| old.builds() != spec.builds());
            let launch = Launch { mode: self.mode, ..Launch::new(spec, &folder.builds(), sandbox) };
            if !launch.has_coverage() && !self.is_for_triage {
                notes.push(format!(
                    "{} was not built by Squall, so it is fuzzed blind: with no coverage to guide it, and a process for each input. \
                     Rebuilt with CC=\"squall cc\", or under `squall build -- COMMAND`, it would get much further, many times \
                     faster, and with sanitizers",
                    launch.spec.origin.display()
                ));
            }
            let (seeds, backlog) = seeds::queue(&folder, &seed_files, &launch.spec, notes)?;
            Ok(Prepared {
                seeds,
                backlog,
                dictionary: if self.dictionaries.is_empty() { folder.tokens()? } else { tokens.clone() },
                words: engine::words_in(&launch.build.objects(Variant::Fast)),
                launch: Arc::new(launch),
                is_rebuilt,
                is_given,
                folder,
            })
        };
        folders.into_iter().map(prepare).collect()
    }
}

/// Sets a damaged build aside and copies it again from its origin. If the command `is_given`, the caller makes the new
/// copy.
fn restore(spec: &TargetSpec, folder: &TargetFolder, is_given: bool, notes: &mut Vec<String>) -> Result<()> {
    let build = Build::at(&folder.builds(), spec);
    if build.folder().exists() {
        notes.push(crate::store::set_aside(build.folder(), "The target is copied again")?);
    }
    let copy = || exec::install(&spec.origin, &exec::own_arguments(spec), spec.limits, &folder.builds(), true);
    ensure!(
        is_given || copy().is_ok_and(|copy| copy.build == spec.build),
        "the campaign's copy of {} is damaged, and {} has changed or gone. Name a build of it: squall run -- TARGET [ARGS]",
        folder.name(),
        spec.origin.display()
    );
    Ok(())
}

pub fn is_only_stressed(folder: &TargetFolder) -> bool {
    folder.spec().is_ok_and(|spec| !BuildProperties::of(&spec).has_copy)
}

pub(super) fn folder_for(campaign: &Campaign, program: &Path) -> Result<TargetFolder> {
    let name = program.file_name().with_context(|| format!("the target {} is not a file", program.display()))?;
    let folder = campaign.target(name);
    folder.check_is_ours()?;
    Ok(folder)
}

/// The campaign's targets with these names, or all of them.
pub fn named(campaign: &Campaign, names: &[OsString]) -> Result<Vec<TargetFolder>> {
    let all = campaign.targets()?;
    if all.is_empty() {
        bail!("{} has no target yet. Name one: squall run -- TARGET [ARGS]", campaign.path().display());
    }
    if let Some(unknown) = names.iter().find(|name| !all.iter().any(|folder| folder.file_name() == *name)) {
        let known: Vec<_> = all.iter().map(TargetFolder::name).collect();
        bail!(
            "{} has no target named {}, only {}. Each goes by the name of its program",
            campaign.path().display(),
            unknown.display(),
            known.join(", ")
        );
    }
    Ok(all
        .into_iter()
        .filter(|folder| names.is_empty() || names.iter().any(|name| name == folder.file_name()))
        .collect())
}

/// A target's saved options, or `None` unless the folder holds a campaign with that target.
pub fn saved_spec(campaign: &Path, name: &std::ffi::OsStr) -> Option<TargetSpec> {
    Campaign::open(campaign).and_then(|campaign| campaign.target(name).spec()).ok()
}
