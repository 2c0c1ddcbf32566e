//! Gives the runtime a batch's faults, and reads back the trace of each run.

use super::protocol::flag;
use super::runner::Runner;
use super::sites::Sites;
use crate::abi::faults::{MAX_FAULTS, Memory, trace};
use crate::abi::{Span, batch, request};
use crate::exec::{Batch, Detail, Launch, Options, Results};
use crate::model::Variant;
use crate::sys::shared::append;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Error paths often lose a descriptor. A harness gets a new runner after this many runs have, before it can run out.
const MAX_LEFT_OPEN: usize = 64;

pub struct Faults {
    pub sites: Sites,
    /// The runner stays armed even for a batch without faults, because arming or disarming it takes a new runner.
    pub stays_armed: bool,
    /// The runner has hooked the functions that can fail.
    is_armed: bool,
    /// How many runs of a harness have left a descriptor open.
    left_open: usize,
}

impl Faults {
    pub fn new(launch: Arc<Launch>, variant: Variant) -> Self {
        Self { sites: Sites::new(launch, variant), stays_armed: false, is_armed: false, left_open: 0 }
    }

    pub fn is_armed(&self) -> bool {
        self.is_armed
    }

    pub fn begin_batch(&mut self, batch: &Batch, can_inject: bool, runner: &mut Runner) {
        let is_armed = (batch.has_faults() || self.stays_armed) && can_inject;
        if std::mem::replace(&mut self.is_armed, is_armed) != is_armed {
            runner.retire();
        }
    }

    /// Writes the faults into shared memory, and returns the [`batch`] flags that go with them.
    pub fn begin_turn(&self, batch: &Batch, memory: &Memory) -> u32 {
        if self.is_armed {
            self.sites.send_settings(memory);
            memory.plans.write(0, &batch.faults);
        }
        flag(self.is_armed, batch::FAULTS)
    }

    /// Reads the traces of the slots that ran in this turn, and learns the call sites that were new.
    pub fn end_turn(
        &mut self,
        batch: &Batch,
        slots: Range<usize>,
        options: &Options,
        memory: &Memory,
        results: &mut Results,
    ) {
        if !self.is_armed {
            return;
        }
        for index in 0..slots.len() {
            let (trace, start) = (memory.traces.get(index).unwrap_or_default(), results.fired.len());
            let count = (trace.fired as usize).min(MAX_FAULTS);
            append(&memory.fired, index * MAX_FAULTS..index * MAX_FAULTS + count, &mut results.fired);
            results.traces.push((trace, Span::new(start, count)));
            self.left_open += usize::from(trace.flags & trace::LEFT_OPEN != 0);
        }
        if batch.requests[slots].iter().any(|request| request.flags & request::SURVEY != 0) {
            append(&memory.reached, 0..memory.reached_count.load(Relaxed) as usize, &mut results.reached);
        }
        if options.detail == Detail::Evidence {
            results.file_notes.clear();
            append(&memory.files, 0..memory.file_count.load(Relaxed) as usize, &mut results.file_notes);
        }
        self.sites.learn(memory);
    }

    /// Retires a harness's runner once it has lost too many descriptors.
    pub fn limit_lost_descriptors(&mut self, runner: &mut Runner) {
        if self.left_open > MAX_LEFT_OPEN {
            self.left_open = 0;
            runner.retire();
        }
    }
}
