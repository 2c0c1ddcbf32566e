//! The coverage of a set of cases, in the form that the reports use.

use super::blockers;
use super::llvm::{FileCoverage, Function, Lines};
use crate::assess::Assessment;
use crate::model::{Coverage, Totals};
use anyhow::{Result, ensure};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const MAX_BLOCKERS: usize = 50;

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

/// The source files, without Rust's own library and the crates that only carry a fuzz target.
fn users_files<'a>(functions: &'a [Function]) -> Vec<FileCoverage<'a>> {
    let mut files = FileCoverage::all(functions);
    files.retain(|file| {
        let path = file.path.to_string_lossy();
        !path.starts_with("/rustc/")
            && !["/lib/rustlib/", "/libfuzzer-sys-", "/arbitrary-"].iter().any(|part| path.contains(part))
    });
    files
}

fn lines_by_path<'a>(files: &[FileCoverage<'a>]) -> BTreeMap<&'a Path, Lines> {
    files.iter().map(|file| (file.path, file.lines())).collect()
}

impl Measured {
    /// `without_faults` has the counts from before the cases with faults ran, and is empty if there were none. The
    /// caller completes the summary with the build and the numbers of cases.
    pub(super) fn of(assessment: &Assessment, functions: &[Function], without_faults: &[Function]) -> Result<Self> {
        let (mut sources, before) = (users_files(functions), lines_by_path(&users_files(without_faults)));
        let mut lines = lines_by_path(&sources);
        // A blocker in a wanted file may hide code in any file, so the files are narrowed down only afterwards.
        let mut blockers = blockers::find(functions, &lines);
        blockers.retain(|blocker| assessment.wants(&blocker.file));
        blockers.truncate(MAX_BLOCKERS);
        sources.retain(|source| assessment.wants(source.path));
        let file = |source: &FileCoverage| {
            let (lines, before) = (lines.remove(source.path).unwrap_or_default(), before.get(source.path));
            let needs_faults = |line: &u32| before.is_some_and(|before| before.counts.get(line) == Some(&0));
            File {
                lines_only_through_faults: lines.covered().filter(needs_faults).collect(),
                path: source.path.into(),
                totals: source.totals(),
                lines,
            }
        };
        let files = Vec::from_iter(sources.iter().map(file).filter(|file| file.totals.functions.count > 0));
        ensure!(
            !files.is_empty(),
            "no source file of {} has any of the --only texts in its path",
            assessment.folder.name()
        );
        let summary = Coverage {
            totals: files.iter().fold(Totals::default(), |sum, file| sum.plus(&file.totals)),
            lines_only_through_faults: files.iter().map(|file| file.lines_only_through_faults.len()).sum(),
            blockers,
            ..Coverage::default()
        };
        Ok(Self { summary, files, lcov: sources.iter().map(|source| source.lcov().to_string()).collect() })
    }

    /// For each file, the lines that this measurement covers and `other` does not. Both must be of the same build.
    pub fn beyond(&self, other: &Self) -> BTreeMap<&Path, Vec<u32>> {
        let own = |(file, other): (&File, &File)| {
            Vec::from_iter(file.lines.covered().filter(|line| other.lines.counts.get(line) == Some(&0)))
        };
        let all = self.files.iter().zip(&other.files).map(|pair| (&*pair.0.path, own(pair)));
        all.filter(|(_, lines)| !lines.is_empty()).collect()
    }
}
