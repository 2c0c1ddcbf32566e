//! What goes to a target, and what comes back.

use crate::abi::faults::{Fault, FileNote, Reached, Trace, trace};
use crate::abi::{Comparison, Hit, Request, Span, request, result};
use crate::model::Case;

/// A batch takes no more inputs once it holds this much.
pub const MAX_BATCH_BYTES: usize = 4 << 20;

/// Inputs, in the order in which they run.
#[derive(Default, Clone)]
pub struct Batch {
    pub(super) bytes: Vec<u8>,
    pub(super) requests: Vec<Request>,
    pub(super) faults: Vec<Fault>,
    pub(super) is_armed: bool,
}

impl Batch {
    /// The input that has the faults gets these [`request`] flags, if there are any.
    pub fn of_case(case: &Case, flags: u32) -> Self {
        let mut batch: Self = case.inputs().collect();
        if flags != 0 {
            batch.set_faults(case.faulted_slot(), &Vec::from_iter(case.faults.iter().map(crate::fault::encode)), flags);
        }
        batch
    }

    /// For a case whose faults have fired for its very input.
    pub fn of_bound(case: &Case) -> Self {
        Self::of_case(case, if case.faults.is_empty() { 0 } else { request::BY_FINGERPRINT })
    }

    /// `flags` are [`request`] flags. A crossover cannot have faults.
    #[inline]
    pub fn set_faults(&mut self, slot: usize, faults: &[Fault], flags: u32) {
        let request = &mut self.requests[slot];
        if request.flags & request::CROSS_OVER == 0 {
            (request.other, request.flags) =
                (Span::new(self.faults.len(), faults.len()), request.flags | flags | request::FAULTS);
            self.faults.extend_from_slice(faults);
            self.is_armed = true;
        }
    }

    /// Sets the faults of each slot that has not been given any.
    pub fn arm(&mut self, faults: &[Fault], flags: u32) {
        for slot in 0..self.len() {
            if self.requests[slot].flags & request::FAULTS == 0 {
                self.set_faults(slot, faults, flags);
            }
        }
    }

    /// An input with faults that have fired for it, perhaps in the other variant.
    #[inline]
    pub fn push_fired(&mut self, input: &[u8], fired: &[Fault]) {
        self.push(input);
        if !fired.is_empty() {
            self.set_faults(self.len() - 1, fired, request::BY_FINGERPRINT);
        }
    }

    #[inline]
    pub fn faults(&self, slot: usize) -> &[Fault] {
        let request = &self.requests[slot];
        if request.flags & request::FAULTS == 0 { &[] } else { &self.faults[request.other.range()] }
    }

    pub fn has_faults(&self) -> bool {
        self.is_armed
    }

    pub fn clear(&mut self) {
        self.faults.clear();
        self.is_armed = false;
        self.bytes.clear();
        self.requests.clear();
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn truncate(&mut self, len: usize) {
        self.requests.truncate(len);
    }

    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub(super) fn store(&mut self, input: &[u8]) -> Span {
        let span = Span::new(self.bytes.len(), input.len());
        self.bytes.extend_from_slice(input);
        span
    }

    #[inline]
    pub fn push(&mut self, input: &[u8]) {
        let input = self.store(input);
        self.requests.push(Request { input, ..Request::default() });
    }

    /// The target's own mutator makes the input from `parent`, or its crossover does from both. Once the batch has
    /// run, [`Batch::input`] is what it made.
    pub fn push_mutation(&mut self, parent: &[u8], other: Option<&[u8]>, seed: u32) {
        let flags = if other.is_some() { request::CROSS_OVER } else { request::MUTATE };
        let (input, other) = (self.store(parent), self.store(other.unwrap_or_default()));
        self.requests.push(Request { input, other, seed, flags });
    }

    /// Asks for this slot's counters even if nothing in them is new.
    pub fn want_hits(&mut self, slot: usize) {
        self.requests[slot].flags |= request::SEND_HITS;
    }

    #[inline]
    pub fn wants_hits(&self, slot: usize) -> bool {
        self.requests[slot].flags & request::SEND_HITS != 0
    }

    #[inline]
    pub fn input(&self, slot: usize) -> &[u8] {
        &self.bytes[self.requests[slot].input.range()]
    }

    pub fn inputs(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|slot| self.input(slot))
    }
}

impl<'a> FromIterator<&'a [u8]> for Batch {
    fn from_iter<T: IntoIterator<Item = &'a [u8]>>(inputs: T) -> Self {
        let mut batch = Self::default();
        inputs.into_iter().for_each(|input| batch.push(input));
        batch
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Ending {
    Returned,
    /// The harness returned -1.
    Rejected,
    Exited(u8),
    /// By a signal that means a bug.
    Crashed(u8),
    /// By any other signal, or with the fork server.
    Killed(u8),
    TimedOut,
    OverMemory,
    MutatorFailed,
}

impl Ending {
    pub fn ran_to_its_end(self) -> bool {
        matches!(self, Self::Returned | Self::Rejected)
    }
}

#[derive(Clone, Copy)]
pub struct Outcome {
    pub ending: Ending,
    /// There is no [`Incident`] for this run.
    pub uneventful: bool,
    /// A whole program had a process to itself.
    pub was_forked: bool,
    pub(super) flags: u16,
    /// The sum of the edge counters; in the twin, the number of comparisons.
    pub cost: u32,
    /// A hash of the set of edges.
    pub pattern: u32,
    pub(super) hits: Span,
}

impl Outcome {
    /// Ran to its end, and was not turned down by the harness.
    pub fn is_accepted(&self) -> bool {
        self.uneventful && self.ending != Ending::Rejected
    }

    pub fn is_new(&self) -> bool {
        self.flags & result::NEW != 0
    }

    pub fn kept_watched(&self) -> bool {
        self.flags & result::KEPT_WATCHED != 0
    }

    pub fn may_leak(&self) -> bool {
        self.flags & result::UNBALANCED != 0
    }

    pub fn read_input(&self) -> bool {
        self.flags & result::READ_INPUT != 0
    }
}

/// A run that ended badly, or that a sanitizer had something to say about.
pub struct Incident {
    pub slot: usize,
    pub report: String,
    /// What the same process ran before, if this run ended it.
    pub history: Batch,
}

#[derive(Default)]
pub struct Results {
    /// One for each slot that ran.
    pub outcomes: Vec<Outcome>,
    pub incidents: Vec<Incident>,
    pub(super) comparisons: Vec<Comparison>,
    /// With [`Detail::Evidence`](super::Detail) or [`Detail::Output`](super::Detail).
    pub output: Vec<u8>,
    /// The standard output of a program that [`answers`](super::Launch::answers), which is then not in `output`.
    pub answer: Vec<u8>,
    /// With [`Detail::Evidence`](super::Detail), for a target that talks.
    pub conversation: String,
    /// With [`Detail::Output`](super::Detail), a hash of the files that the last run left.
    pub files: u64,
    pub(super) hits: Vec<Hit>,
    /// For each slot of a batch with faults, with the part of `fired` that is its own.
    pub(super) traces: Vec<(Trace, Span)>,
    pub(super) fired: Vec<Fault>,
    /// Of the last run, with [`request::SURVEY`].
    pub reached: Vec<Reached>,
    /// Of the last run, with faults and [`Detail::Evidence`](super::Detail).
    pub file_notes: Vec<FileNote>,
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
    }

    /// No run made a call from a new site. A hang is one whatever else could have failed, and is too slow to repeat.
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

    /// In order of edge. Empty unless the run was new, watched, failed or asked for them.
    pub fn hits(&self, slot: usize) -> &[Hit] {
        self.hits.get(self.outcomes[slot].hits.range()).unwrap_or_default()
    }

    /// With [`Probe::Comparisons`](super::Probe).
    pub fn comparisons(&self, slot: usize) -> &[Comparison] {
        self.comparisons.get(self.outcomes[slot].hits.range()).unwrap_or_default()
    }

    pub fn report(&self, slot: usize) -> &str {
        self.incidents.iter().find(|incident| incident.slot == slot).map_or("", |incident| &incident.report)
    }
}
