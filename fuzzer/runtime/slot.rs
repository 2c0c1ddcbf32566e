//! The bookkeeping around one run, for harnesses and whole programs alike.

use crate::abi::{self, HITS_PER_TURN, Hit, Request, SlotResult, Span, batch, ending, phase, request, result};
use crate::session::{self, header, shared};
use crate::sys::Usage;
use crate::{IS_TWIN, counters, twin};
use core::sync::atomic::Ordering::Relaxed;

#[inline]
fn index() -> usize {
    header().next.load(Relaxed) as usize
}

#[inline]
pub fn request() -> Request {
    shared().requests.get(index()).unwrap_or_default()
}

/// The request's bytes, which stay as they are until the engine's next turn.
#[inline]
pub fn bytes(span: Span) -> &'static [u8] {
    match shared().inputs.pointer(span.range()) {
        // SAFETY: the range is inside the shared memory, which is never unmapped.
        Some(start) => unsafe { core::slice::from_raw_parts(start, span.len as usize) },
        None => &[],
    }
}

/// Marks the run as started. `mutated` is its input, if the target's own mutator made that.
#[inline]
pub fn begin(mutated: Span) {
    let hits = Span::new(if IS_TWIN { header().comparison_count.load(Relaxed) as usize } else { 0 }, 0);
    shared().results.set(index(), SlotResult { hits, mutated, ..SlotResult::default() });
    header().phase.store(phase::RUNNING, Relaxed);
    twin::begin_run();
}

#[inline]
pub fn begun() -> SlotResult {
    shared().results.get(index()).unwrap_or_default()
}

pub fn over_memory(usage: &Usage) -> bool {
    usage.peak_bytes() > header().memory_limit.load(Relaxed)
}

/// Whether the run that has just ended in this process is to blame for its peak of memory.
#[inline]
pub fn is_too_heavy() -> bool {
    session::batch_has(batch::WEIGH) && over_memory(&Usage::own())
}

/// Reads and clears the counters, stores the result and moves on. A cost that is already in `slot` was not paid by this
/// run, and is taken off. Returns whether the batch can go on without the engine.
#[inline]
pub fn finish(mut slot: SlotResult) -> bool {
    let (header, index, request) = (header(), index(), request());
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
    session::watched().map(Hit).all(|hit| counters::get(hit.edge()) >= hit.count())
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
