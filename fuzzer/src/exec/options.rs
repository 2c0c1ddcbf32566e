//! How a batch is to be run.

use crate::abi::Hit;
use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// The limit for each run, in the target's own time. Time spent waiting for a core does not count.
    pub timeout: Duration,
    pub isolation: Isolation,
    pub detail: Detail,
    pub until: Until,
    pub probe: Probe<'a>,
}

/// Which process runs the batch.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum Isolation {
    /// The process that ran the last batch, if it is still there.
    #[default]
    Shared,
    /// A new process.
    Fresh,
    /// A new process, whose scratch folder is not cleaned between the runs of a harness.
    FreshKeepingFiles,
}

/// How much is recorded about the runs.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum Detail {
    /// Only how each run ended, its edges and any report.
    #[default]
    Outcome,
    /// Also what the target prints, and a hash of the files that it leaves.
    Output,
    /// What a finding needs: the output, and samples of the stack of a run that has to be stopped. This always takes a
    /// new process.
    Evidence,
}

/// When the batch ends.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum Until {
    /// When every slot has run.
    #[default]
    Done,
    /// Also on a request to stop, or once several runs have timed out.
    Interrupted,
    /// At the first [`Incident`](super::Incident), which also ends the process.
    Incident,
    /// The same, but the executor may hand one process the whole batch. A timeout may then be blamed on any slot.
    IncidentInGroup,
}

/// A further question about each run.
#[derive(Clone, Copy, Default)]
pub enum Probe<'a> {
    #[default]
    None,
    /// Log the comparisons at these sites, or at all sites if there are none.
    Comparisons(&'a [u32]),
    /// Check for leaks after the last run.
    Leaks,
    /// Tell whether the target read its input.
    InputRead,
    /// List the places where a command could be given a fault.
    FaultSites,
    /// Mark the runs whose inputs are shorter than `below`, and that reach all of `hits`.
    Watch { below: usize, hits: &'a [Hit] },
}

impl<'a> Options<'a> {
    pub fn within(timeout: Duration) -> Self {
        Self { timeout, ..Self::default() }
    }

    pub fn fresh(self) -> Self {
        self.fresh_if(true)
    }

    pub fn fresh_if(self, is_fresh: bool) -> Self {
        Self { isolation: if is_fresh { Isolation::Fresh } else { Isolation::Shared }, ..self }
    }

    pub fn detail(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }

    pub fn until(self, until: Until) -> Self {
        Self { until, ..self }
    }

    pub fn probe(self, probe: Probe<'a>) -> Self {
        Self { probe, ..self }
    }

    pub(super) fn needs_new_process(&self) -> bool {
        self.isolation != Isolation::Shared || self.detail == Detail::Evidence
    }
}
