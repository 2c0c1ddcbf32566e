//! What an executor observed while it ran a batch.

use super::Batch;
use super::stress::CommandRun;
use crate::abi::faults::{Fault, FileNote, Reached, Trace, trace};
use crate::abi::{Comparison, Hit, Span, result};
use serde::{Deserialize, Serialize};

/// How a run ended.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum Ending {
    Returned,
    /// The harness returned -1.
    Rejected,
    /// The process exited with this status.
    Exited(u8),
    /// The process got this signal, which means a bug.
    Crashed(u8),
    /// The process got any other signal, or was lost together with its server.
    Killed(u8),
    TimedOut,
    OverMemory,
    /// The target's own mutator failed, so there was no input to run.
    MutatorFailed,
}

impl Ending {
    /// Whether Squall had to stop the run.
    pub fn was_stopped(self) -> bool {
        matches!(self, Self::TimedOut | Self::OverMemory)
    }

    pub fn ran_to_its_end(self) -> bool {
        matches!(self, Self::Returned | Self::Rejected)
    }

    /// Whether this is a normal way for a run to end. An exit is normal for a whole program, but not for a harness.
    #[inline]
    pub(super) fn is_ordinary(self, is_harness: bool) -> bool {
        self.ran_to_its_end() || matches!(self, Self::Exited(_)) && !is_harness
    }
}

/// What is known of every run.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub ending: Ending,
    /// There is no [`Incident`] for this run.
    pub uneventful: bool,
    /// A whole program had a process to itself.
    pub was_forked: bool,
    /// The [`result`] flags.
    pub(super) flags: u16,
    /// The sum of the edge counters, or in the twin the number of comparisons.
    pub cost: u32,
    /// A hash of the set of edges.
    pub pattern: u32,
    /// This run's part of the hits, or of the comparisons if those were logged.
    pub(super) hits: Span,
}

impl Outcome {
    /// For a run in a process of its own, whose edges are not counted.
    pub(super) fn without_coverage(ending: Ending) -> Self {
        let uneventful = matches!(ending, Ending::Exited(_));
        Self { ending, uneventful, was_forked: true, flags: 0, cost: 0, pattern: 0, hits: Span::new(0, 0) }
    }

    /// Whether the run ended normally, and the harness did not reject its input.
    pub fn is_accepted(&self) -> bool {
        self.uneventful && self.ending != Ending::Rejected
    }

    /// Whether some edge was taken more often than its maximum count.
    pub fn is_new(&self) -> bool {
        self.flags & result::NEW != 0
    }

    /// Whether the run met the conditions of [`Probe::Watch`](super::Probe).
    pub fn kept_watched(&self) -> bool {
        self.flags & result::KEPT_WATCHED != 0
    }

    /// Whether the run allocated more blocks than it freed.
    pub fn may_leak(&self) -> bool {
        self.flags & result::UNBALANCED != 0
    }

    /// The answer to [`Probe::InputRead`](super::Probe).
    pub fn read_input(&self) -> bool {
        self.flags & result::READ_INPUT != 0
    }
}

/// A run that ended badly, or that a sanitizer had something to say about.
pub struct Incident {
    pub slot: usize,
    pub report: String,
    /// The inputs that the same process ran before this one. It is empty unless this run ended the process.
    pub history: Batch,
}

#[derive(Default)]
pub struct Results {
    /// An outcome for each slot that ran.
    pub outcomes: Vec<Outcome>,
    pub incidents: Vec<Incident>,
    pub(super) comparisons: Vec<Comparison>,
    /// What the target printed, with [`Detail::Evidence`](super::Detail) or [`Detail::Output`](super::Detail).
    pub output: Vec<u8>,
    /// The standard output of a program that [`answers`](super::Launch::answers), which is then not in `output`.
    pub answer: Vec<u8>,
    /// The transcript of the last network session, with [`Detail::Evidence`](super::Detail).
    pub conversation: String,
    /// With [`Detail::Output`](super::Detail), a hash of the files that the last run left.
    pub files: u64,
    pub(super) hits: Vec<Hit>,
    /// In a batch with faults, each slot's trace and its part of `fired`.
    pub(super) traces: Vec<(Trace, Span)>,
    pub(super) fired: Vec<Fault>,
    /// The contexts that the last run reached, with [`SURVEY`](crate::abi::request::SURVEY).
    pub reached: Vec<Reached>,
    /// What became of the last run's files, with faults and [`Detail::Evidence`](super::Detail).
    pub file_notes: Vec<FileNote>,
    /// What happened in a batch made by [`Batch::of_command`].
    pub command: Option<Box<CommandRun>>,
}

impl Results {
    pub(super) fn clear(&mut self) {
        self.outcomes.clear();
        self.incidents.clear();
        self.comparisons.clear();
        self.output.clear();
        self.answer.clear();
        self.conversation.clear();
        self.hits.clear();
        self.traces.clear();
        self.fired.clear();
        self.reached.clear();
        self.file_notes.clear();
        self.command = None;
    }

    /// Whether no run made a call from a new site. A batch that ends in a timeout counts as settled too, because the run
    /// has hung whatever other calls could have failed, and it is too slow to repeat.
    pub fn is_settled(&self) -> bool {
        self.outcomes.last().is_some_and(|outcome| outcome.ending == Ending::TimedOut)
            || self.traces.iter().all(|(trace, _)| trace.flags & trace::NEW_SITE == 0)
    }

    pub fn trace(&self, slot: usize) -> Trace {
        self.traces.get(slot).map_or_else(Trace::default, |(trace, _)| *trace)
    }

    /// The faults that happened, in order.
    #[inline]
    pub fn fired(&self, slot: usize) -> &[Fault] {
        self.traces.get(slot).map_or(&[], |(_, span)| &self.fired[span.range()])
    }

    /// The edges that a run took, in order. They are there only if the run was new, was watched, failed or asked for them.
    pub fn hits(&self, slot: usize) -> &[Hit] {
        self.hits.get(self.outcomes[slot].hits.range()).unwrap_or_default()
    }

    /// The comparisons that a run made, with [`Probe::Comparisons`](super::Probe).
    pub fn comparisons(&self, slot: usize) -> &[Comparison] {
        self.comparisons.get(self.outcomes[slot].hits.range()).unwrap_or_default()
    }

    pub fn report(&self, slot: usize) -> &str {
        self.incidents.iter().find(|incident| incident.slot == slot).map_or("", |incident| &incident.report)
    }
}
