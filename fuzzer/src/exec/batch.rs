//! The inputs that an executor is given to run, each with its faults.

use super::Executor;
use crate::abi::faults::{Fault, MAX_FAULTS};
use crate::abi::{Request, Span, request};
use crate::model::Case;

/// A batch takes no more inputs once it holds this much.
pub const MAX_BATCH_BYTES: usize = 4 << 20;

/// Inputs, in the order in which they run. An input's position is its *slot*.
#[derive(Default, Clone)]
pub struct Batch {
    pub(super) bytes: Vec<u8>,
    pub(super) requests: Vec<Request>,
    pub(super) faults: Vec<Fault>,
    /// Some slot has been given faults, even if only an empty list, so its calls have to be traced.
    pub(super) is_armed: bool,
    /// A case of `stress`, which takes the place of the inputs.
    pub(super) command: Option<Box<Case>>,
}

impl Batch {
    /// A batch of one case of `stress`.
    pub fn of_command(case: &Case) -> Self {
        Self { command: Some(Box::new(case.clone())), ..Self::default() }
    }

    /// A batch of the case's inputs. Unless `flags` is 0, the case's faults are set too, with those [`request`] flags.
    pub fn of_case(case: &Case, flags: u32) -> Self {
        let mut batch: Self = case.inputs().collect();
        if flags != 0 {
            batch.set_faults(case.faulted_slot(), &Vec::from_iter(case.faults.iter().map(crate::fault::encode)), flags);
        }
        batch
    }

    /// A batch for a case whose faults have already fired for this very input, so that their fingerprints identify them.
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

    /// Adds an input together with faults that have fired for it, perhaps in the other variant.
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
        self.command = None;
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

    /// Adds a case as the search runs it: with at most `max_len` bytes of its input, and under the budgets for memory
    /// and disk if it has faults.
    pub fn push_case(&mut self, case: &Case, max_len: usize) {
        self.push(&case.input[..case.input.len().min(max_len)]);
        if !case.faults.is_empty() {
            let faults = Vec::from_iter(case.faults.iter().take(MAX_FAULTS).map(crate::fault::encode));
            self.set_faults(self.len() - 1, &faults, request::BUDGET);
        }
    }

    /// Unpacks a slot. A fault at a call that the executor has never seen cannot have fired, and is left out.
    pub fn case(&self, slot: usize, executor: &dyn Executor) -> Case {
        let faults = self.faults(slot).iter().filter_map(|fault| executor.describe_fault(fault)).collect();
        Case { faults, ..Case::of(self.input(slot)) }
    }

    /// Adds a slot of another batch that has run, with its faults.
    pub fn push_copy(&mut self, other: &Self, slot: usize) {
        self.push(other.input(slot));
        let flags = other.requests[slot].flags;
        if flags & request::FAULTS != 0 {
            self.set_faults(self.len() - 1, other.faults(slot), flags & !request::SEND_HITS);
        }
    }

    /// Gives each slot a new input, and keeps its faults. No slot may be waiting for the target's own mutator.
    pub fn replace_inputs(&mut self, inputs: &[Vec<u8>]) {
        self.bytes.clear();
        for (slot, input) in inputs.iter().enumerate() {
            self.requests[slot].input = self.store(input);
        }
    }

    /// Adds a slot whose input the target's own mutator makes from `parent`, or its own crossover makes from both
    /// inputs. Once the batch has run, [`Batch::input`] returns what was made.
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
