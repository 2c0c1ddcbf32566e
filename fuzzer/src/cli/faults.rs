//! The options that choose faults, and the text for the results of faults that are not findings.

use super::options;
use super::targets::own_or;
use crate::fault::check_pattern;
use crate::model::{FaultKind, FaultSettings, Remark, Verdict};
use crate::report::text;
use anyhow::{Result, ensure};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Choice {
    /// Allocations
    Memory,
    /// Opening, reading, writing, syncing, closing and renaming files
    Disk,
    /// Connections, transfers and name lookups
    Network,
    All,
    None,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Faults")]
pub struct Faults {
    /// Also make these kinds of call fail, such as memory,disk
    #[arg(long = "faults", value_name = "KINDS", value_delimiter = ',', ignore_case = true)]
    pub kinds: Vec<Choice>,
    /// Fail only calls made under this function or source file, or on path:NAME. * is any text. May be repeated
    #[arg(long = "faults-only", value_name = "PATTERN", value_parser = check_pattern)]
    pub only: Vec<String>,
    /// Never fail calls that match this pattern. May be repeated
    #[arg(long = "faults-skip", value_name = "PATTERN", value_parser = check_pattern)]
    pub skip: Vec<String>,
    /// Refuse allocations once a run holds this much
    #[arg(long, value_name = "SIZE", value_parser = options::budget)]
    pub memory_budget: Option<u64>,
    /// Fill the disk once a run has written this much
    #[arg(long, value_name = "SIZE", value_parser = options::budget)]
    pub disk_budget: Option<u64>,
}

impl Faults {
    /// Fills in each option that was not given from `other`. With `--faults none`, nothing is taken from `other`.
    pub fn or(&self, other: Self) -> Self {
        if self.kinds == [Choice::None] {
            return self.clone();
        }
        Self {
            kinds: own_or(&self.kinds, &other.kinds),
            only: own_or(&self.only, &other.only),
            skip: own_or(&self.skip, &other.skip),
            memory_budget: self.memory_budget.or(other.memory_budget),
            disk_budget: self.disk_budget.or(other.disk_budget),
        }
    }

    /// The settings that these options ask for, or `None` if the user gave none of them.
    pub fn settings(self) -> Result<Option<FaultSettings>> {
        let all = [
            (Choice::Memory, FaultKind::Memory),
            (Choice::Disk, FaultKind::Disk),
            (Choice::Network, FaultKind::Network),
        ];
        let chosen =
            all.into_iter().filter(|(choice, _)| self.kinds.contains(choice) || self.kinds.contains(&Choice::All));
        let Self { only, skip, memory_budget, disk_budget, .. } = self;
        let settings =
            FaultSettings { kinds: chosen.map(|(_, kind)| kind).collect(), only, skip, memory_budget, disk_budget };
        ensure!(
            settings.kinds.is_empty() || !self.kinds.contains(&Choice::None),
            "--faults none cannot go with other kinds"
        );
        ensure!(
            settings.is_on() || settings.only.len() + settings.skip.len() == 0,
            "--faults-only and --faults-skip need faults to limit: add --faults KINDS"
        );
        Ok(Some(settings).filter(|settings| settings.is_on() || !self.kinds.is_empty()))
    }
}

pub fn remark(remark: &Remark) -> String {
    let label = match remark.verdict {
        Verdict::Stops => "Stops on purpose",
        Verdict::Waits => "Waits",
        Verdict::Differs => "Differs",
    };
    format!("{label}, which is no finding: {}", remark.story)
}

pub fn sites(sites: crate::model::FaultProgress) -> String {
    format!("{} of {} tried", text::number(sites.tried), text::count(sites.reached, "fault site"))
}
