//! The results of `squall coverage` and `squall mutants` in a target's folder. They are written without the campaign's
//! lock.

use super::TargetFolder;
use super::files::{read_json, write_json};
use super::log::Log;
use crate::model::{Coverage, Score};
use anyhow::Result;
use std::collections::BTreeSet;
use std::path::PathBuf;

impl TargetFolder {
    pub fn coverage_builds(&self) -> PathBuf {
        self.path.join("coverage")
    }

    pub fn save_coverage(&self, coverage: &Coverage) -> Result<()> {
        write_json(&self.path.join("coverage.json"), coverage)
    }

    /// The last coverage measurement, or `None` if there is none for the current build.
    pub fn coverage(&self) -> Option<Coverage> {
        read_json(&self.path.join("coverage.json")).ok().filter(|coverage: &Coverage| self.has_build(&coverage.build))
    }

    pub fn save_score(&self, score: &Score) -> Result<()> {
        write_json(&self.path.join("mutants.json"), score)
    }

    /// The last mutation score, or `None` if there is none for the current build.
    pub fn score(&self) -> Option<Score> {
        read_json(&self.path.join("mutants.json")).ok().filter(|score: &Score| self.has_build(&score.build))
    }

    fn has_build(&self, build: &str) -> bool {
        self.spec().is_ok_and(|spec| spec.build == build)
    }

    /// Each record is a mutant's id and whether the user marked it as equivalent. The last record for an id wins.
    fn marks(&self) -> Log<(String, bool)> {
        Log::at(self.path.join("equivalent.log"))
    }

    pub fn mark_mutant(&self, id: &str, is_equivalent: bool) -> Result<()> {
        self.marks().append(&[(id.into(), is_equivalent)], true)
    }

    pub fn equivalent_mutants(&self) -> Result<BTreeSet<String>> {
        let latest = std::collections::BTreeMap::from_iter(self.marks().read()?);
        Ok(latest.into_iter().filter_map(|(id, is_equivalent)| is_equivalent.then_some(id)).collect())
    }
}
