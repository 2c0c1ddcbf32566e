//! The elements of the shared arrays.

use super::area::Plain;

/// A range of `inputs`, `mutated_inputs`, `hits` or another of the shared arrays.
#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    pub fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, len: len as u32 }
    }

    pub fn range(self) -> core::ops::Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

/// What the engine asks for in one slot of a batch.
#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct Request {
    pub input: Span,
    /// The second parent of a crossover, or the range of the fault plans that holds this run's faults.
    pub other: Span,
    pub seed: u32,
    /// `request` flags.
    pub flags: u32,
}

/// What the runtime answers for one slot of a batch.
#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct SlotResult {
    /// An `ending` value.
    pub ending: u8,
    /// The exit status or signal.
    pub code: u8,
    /// `result` flags.
    pub flags: u16,
    /// The sum of the counters; in the twin, the number of comparisons.
    pub cost: u32,
    /// A hash of the set of edges.
    pub pattern: u32,
    /// The run's range of `hits`, or in the twin its range of `comparisons`.
    pub hits: Span,
    /// The run's range of `mutated_inputs`, if the target's own mutator made the input.
    pub mutated: Span,
}

/// An edge that a run took, with its counter.
#[repr(transparent)]
#[derive(Clone, Copy, Default, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit(pub u32);

impl Hit {
    pub fn new(edge: usize, count: u8) -> Self {
        Self((edge as u32) << 8 | u32::from(count))
    }

    pub fn edge(self) -> usize {
        (self.0 >> 8) as usize
    }

    pub fn count(self) -> u8 {
        self.0 as u8
    }
}

/// The counters of one loaded object. A region keeps its place for as long as the shared memory lives.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Region {
    pub edges: Span,
    /// The object's path, padded with NULs.
    pub path: [u8; 1016],
}

// SAFETY: it holds only integers.
unsafe impl Plain for Request {}
// SAFETY: it holds only integers.
unsafe impl Plain for SlotResult {}
// SAFETY: it holds only integers.
unsafe impl Plain for Hit {}
// SAFETY: it holds only integers.
unsafe impl Plain for Region {}
