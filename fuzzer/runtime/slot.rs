//! The bookkeeping around one run, for harnesses and whole programs alike.

use crate::abi::{self, HITS_PER_TURN, Hit, SlotResult, Span, batch, ending, phase, request, result};
use crate::engine::{self, header, shared};
use crate::sys::Usage;
use crate::variant::IS_TWIN;
use crate::{counters, twin};
use core::sync::atomic::Ordering::Relaxed;

/// Marks the run as started. `mutated` is its input, if the target's own mutator made the input.
#[inline]
pub fn begin(mutated: Span) {
    let hits = Span::new(if IS_TWIN { header().comparison_count.load(Relaxed) as usize } else { 0 }, 0);
    shared().results.set(engine::slot_index(), SlotResult { hits, mutated, ..SlotResult::default() });
    header().phase.store(phase::RUNNING, Relaxed);
    twin::begin_run();
}

/// The result as [`begin`] left it.
#[inline]
pub fn begun() -> SlotResult {
    shared().results.get(engine::slot_index()).unwrap_or_default()
}

pub fn over_memory(usage: &Usage) -> bool {
    usage.peak_bytes() > header().memory_limit.load(Relaxed)
}

/// Whether the run that has just ended took this process over the memory limit.
#[inline]
pub fn is_too_heavy() -> bool {
    engine::batch_has(batch::WEIGH) && over_memory(&Usage::own())
}

/// Reads and clears the counters, stores the result, and moves to the next slot. Returns whether the batch can go on
/// without the engine.
///
/// A cost that is already in `slot` was paid before the checkpoint, and is subtracted from the run's.
#[inline]
pub fn finish(mut slot: SlotResult) -> bool {
    let (header, index, request) = (header(), engine::slot_index(), engine::request());
    let fault = header.fault.load(Relaxed);
    if fault != 0 && slot.ending != ending::MUTATOR_FAILED && slot.ending != ending::SETUP_FAILED {
        (slot.ending, slot.code) = (ending::SIGNALLED, fault as u8);
    }
    let failed = slot.ending > ending::EXITED;
    if IS_TWIN {
        twin::end_run(&mut slot);
        let start = begun().hits.start;
        slot.hits = Span { start, len: header.comparison_count.load(Relaxed).saturating_sub(start) };
    } else {
        let len =
            if request.flags & (request::MUTATE | request::CROSS_OVER) == 0 { request.input } else { slot.mutated }.len;
        let kept = len < header.watch_below.load(Relaxed) && reached_watched();
        let summary = counters::scan();
        (slot.cost, slot.pattern) = (summary.cost.saturating_sub(slot.cost), summary.pattern());
        slot.flags |= if summary.new { result::NEW } else { 0 } | if kept { result::KEPT_WATCHED } else { 0 };
        if summary.new || kept || failed || request.flags & request::SEND_HITS != 0 {
            slot.hits = send_hits();
        }
        counters::clear_scanned();
    }
    shared().results.set(index, slot);
    header.next.store(index as u32 + 1, Relaxed);
    !failed
        && index + 1 < header.end.load(Relaxed) as usize
        && header.report_len.load(Relaxed) == 0
        && (header.hit_count.load(Relaxed) as usize) < HITS_PER_TURN
        && (header.comparison_count.load(Relaxed) as usize) < abi::MAX_COMPARISONS / 2
        && (header.mutated_len.load(Relaxed) as usize) < abi::MAX_INPUT
}

fn reached_watched() -> bool {
    engine::watched().map(Hit).all(|hit| counters::get(hit.edge()) >= hit.count())
}

fn send_hits() -> Span {
    let start = header().hit_count.load(Relaxed) as usize;
    let mut end = start;
    counters::each_hit(|hit| {
        shared().hits.set(end, hit);
        end += 1;
    });
    header().hit_count.store(end as u32, Relaxed);
    Span::new(start, end - start)
}
