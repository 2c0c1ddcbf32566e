//! The inputs that an executor is given to run, each with its faults.

use crate::abi::faults::Fault;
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
}

impl Batch {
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
