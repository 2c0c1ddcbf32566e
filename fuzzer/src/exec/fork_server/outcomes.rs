//! Turns a server's reply into the outcomes and incidents that callers see.

use super::protocol::{Channel, Reply};
use super::server::Server;
use super::watchdog::Handback;
use crate::abi::{self, Request, SlotResult, Span, ending, request, result};
use crate::exec::{Batch, Capability, Ending, Incident, Options, Outcome, Probe, Results};
use crate::model::Variant;
use crate::sys::shared::append;
use std::sync::atomic::Ordering::Relaxed;

/// The [`request`] flags that ask the target's own mutator to make the input.
const MADE_BY_TARGET: u32 = request::MUTATE | request::CROSS_OVER;

/// Adds an outcome for each slot of the reply. The incidents have no history yet.
pub fn read(server: &Server, reply: &Reply, batch: &mut Batch, options: &Options, results: &mut Results) {
    let (channel, is_harness) = (&server.channel, server.has(Capability::Persistent));
    let (shared, first) = (&channel.shared, results.outcomes.len());
    // A slot's span is part of this turn's hits, or in the twin part of this turn's comparisons.
    let offset = if server.variant == Variant::Fast { results.hits.len() } else { results.comparisons.len() } as u32;
    let hit_count = (shared.header.hit_count.load(Relaxed) as usize).min(abi::HITS_PER_TURN + channel.regions.end());
    append(&shared.hits, 0..hit_count, &mut results.hits);
    if matches!(options.probe, Probe::Comparisons(_)) {
        append(&shared.comparisons, 0..shared.header.comparison_count.load(Relaxed) as usize, &mut results.comparisons);
    }
    // A report ends the turn, so it can only be about the last slot.
    let mut report = channel.report();
    for (index, slot) in reply.slots.iter().enumerate() {
        let is_last = index + 1 == reply.slots.len();
        let ending = match (ending_of(slot), &reply.handback) {
            (Ending::Crashed(signal), _) => Ending::Crashed(signal),
            (_, Handback::Stopped { slot, ending }) if *slot == index => *ending,
            (ending, _) => ending,
        };
        if batch.requests[first + index].flags & MADE_BY_TARGET != 0 {
            read_made_input(channel, slot, batch, first + index);
        }
        let uneventful = ending.is_ordinary(is_harness) && (!is_last || report.is_empty());
        if !uneventful {
            let report = if is_last { std::mem::take(&mut report) } else { String::new() };
            results.incidents.push(Incident { slot: first + index, report, history: Batch::default() });
        }
        results.outcomes.push(Outcome {
            ending,
            uneventful,
            was_forked: !is_harness && slot.flags & result::REWOUND == 0,
            flags: slot.flags,
            cost: slot.cost,
            pattern: slot.pattern,
            hits: Span { start: slot.hits.start.saturating_add(offset), ..slot.hits },
        });
    }
}

/// Replaces a request for a mutation with the input that the target's own mutator made.
fn read_made_input(channel: &Channel, result: &SlotResult, batch: &mut Batch, slot: usize) {
    let (len, start) = ((result.mutated.len as usize).min(channel.max_len), batch.bytes.len());
    append(&channel.shared.mutated_inputs, Span { len: len as u32, ..result.mutated }.range(), &mut batch.bytes);
    let (input, made) = (Span::new(start, batch.bytes.len() - start), &mut batch.requests[slot]);
    *made = Request { input, flags: made.flags & !MADE_BY_TARGET, ..*made };
}

#[inline]
fn ending_of(slot: &SlotResult) -> Ending {
    match slot.ending {
        ending::RETURNED => Ending::Returned,
        ending::REJECTED => Ending::Rejected,
        ending::EXITED => Ending::Exited(slot.code),
        ending::SIGNALLED if abi::FATAL_SIGNALS.iter().any(|(signal, _)| *signal == i32::from(slot.code)) => {
            Ending::Crashed(slot.code)
        }
        ending::OVER_MEMORY => Ending::OverMemory,
        ending::MUTATOR_FAILED => Ending::MutatorFailed,
        _ => Ending::Killed(slot.code),
    }
}
