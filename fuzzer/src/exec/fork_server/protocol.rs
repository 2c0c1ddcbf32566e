//! The engine's side of the protocol in shared memory, which [`abi`] defines.
//!
//! A wild write in the target can land anywhere in that memory. So every field that the target reads is set again for
//! each turn, and everything that the target wrote is checked.

use super::regions::Regions;
use super::watchdog::Handback;
use crate::abi::{self, Comparison, SlotResult, ending, notice, phase};
use crate::exec::{Batch, Launch, Probe};
use crate::model::Variant;
use crate::sys::shared::{SharedMemory, append};
use anyhow::{Result, ensure};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// The shared memory, which outlives each server process, and the settings that every turn repeats.
pub struct Channel {
    pub shared: SharedMemory,
    pub regions: Regions,
    /// The [`setup`](abi::setup) flags.
    pub setup: u32,
    pub max_len: usize,
    pub memory_limit: u64,
}

/// What the server did in one turn.
pub struct Reply {
    /// A result for each slot that ran. If the server was lost, the last result is made up, and says that it was killed.
    pub slots: Vec<SlotResult>,
    pub handback: Handback,
    /// The server finished no slot.
    pub ran_nothing: bool,
    /// The server has ended or makes no sense, and has to be replaced.
    pub is_lost: bool,
    /// Why a run last could not be rewound: an [`escape`](abi::escape).
    pub escape: u32,
    notices: u32,
}

impl Reply {
    /// Whether the server raised this [`notice`].
    pub fn notes(&self, notice: u32) -> bool {
        self.notices & notice != 0
    }

    /// Whether the runner ended with the last slot.
    pub fn has_runner_ended(&self) -> bool {
        self.is_lost || self.notes(notice::PROCESS_ENDED)
    }
}

/// Returns `flags` if the condition holds, and otherwise none.
pub fn flag(condition: bool, flags: u32) -> u32 {
    if condition { flags } else { 0 }
}

impl Channel {
    pub fn new(launch: &Launch, variant: Variant, regions: Regions) -> Result<Self> {
        let limits = &launch.spec.limits;
        // The twin's limit only protects the machine. Running out of memory is judged on the fast variant.
        let memory_limit = match variant {
            Variant::Fast => limits.memory,
            Variant::Twin => limits.memory.saturating_mul(2).saturating_add(1 << 30),
        };
        Ok(Self { shared: SharedMemory::new()?, regions, setup: launch.setup(), max_len: limits.max_len, memory_limit })
    }

    /// Gives the turn to a server that is about to be started, and that will hand it back when it is ready.
    pub fn prepare_start(&self) {
        let header = &self.shared.header;
        header.runtime_version.store(0, Relaxed);
        header.engine_version.store(abi::VERSION, Relaxed);
        self.publish_regions();
        self.reset_header(0, 0, Probe::None);
        header.phase.store(phase::STARTING, Relaxed);
        self.shared.hand_over();
    }

    /// The version and the [`traits`](abi::traits) that a new server has announced. The version is 0 if it has not.
    pub fn greeting(&self) -> (u32, u32) {
        (self.shared.header.runtime_version.load(Relaxed), self.shared.header.traits.load(Relaxed))
    }

    pub fn publish_regions(&self) {
        self.regions.publish(&self.shared);
    }

    /// Takes in the counters of objects that the target has loaded, and fails if there was no room for some. Once the
    /// target `has_run` inputs, its word for that is believed only if the counters really are nearly used up.
    pub fn update_regions(&mut self, has_run: bool) -> Result<()> {
        self.regions.update(&self.shared);
        let was_refused = self.shared.header.notices.load(Relaxed) & notice::TOO_MANY_EDGES != 0;
        ensure!(
            !was_refused || has_run && !self.regions.is_nearly_full(),
            "the target has over {} edges, or over {} instrumented libraries",
            abi::MAX_EDGES,
            abi::MAX_REGIONS
        );
        Ok(())
    }

    pub fn set_hints(&self, hints: &[Comparison]) {
        let hints = &hints[..hints.len().min(abi::MAX_HINTS)];
        self.shared.hints.write(0, hints);
        self.shared.header.hint_count.store(hints.len() as u32, Relaxed);
    }

    /// Writes these slots of the batch as the requests for the next turn.
    pub fn write_requests(&self, batch: &Batch, slots: Range<usize>) {
        self.shared.inputs.write(0, &batch.bytes);
        self.shared.requests.write(0, &batch.requests[slots]);
    }

    pub fn begin_turn(&self, slots: usize, flags: u32, probe: Probe) {
        self.reset_header(slots, flags, probe);
        self.shared.hand_over();
    }

    fn reset_header(&self, slots: usize, flags: u32, probe: Probe) {
        let header = &self.shared.header;
        let (below, hits, sites) = match probe {
            Probe::Watch { below, hits } => (below, hits, &[][..]),
            Probe::Comparisons(sites) => (0, &[][..], sites),
            _ => Default::default(),
        };
        for (field, value) in [
            (&header.setup, self.setup),
            (&header.max_len, self.max_len as u32),
            (&header.batch, flags),
            (&header.end, slots as u32),
            (&header.phase, phase::IDLE),
            (&header.watch_below, below as u32),
            (&header.watch_count, (hits.len() + sites.len()).min(abi::MAX_WATCHED) as u32),
        ] {
            field.store(value, Relaxed);
        }
        for field in [
            &header.next,
            &header.notices,
            &header.fault,
            &header.report_len,
            &header.hit_count,
            &header.mutated_len,
            &header.comparison_count,
        ] {
            field.store(0, Relaxed);
        }
        header.memory_limit.store(self.memory_limit, Relaxed);
        header.files_hash.store(0, Relaxed);
        let watched = hits.iter().map(|hit| &hit.0).chain(sites);
        header.watched.iter().zip(watched).for_each(|(field, value)| field.store(*value, Relaxed));
    }

    /// Reads the end of a turn that was given `count` slots.
    pub fn read_reply(&self, count: usize, handback: Handback) -> Reply {
        let header = &self.shared.header;
        let (done, mut slots) = (header.next.load(Relaxed) as usize, Vec::new());
        append(&self.shared.results, 0..done.min(count), &mut slots);
        let is_lost = matches!(handback, Handback::Lost)
            || done == 0
            || done > count
            || header.phase.load(Relaxed) != phase::IDLE;
        if is_lost {
            // The first slot that did not finish gets the blame. If the server claims them all, none is believed.
            slots.truncate(if done < count { done } else { 0 });
            slots.push(SlotResult { ending: ending::SIGNALLED, code: libc::SIGKILL as u8, ..SlotResult::default() });
        }
        let (escape, notices) = (header.escape.load(Relaxed), header.notices.load(Relaxed));
        Reply { slots, handback, ran_nothing: done == 0, is_lost, escape, notices }
    }

    /// What a sanitizer or the runtime has said about the last run.
    pub fn report(&self) -> String {
        let mut report = Vec::new();
        append(&self.shared.report, 0..self.shared.header.report_len.load(Relaxed) as usize, &mut report);
        String::from_utf8_lossy(&report).into()
    }

    /// A hash of the files that the last run left, if the turn asked for one.
    pub fn files_hash(&self) -> u64 {
        self.shared.header.files_hash.load(Relaxed)
    }
}
