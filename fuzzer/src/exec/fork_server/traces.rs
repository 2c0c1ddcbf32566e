//! Gives the runtime a batch's faults, and reads what came of them.

use super::ForkServer;
use crate::abi::faults::{MAX_FAULTS, trace};
use crate::abi::{Span, request};
use crate::exec::batch::{Batch, Results};
use crate::exec::sites::Sites;
use crate::exec::{Detail, Options};
use crate::sys::shared::append;
use std::sync::atomic::Ordering::Relaxed;

/// A harness gets a new process before the descriptors that its error paths lose could run out.
const MAX_LEFT_OPEN: usize = 64;

impl ForkServer {
    pub(super) fn send_faults(&self, batch: &Batch) {
        Sites::prepare(&self.launch, self.variant, &self.shared.faults);
        self.shared.faults.plans.write(0, &batch.faults);
    }

    /// For the slots of the last turn.
    pub(super) fn read_traces(&mut self, batch: &Batch, options: &Options, results: &mut Results) {
        let (memory, first) = (&self.shared.faults, results.outcomes.len());
        for index in 0..self.slots.len() {
            let (trace, start) = (memory.traces.get(index).unwrap_or_default(), results.fired.len());
            let count = (trace.fired as usize).min(MAX_FAULTS);
            append(&memory.fired, index * MAX_FAULTS..index * MAX_FAULTS + count, &mut results.fired);
            results.traces.push((trace, Span::new(start, count)));
            self.left_open +=
                usize::from(trace.flags & trace::LEFT_OPEN != 0 && self.has_trait(crate::abi::traits::HARNESS));
        }
        if self.left_open > MAX_LEFT_OPEN {
            (self.left_open, self.runner_is_spent) = (0, true);
        }
        if batch.requests[first..first + self.slots.len()].iter().any(|request| request.flags & request::SURVEY != 0) {
            append(&memory.reached, 0..memory.reached_count.load(Relaxed) as usize, &mut results.reached);
        }
        if options.detail == Detail::Evidence {
            results.file_notes.clear();
            append(&memory.files, 0..memory.file_count.load(Relaxed) as usize, &mut results.file_notes);
        }
        self.sites.learn(memory);
    }
}
