//! Works out which targets a run is for, and with what options.

use super::seeds;
use crate::engine::{self, Seed};
use crate::model::{Limits, Mode, TargetSpec, Variant};
use crate::store::{Campaign, TargetFolder};
use crate::target::{self, Build, Launch, Sandbox};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub enum Requested {
    /// A program and its arguments, new to the campaign or rebuilt.
    Command(PathBuf, Vec<OsString>),
    /// Targets that the campaign has. None means all.
    Names(Vec<OsString>),
}

/// What is not given stays as the campaign remembers it.
pub struct Request {
    pub targets: Requested,
    pub seeds: Vec<PathBuf>,
    pub dictionaries: Vec<PathBuf>,
    pub timeout_ms: Option<u64>,
    pub memory: Option<u64>,
    pub max_len: Option<usize>,
    pub mode: Option<Mode>,
}

/// A target that is ready to start. Its folder learns of it only once it has.
pub(super) struct Prepared {
    pub folder: TargetFolder,
    pub launch: Arc<Launch>,
    pub is_rebuilt: bool,
    pub seeds: Vec<Seed>,
    pub dictionary: Vec<Vec<u8>>,
    pub words: Vec<Vec<u8>>,
}

impl Request {
    fn limits(&self, remembered: Option<&TargetSpec>) -> Limits {
        let old = remembered.map(|spec| spec.limits).unwrap_or_default();
        Limits {
            timeout_ms: self.timeout_ms.unwrap_or(old.timeout_ms),
            memory: self.memory.unwrap_or(old.memory),
            max_len: self.max_len.unwrap_or(old.max_len),
        }
    }

    pub(super) fn prepare(
        &self,
        campaign: &Campaign,
        sandbox: Sandbox,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Prepared>> {
        let seed_files = seeds::list(&self.seeds, notes)?;
        let tokens = seeds::read_dictionaries(&self.dictionaries, notes)?;
        let folders = match &self.targets {
            Requested::Command(program, _) => vec![folder_for(campaign, program)?],
            Requested::Names(names) => named(campaign, names)?,
        };
        let prepare = |folder: TargetFolder| {
            let old = folder.exists().then(|| folder.spec()).transpose()?;
            let limits = self.limits(old.as_ref());
            let spec = match (&self.targets, &old) {
                // The same command resumes even if the build folder has gone.
                (Requested::Command(program, _), Some(old))
                    if !program.exists() && *old.origin == *std::path::absolute(program)? =>
                {
                    notes.push(format!(
                        "{} has gone, so the campaign's copy runs, with the arguments that it had",
                        program.display()
                    ));
                    TargetSpec { limits, ..old.clone() }
                }
                (Requested::Command(program, arguments), _) => {
                    target::install(program, arguments, limits, &folder.builds())?
                }
                (Requested::Names(_), _) => TargetSpec { limits, ..folder.spec()? },
            };
            // Its findings would otherwise seem to have been fixed.
            let build = |spec| Build::at(&folder.builds(), spec);
            if let Some(library) = old.as_ref().and_then(|old| build(&spec).lost_library(&build(old))) {
                bail!(
                    "the campaign has an instrumented {}, but the target would now load one that is not. Put its folder in \
                     LD_LIBRARY_PATH, or start another campaign with -C",
                    library.display()
                );
            }
            let is_rebuilt = old.is_some_and(|old| old.build != spec.build);
            let launch = Launch { mode: self.mode, ..Launch::new(spec, &folder.builds(), sandbox) };
            Ok(Prepared {
                seeds: seeds::queue(&folder.corpus_folder(), &seed_files, limits.max_len, notes)?,
                dictionary: if self.dictionaries.is_empty() { folder.tokens()? } else { tokens.clone() },
                words: engine::words_in(&launch.build.objects(Variant::Fast)),
                launch: Arc::new(launch),
                is_rebuilt,
                folder,
            })
        };
        folders.into_iter().map(prepare).collect()
    }
}

fn folder_for(campaign: &Campaign, program: &Path) -> Result<TargetFolder> {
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
            "the campaign has no target named {}, only {}. A new one goes after `--`",
            unknown.display(),
            known.join(", ")
        );
    }
    Ok(all
        .into_iter()
        .filter(|folder| names.is_empty() || names.iter().any(|name| name == folder.file_name()))
        .collect())
}
