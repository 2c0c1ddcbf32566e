//! `squall coverage`

use super::Exit;
use super::assessing::Assessing;
use crate::assess::coverage::{Cases, Instrumented};
use crate::campaign::inputs::{self, Want};
use crate::campaign::{self, listing};
use crate::model::CaseFile;
use crate::report::{coverage, text};
use crate::store::{Campaign, TargetFolder, write_whole};
use anyhow::{Context, Result};
use std::path::PathBuf;

const AFTER_HELP: &str = "\
Examples:
  squall coverage --html coverage.html
  squall coverage --against last-night --fail-under 80";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Coverage {
    /// Inputs, folders of them, or findings [default: the corpus, and the cases with faults]
    #[arg(value_name = "FILE|FOLDER|ID")]
    inputs: Vec<PathBuf>,
    /// Another campaign, whose corpus is run on this build to show the difference
    #[arg(long, value_name = "DIR")]
    against: Option<PathBuf>,
    /// Write the annotated source to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write lcov's tracefile to this file
    #[arg(long, value_name = "FILE")]
    lcov: Option<PathBuf>,
    #[command(flatten)]
    assessing: Assessing,
}

fn corpus_of(folder: &TargetFolder) -> Result<Cases> {
    Ok(Cases { plain: folder.corpus_files()?, faulted: folder.fault_cases()? })
}

impl Coverage {
    fn cases(&self, folder: &TargetFolder) -> Result<Cases> {
        let (mut cases, findings) = (Cases::default(), listing::list(std::slice::from_ref(folder))?);
        for name in &self.inputs {
            if name.exists() {
                cases.plain.extend(
                    inputs::list(std::slice::from_ref(name), Want::Corpus, &mut Vec::new())?
                        .into_iter()
                        .map(|input| input.path),
                );
                continue;
            }
            let listed = listing::find(&findings, &name.to_string_lossy())?
                .with_context(|| format!("{} is neither a file nor a finding", name.display()))?;
            cases.plain.extend(listed.files.iter().cloned());
            cases.faulted.extend(
                listed
                    .files
                    .last()
                    .filter(|_| !listed.faults.is_empty())
                    .map(|file| CaseFile { path: file.clone(), faults: listed.faults.clone() }),
            );
        }
        if self.inputs.is_empty() { corpus_of(folder) } else { Ok(cases) }
    }

    pub(super) fn run(self) -> Result<Exit> {
        let (name, measured, other) = self.assessing.with_job(|_, job| {
            let other = |path: &PathBuf| {
                let other = Campaign::open(path)
                    .ok()
                    .with_context(|| format!("--against {} is no campaign that can be opened", path.display()))?;
                corpus_of(&campaign::named(&other, &[job.folder.file_name().into()])?[0])
            };
            let (cases, other, build) =
                (self.cases(job.folder)?, self.against.as_ref().map(other).transpose()?, Instrumented::of(job)?);
            let measured = build.measure(&cases)?;
            if self.inputs.is_empty() && job.only.is_empty() {
                job.folder.save_coverage(&measured.summary)?;
            }
            Ok((job.folder.name(), measured, other.map(|cases| build.measure(&cases)).transpose()?))
        })?;
        if let Some(path) = &self.html {
            write_whole(&std::path::absolute(path)?, coverage::page(&name, &measured)?.as_bytes(), 0o666, false)?;
        }
        if let Some(path) = &self.lcov {
            write_whole(&std::path::absolute(path)?, measured.lcov.as_bytes(), 0o666, false)?;
        }
        match self.assessing.json {
            true => text::print_json(&coverage::json(&name, &measured, other.as_ref())),
            false => text::print(&coverage::table(&measured, other.as_ref())),
        }?;
        Ok(self.assessing.exit("Line coverage", measured.summary.totals.lines.percent()))
    }
}
