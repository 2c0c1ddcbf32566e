//! Builds a target with source-based coverage, and measures cases on that build.

use super::llvm::{Dialect, Function, Module};
use super::measured::Measured;
use super::profile::{self, Cases};
use crate::assess::Assessment;
use crate::assess::rebuilt::Original;
use crate::exec::Launch;
use crate::model::Variant;
use crate::store::write_whole;
use crate::sys::elf;
use crate::toolchain::{CargoProject, Rebuilder};
use anyhow::{Context, Result, anyhow, ensure};
use std::ffi::OsString;
use std::path::PathBuf;

const FIRST_CLANG_WITH_MCDC: u32 = 18;

pub struct Instrumented<'a> {
    assessment: &'a Assessment<'a>,
    launch: Launch,
    /// The program and its libraries, each at the number that `profile.c` was given for it.
    modules: Vec<Module>,
    dialect: Dialect,
}

impl<'a> Instrumented<'a> {
    /// The build is kept in the campaign's folder, and is used again until the target or the compiler changes.
    pub fn of(assessment: &'a Assessment) -> Result<Self> {
        let (original, builds) = (Original::of(assessment)?, assessment.folder.coverage_builds());
        let rebuilder = if original.cargo.is_some() { Rebuilder::for_glue() } else { Rebuilder::new() }?;
        let launch = original.launch(assessment, &builds);
        // The meaning of the mapping depends on the compiler, so the build is marked with the compiler's version.
        let dialect = Dialect { clang_version: rebuilder.version() };
        let mark = launch.build.folder().join(format!("compiler-{}", dialect.clang_version));
        if !mark.exists()
            || !launch.build.is_whole()
            || launch.build.objects(Variant::Fast).len() != original.build.objects(Variant::Fast).len()
        {
            let replaced = build(assessment, &original, &rebuilder)?;
            if builds.exists() {
                std::fs::remove_dir_all(&builds).with_context(|| format!("cannot remove {}", builds.display()))?;
            }
            original.lay_out(&launch.build, Variant::Fast, replaced)?;
            write_whole(&mark, b"", 0o666, false)?;
        }
        let read = |file: &PathBuf| {
            let path = launch.build.folder().join(file.strip_prefix(original.build.folder())?);
            Module::read(&elf::map(&path)?, dialect)
                .with_context(|| format!("cannot read the coverage mapping of {}", path.display()))
        };
        let modules = instrumented_files(&original).iter().map(read).collect::<Result<_>>()?;
        Ok(Self { assessment, launch, modules, dialect })
    }

    pub fn measure(&self, cases: &Cases) -> Result<Measured> {
        let profile = profile::collect(self.assessment, &self.launch, self.modules.len(), cases)?;
        ensure!(profile.inputs > 0, "there is no input to measure: the folder or the corpus is empty");
        let functions = |counts| Function::all(&self.modules, counts, self.dialect);
        let without_faults = if cases.faulted.is_empty() { Vec::new() } else { functions(&profile.without_faults)? };
        let mut measured = Measured::of(self.assessment, &functions(&profile.all)?, &without_faults)?;
        let summary = &mut measured.summary;
        summary.build.clone_from(&self.launch.spec.build);
        (summary.inputs, summary.failing) = (profile.inputs, profile.failing);
        summary.cases_with_faults = cases.faulted.len();
        Ok(measured)
    }
}

/// The files of the campaign's build that are built again with coverage.
fn instrumented_files(original: &Original) -> Vec<PathBuf> {
    match original.cargo {
        Some(_) => vec![original.build.program(Variant::Fast)],
        None => original.modules.iter().map(|module| module.file.clone()).collect(),
    }
}

/// Returns each of the instrumented files with its new contents.
fn build(assessment: &Assessment, original: &Original, rebuilder: &Rebuilder) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let glue = |index: usize, is_program: bool| {
        let modules = is_program.then(|| format!("MODULES={}", instrumented_files(original).len()));
        rebuilder
            .glue(include_str!("profile.c"), &Vec::from_iter([format!("MODULE={index}")].into_iter().chain(modules)))
    };
    if let Some(cargo) = &original.cargo {
        (assessment.show_progress)("Building", 0, 1);
        let program = CargoProject::build_for_coverage(cargo, &std::fs::read(glue(0, true)?)?)?;
        return Ok(vec![(original.build.program(Variant::Fast), std::fs::read(program)?)]);
    }
    let coverage = ["-fprofile-instr-generate", "-fcoverage-mapping", "-fprofile-update=atomic"];
    let mcdc = (rebuilder.version() >= FIRST_CLANG_WITH_MCDC).then_some("-fcoverage-mcdc");
    let flags = Vec::from_iter(Rebuilder::counting_flags().chain(coverage.into_iter().chain(mcdc).map(OsString::from)));
    let compile = |unit: &&_| {
        rebuilder.compile(unit, &flags)?.map_err(|errors| anyhow!("a source file no longer compiles:\n{errors}"))
    };
    let objects = assessment.map("Building", &Vec::from_iter(original.units()), compile)?;
    original.link(rebuilder, &objects, (Variant::Fast, &["-fprofile-instr-generate"]), |index, module| {
        glue(index, module.is_program)
    })
}
