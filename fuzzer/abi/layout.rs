//! The layout of the shared memory.

use super::area::Area;
use super::comparison::Comparison;
use super::faults;
use super::limits::*;
use super::records::{Hit, Region, Request, SlotResult};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

/// The whole of the shared memory.
#[repr(C)]
pub struct Shared {
    pub header: Header,
    pub requests: Area<Request, MAX_SLOTS>,
    pub results: Area<SlotResult, MAX_SLOTS>,
    pub regions: Area<Region, MAX_REGIONS>,
    /// A list of strings, each of which starts with a [`path`](super::flags::path) tag and ends with a NUL. An empty
    /// string ends the list.
    pub paths: Area<u8, MAX_PATHS>,
    /// What a sanitizer or the runtime has to say about the last run, in the sanitizers' text format.
    pub report: Area<u8, MAX_REPORT>,
    pub comparisons: Area<Comparison, MAX_COMPARISONS>,
    /// Replacements for `LLVMFuzzerMutate` to try. A hint whose left side is empty is a token to insert.
    pub hints: Area<Comparison, MAX_HINTS>,
    pub hits: Area<Hit, { HITS_PER_TURN + MAX_EDGES }>,
    /// The highest count that the engine has seen for each edge. A run is new if any counter is above its maximum.
    pub max_counts: Area<u8, MAX_EDGES>,
    /// The edge counters. They are mapped over each loaded object's own, so they survive a crash and include the edges
    /// of child processes.
    pub counters: Area<u8, MAX_EDGES>,
    pub inputs: Area<u8, { 3 * MAX_INPUT }>,
    /// Inputs that the target's own mutator made.
    pub mutated_inputs: Area<u8, { 2 * MAX_INPUT }>,
    pub faults: faults::Memory,
}

#[repr(C, align(4096))]
pub struct Header {
    /// The runtime's [`VERSION`](super::constants::VERSION), which it writes before anything else. This field and
    /// `engine_version` must never move.
    pub runtime_version: AtomicU32,
    pub engine_version: AtomicU32,
    /// A futex that holds a `turn` value.
    pub turn: AtomicU32,
    /// `setup` flags, which the engine writes.
    pub setup: AtomicU32,
    /// `traits` flags, which the runtime writes.
    pub traits: AtomicU32,
    pub max_len: AtomicU32,
    pub memory_limit: AtomicU64,
    pub region_count: AtomicU32,

    /// `batch` flags.
    pub batch: AtomicU32,
    /// The slot that is running, or that will run next.
    pub next: AtomicU32,
    /// One past the last slot of the batch.
    pub end: AtomicU32,
    pub phase: AtomicU32,
    /// `notice` flags, which the engine clears at each turn.
    pub notices: AtomicU32,
    /// The fatal signal that the run received, even if the target's own handler hid it.
    pub fault: AtomicU32,
    /// The latest reason why a run could not be rewound, as an `escape` value.
    pub escape: AtomicU32,
    pub report_len: AtomicU32,
    pub hit_count: AtomicU32,
    pub mutated_len: AtomicU32,
    pub comparison_count: AtomicU32,
    pub hint_count: AtomicU32,

    /// An input shorter than this is checked against `watched`, so that it can replace a longer corpus entry.
    pub watch_below: AtomicU32,
    pub watch_count: AtomicU32,
    /// In the fast variant, the hits that a shorter input must keep. In the twin, the only sites whose comparisons are
    /// logged; if none are listed, all are logged.
    pub watched: [AtomicU32; MAX_WATCHED],
    /// A hash of the files that the runs left behind, if the batch has the `HASH_FILES` flag.
    pub files_hash: AtomicU64,
}

impl Shared {
    /// Appends to the report. Text that does not fit is dropped.
    pub fn add_to_report(&self, text: &[u8]) {
        if self.header.report_len.load(Relaxed) as usize + text.len() <= MAX_REPORT {
            self.report.write(self.header.report_len.fetch_add(text.len() as u32, Relaxed) as usize, text);
        }
    }
}
