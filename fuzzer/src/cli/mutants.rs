//! `squall mutants`

use super::Exit;
use super::assessing::Assessing;
use super::options;
use crate::assess::mutants::{self, MutationOptions};
use crate::campaign::corpus;
use crate::report::{self, text};
use anyhow::{Result, ensure};
use std::time::Duration;

const AFTER_HELP: &str = "\
Examples:
  squall mutants --time 2m
  squall mutants --only parser.c --fuzz 10m
  squall mutants --equivalent 3fa9c107be";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Mutants {
    /// Test a random sample for this long, once the build is done
    #[arg(long, value_name = "T", value_parser = options::duration)]
    time: Option<Duration>,
    /// Then fuzz against the survivors for this long, and add the inputs that kill them to the corpus
    #[arg(long, value_name = "T", value_parser = options::duration)]
    fuzz: Option<Duration>,
    /// The random seed that chooses the sample
    #[arg(long, value_name = "N", default_value = "0")]
    rng_seed: u64,
    /// Show every survivor, and not only the first 20
    #[arg(long)]
    all: bool,
    /// Mark this mutant as one that no input could kill, and test nothing. May be repeated
    #[arg(long, value_name = "ID")]
    equivalent: Vec<String>,
    /// Remove that mark from this mutant, and test nothing. May be repeated
    #[arg(long, value_name = "ID")]
    not_equivalent: Vec<String>,
    #[command(flatten)]
    assessing: Assessing,
}

impl Mutants {
    fn mark(&self) -> Result<()> {
        self.assessing.with_job(|_, job| {
            let (known, marks) = (
                mutants::ids(job)?,
                self.equivalent.iter().map(|id| (id, true)).chain(self.not_equivalent.iter().map(|id| (id, false))),
            );
            let marks = Vec::from_iter(marks.map(|(id, is_equivalent)| (id.to_lowercase(), is_equivalent)));
            for (id, _) in &marks {
                ensure!(known.contains(id), "there is no mutant {id}");
            }
            marks.iter().try_for_each(|(id, is_equivalent)| job.folder.mark_mutant(id, *is_equivalent))
        })?;
        text::print(match self.equivalent.is_empty() {
            true => "The mark is gone.",
            false => "Marked. From the next `squall mutants` it counts as equivalent, unless an input kills it.",
        })
    }

    pub(super) fn run(self) -> Result<Exit> {
        if !self.equivalent.is_empty() || !self.not_equivalent.is_empty() {
            return self.mark().map(|()| Exit::Clean);
        }
        let tested = self.assessing.with_job(|campaign, job| {
            let tested =
                mutants::test(job, &MutationOptions { time: self.time, fuzz: self.fuzz, rng_seed: self.rng_seed })?;
            corpus::keep(campaign, job.folder, &tested.new_inputs)?;
            if job.only.is_empty() {
                job.folder.save_score(&tested.score)?;
            }
            Ok(tested)
        })?;
        match self.assessing.json {
            true => text::print_json(&report::mutants::json(&tested)),
            false => text::print(&report::mutants::text(&tested, self.all)),
        }?;
        Ok(self.assessing.exit("The score", tested.score.share().percent()))
    }
}
