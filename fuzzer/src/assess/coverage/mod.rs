//! Source-based coverage of a corpus, through clang's or rustc's instrumentation.

mod blockers;
mod llvm;
mod profile;

use super::Job;
use super::rebuilt::Original;
use crate::exec::Launch;
use crate::model::{Blocker, Coverage, Fault, Totals, Variant};
use crate::toolchain::{CargoProject, Rebuilder};
use anyhow::{Result, ensure};
use llvm::{Lines, Tools};
use profile::Profiles;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The first clang that has MC/DC.
const MCDC: u32 = 18;

/// Files of inputs, and those that go with faults.
#[derive(Default)]
pub struct Cases {
    pub plain: Vec<PathBuf>,
    pub faulted: Vec<(PathBuf, Vec<Fault>)>,
}

pub struct Measured {
    pub summary: Coverage,
    pub files: Vec<File>,
    pub lcov: String,
}

#[derive(Serialize)]
pub struct File {
    pub path: PathBuf,
    #[serde(flatten)]
    pub totals: Totals,
    pub lines_only_through_faults: BTreeSet<u32>,
    #[serde(skip)]
    pub lines: Lines,
}

/// A target that has been built for this.
pub struct Instrumented<'a> {
    job: &'a Job<'a>,
    launch: Launch,
    objects: Vec<PathBuf>,
    tools: Tools,
}

impl<'a> Instrumented<'a> {
    /// The build is kept, for as long as the target is the same.
    pub fn of(job: &'a Job) -> Result<Self> {
        let (original, rebuilder, builds) = (Original::of(job)?, Rebuilder::new()?, job.folder.coverage_builds());
        let (launch, tools) =
            (original.launch(job, &builds), Tools::find(rebuilder.version(), original.cargo.is_some())?);
        if !launch.build.is_whole()
            || launch.build.objects(Variant::Fast).len() != original.build.objects(Variant::Fast).len()
        {
            let replaced = build(job, &original, &rebuilder)?;
            let _ = std::fs::remove_dir_all(&builds);
            original.lay_out(&launch.build, Variant::Fast, replaced)?;
        }
        let is_instrumented = |path: &PathBuf| {
            crate::sys::elf::map(path).is_ok_and(|file| crate::sys::elf::section(&file, "__llvm_covmap").is_some())
        };
        let objects = launch.build.objects(Variant::Fast).into_iter().filter(is_instrumented).collect();
        Ok(Self { job, launch, objects, tools })
    }

    pub fn measure(&self, cases: &Cases) -> Result<Measured> {
        let Profiles { inputs, failing, plain, all } = profile::collect(self.job, &self.launch, cases)?;
        ensure!(inputs > 0, "there is no input to measure: the folder or the corpus is empty");
        let (mut profile, mut without_faults) = (self.tools.merge(plain)?, None);
        if !cases.faulted.is_empty() {
            without_faults = Some(llvm::lines(&self.tools.lcov(&self.objects, &profile)?));
            profile = self.tools.merge(all)?;
        }
        let (lcov, export) = (self.tools.lcov(&self.objects, &profile)?, self.tools.export(&self.objects, &profile)?);
        let mut lines = llvm::lines(&lcov);
        let blockers = blockers::find(&export.functions, &lines);
        let file = |file: llvm::File| {
            let lines = lines.remove(&file.filename).unwrap_or_default();
            let before = without_faults.as_ref().and_then(|all| all.get(&file.filename));
            let needs_faults = |line: &u32| before.is_some_and(|before| before.counts.get(line) == Some(&0));
            File {
                lines_only_through_faults: lines.covered().filter(needs_faults).collect(),
                path: file.filename,
                totals: file.summary,
                lines,
            }
        };
        let is_listed = |file: &llvm::File| {
            file.summary.all().iter().any(|share| share.count > 0) && self.job.wants(&file.filename)
        };
        let files = Vec::from_iter(export.files.into_iter().filter(is_listed).map(file));
        ensure!(
            !files.is_empty(),
            "no source file of {} has any of the --only texts in its path",
            self.job.folder.name()
        );
        let summary = Coverage {
            build: self.launch.spec.build.clone(),
            inputs,
            failing,
            cases_with_faults: cases.faulted.len(),
            totals: files.iter().fold(Totals::default(), |sum, file| sum.plus(&file.totals)),
            lines_only_through_faults: files.iter().map(|file| file.lines_only_through_faults.len()).sum(),
            blockers: blockers
                .into_iter()
                .filter(|Blocker { file, .. }| self.job.wants(file))
                .take(blockers::KEPT)
                .collect(),
        };
        let is_wanted = |record: &&str| {
            record
                .strip_prefix("SF:")
                .and_then(|rest| rest.lines().next())
                .is_some_and(|path| self.job.wants(Path::new(path)))
        };
        Ok(Measured { summary, files, lcov: lcov.split_inclusive("end_of_record\n").filter(is_wanted).collect() })
    }
}

fn build(job: &Job, original: &Original, rebuilder: &Rebuilder) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let glue = |index: usize, is_program: bool| {
        let modules = is_program.then(|| format!("MODULES={}", original.modules.len().max(1)));
        rebuilder
            .glue(include_str!("profile.c"), &Vec::from_iter([format!("MODULE={index}")].into_iter().chain(modules)))
    };
    if let Some(cargo) = &original.cargo {
        (job.tell)("Building", 0, 1);
        let program = CargoProject::build_for_coverage(cargo, &std::fs::read(glue(0, true)?)?)?;
        return Ok(vec![(original.build.program(Variant::Fast), std::fs::read(program)?)]);
    }
    let own = ["-fprofile-instr-generate", "-fcoverage-mapping", "-fprofile-update=atomic"];
    let own = own.into_iter().chain((rebuilder.version() >= MCDC).then_some("-fcoverage-mcdc"));
    let flags = Vec::from_iter(Rebuilder::counting_flags().chain(own.map(OsString::from)));
    let compile = |unit: &&_| {
        rebuilder.compile(unit, &flags)?.map_err(|said| anyhow::anyhow!("a source file no longer compiles:\n{said}"))
    };
    let objects = job.map("Building", &Vec::from_iter(original.units()), compile)?;
    original.link(rebuilder, &objects, (Variant::Fast, &["-fprofile-instr-generate"]), |index, module| {
        glue(index, module.is_program)
    })
}

impl Measured {
    /// For each file, the lines that this covers and the other does not.
    pub fn beyond(&self, other: &Self) -> BTreeMap<&Path, Vec<u32>> {
        let own = |(file, other): (&File, &File)| {
            Vec::from_iter(file.lines.covered().filter(|line| other.lines.counts.get(line) == Some(&0)))
        };
        let all = self.files.iter().zip(&other.files).map(|pair| (&*pair.0.path, own(pair)));
        all.filter(|(_, lines)| !lines.is_empty()).collect()
    }
}
