//! Runs findings and files again, and changes nothing that the campaign remembers.

use super::LimitOverrides;
use crate::exec::{self, Build, BuildProperties, Detail, Launch, Options, Sandbox, Target};
use crate::model::{Case, Evidence, Feed, Finding, Variant};
use crate::store::TargetFolder;
use crate::sys::{Stop, elf};
use crate::triage::{Confirmer, Minimized, Replayed, TRIES, minimize, replay};
use anyhow::Result;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub struct Replay {
    target: Target,
    confirmer: Confirmer,
    /// Holds the copy of a build that is not the campaign's.
    _builds: Option<tempfile::TempDir>,
}

pub struct Subject {
    /// A finding's id, or a file's path.
    pub name: String,
    pub case: Case,
    pub finding: Option<Finding>,
}

impl Replay {
    pub fn of_saved(folder: &TargetFolder, bounds: LimitOverrides, sandbox: Sandbox, stop: &Stop) -> Result<Self> {
        let mut spec = folder.spec()?;
        spec.limits = bounds.over(spec.limits);
        Self::start(Launch::new(spec, &folder.builds(), sandbox), None, stop)
    }

    /// Starts another build. It takes its faults, its feed and its reference from the target that it is `like`. If it
    /// has the name of one of that target's further builds, it stands for that build.
    pub fn of_command(
        program: &Path,
        arguments: &[OsString],
        like: Option<&Launch>,
        (bounds, feed): (LimitOverrides, &Feed),
        sandbox: Sandbox,
        stop: &Stop,
    ) -> Result<Self> {
        let builds = tempfile::Builder::new().prefix("squall-replay-").tempdir()?;
        let limits = bounds.over(like.map(|like| like.spec.limits).unwrap_or_default());
        let mut spec = exec::install(program, arguments, limits, builds.path(), false)?;
        if let Some(like) = like {
            (spec.faults, spec.feed) = (like.spec.faults.clone(), like.spec.feed.over(spec.feed));
        }
        spec.feed = feed.over(spec.feed);
        let is_further = like.is_some_and(|like| {
            like.spec.name() != spec.name() && like.spec.also.iter().any(|other| other.name() == spec.name())
        });
        let reference = like.and_then(|like| like.reference.clone());
        Self::start(Launch { is_further, reference, ..Launch::new(spec, builds.path(), sandbox) }, Some(builds), stop)
    }

    fn start(launch: Launch, builds: Option<tempfile::TempDir>, stop: &Stop) -> Result<Self> {
        let target = Target::start(Arc::new(launch), stop)?;
        Ok(Self { confirmer: Confirmer::new(&target), target, _builds: builds })
    }

    pub fn run(&mut self, subject: &Subject) -> Result<Replayed> {
        replay(&mut self.confirmer, &mut self.target, &subject.case, subject.finding.as_ref())
    }

    /// Only a finding is worth measuring thoroughly, so any other result is run just twice.
    pub fn minimize(&mut self, bug: &Evidence, time: Duration, is_finding: bool) -> Result<Minimized> {
        minimize(&mut self.confirmer, &mut self.target, bug, time, if is_finding { TRIES } else { 2 })
    }

    /// Returns when the user leaves gdb.
    pub fn debug(&mut self, subject: &Subject) -> Result<()> {
        let Replayed { same, others, .. } = self.run(subject)?;
        let shown = same.iter().chain(&others).map(|bug| &bug.diagnosis);
        let diagnosis = shown.chain(subject.finding.iter().map(|finding| &finding.diagnosis)).next();
        let variant = diagnosis.map_or(Variant::Twin, |diagnosis| diagnosis.variant);
        let showing = diagnosis.map(|diagnosis| self.target.showing(diagnosis)).transpose()?.flatten();
        let launch = showing.map(|build| build.launch.clone()).unwrap_or_else(|| self.target.launch.clone());
        let sites = self.target.variant(variant).fault_sites();
        // The replayed case has its faults where they fired on this build.
        super::debug::debug(&launch, same.as_ref().map_or(&subject.case, |bug| &bug.case), sites, diagnosis)
    }
}

/// For a cargo-fuzz target, returns the value that the target makes of an input, as `Debug` prints it.
pub fn debug_form(folder: &TargetFolder, input: &[u8]) -> Result<Option<String>> {
    const VARIABLE: &str = "RUST_LIBFUZZER_DEBUG_PATH";
    let spec = folder.spec()?;
    let program = elf::map(&Build::at(&folder.builds(), &spec).program(Variant::Fast));
    let knows = |program: memmap2::Mmap| {
        elf::section(&program, ".rodata").is_some_and(|data| memchr::memmem::find(data, VARIABLE.as_bytes()).is_some())
    };
    if !BuildProperties::of(&spec).is_called_directly || !program.is_ok_and(knows) {
        return Ok(None);
    }
    let options = Options::within(spec.limits.timeout()).detail(Detail::Evidence);
    let launch = Launch {
        variable: Some((VARIABLE, "/dev/stdout")),
        ..Launch::new(spec, &folder.builds(), Sandbox::choose(None)?)
    };
    let results = Target::start_fast(Arc::new(launch), &Stop::default())?.run_inputs([input], &options)?;
    // A target that fails has run the input instead of describing it.
    Ok(results.incidents.is_empty().then(|| String::from_utf8_lossy(&results.output).trim_end().into()))
}
