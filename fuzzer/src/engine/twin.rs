//! Chooses which inputs the sanitizers see.
//!
//! Every new corpus entry goes to the twin. Beyond that it gets a share of the worker's time, half for inputs with a set
//! of edges that it has not seen, and half for a steady sample, since an overflow need not open any new edge.

use super::cost::{Costs, MILLISECOND};
use crate::abi::faults::Fault;
use crate::exec::{Batch, MAX_BATCH_BYTES, Outcome};

/// The twin's share while new edges keep coming, and once they have stopped.
const FIRST_SHARE: f64 = 0.08;
const LAST_SHARE: f64 = 0.5;
/// Credit does not pile up beyond this while there is nothing to spend it on.
const MAX_CREDIT: i64 = 20 * MILLISECOND as i64;
const PATTERN_BITS: usize = 1 << 24;
/// Waking the twin costs a few runs' time, so its queue fills a little first.
const WORTH_WAKING: u64 = 2 * MILLISECOND;
const MAX_SUSPECTS: usize = 2048;
const MAX_SUSPECT_BYTES: usize = 8 << 20;
/// A leak check costs a few hundredths of this. They start soon and get rarer.
const LEAK_CHECK_INTERVALS: std::ops::Range<u64> = 20 * MILLISECOND..1000 * MILLISECOND;

pub struct TwinQueue {
    pub batch: Batch,
    /// For each slot: its expected cost, and whether it is a corpus entry or seed.
    slots: Vec<(u64, bool)>,
    queued_cost: u64,
    for_patterns: i64,
    for_samples: i64,
    patterns: Vec<u64>,
    pattern_count: usize,
    /// Inputs that allocated more than they freed, which wait for a leak check.
    suspects: Vec<Vec<u8>>,
    suspect_bytes: usize,
    since_leak_check: u64,
    leak_check_interval: u64,
}

impl TwinQueue {
    pub fn new() -> Self {
        Self {
            batch: Batch::default(),
            slots: Vec::new(),
            queued_cost: 0,
            for_patterns: 0,
            for_samples: 0,
            patterns: vec![0; PATTERN_BITS / 64],
            pattern_count: 0,
            suspects: Vec::new(),
            suspect_bytes: 0,
            since_leak_check: 0,
            leak_check_interval: LEAK_CHECK_INTERVALS.start,
        }
    }

    /// The fast variant has spent `cost`. `staleness` goes from 0, when edges are coming, to 1, when they have stopped.
    pub fn earn(&mut self, cost: u64, staleness: f64) {
        let share = FIRST_SHARE + (LAST_SHARE - FIRST_SHARE) * staleness;
        let half = (cost as f64 * share / (1.0 - share) / 2.0) as i64;
        // What new patterns do not use goes to the sample.
        let unused = (self.for_patterns + half - MAX_CREDIT).max(0);
        self.for_patterns += half - unused;
        self.for_samples = (self.for_samples + half + unused).min(MAX_CREDIT);
        self.since_leak_check += cost;
    }

    pub fn require(&mut self, input: &[u8], fired: &[Fault], fast_cost: u64) {
        self.push(input, fired, Costs::in_twin(fast_cost), true);
    }

    pub fn has_credit(&self) -> bool {
        self.for_patterns > 0 || self.for_samples > 0
    }

    #[inline]
    pub fn offer(&mut self, input: &[u8], fired: &[Fault], outcome: &Outcome, fast_cost: u64) {
        let cost = Costs::in_twin(fast_cost);
        // An overflow often needs nothing but a longer input.
        let length = (input.len() + 1).ilog2().wrapping_mul(0x9e37_79b9);
        let pattern =
            fired.iter().fold(outcome.pattern.wrapping_add(length), |pattern, fault| pattern ^ fault.context as u32);
        let pattern = pattern as usize % PATTERN_BITS;
        if self.for_patterns > 0 && self.patterns[pattern / 64] & (1 << (pattern % 64)) == 0 {
            self.patterns[pattern / 64] |= 1 << (pattern % 64);
            self.pattern_count += 1;
            self.for_patterns -= cost as i64;
        } else if self.for_samples > 0 {
            self.for_samples -= cost as i64;
        } else {
            return;
        }
        self.push(input, fired, cost, false);
    }

    fn push(&mut self, input: &[u8], fired: &[Fault], cost: u64, is_required: bool) {
        self.batch.push_fired(input, fired);
        self.slots.push((cost, is_required));
        self.queued_cost += if is_required { cost.max(WORTH_WAKING / 4) } else { cost };
    }

    pub fn is_due(&self) -> bool {
        self.queued_cost >= WORTH_WAKING || self.batch.byte_len() > MAX_BATCH_BYTES
    }

    /// Takes in how the twin ran the queue, and empties it.
    pub fn settle(&mut self, batch: Batch, outcomes: &[Outcome], costs: Costs) {
        self.batch = batch;
        for (slot, (outcome, &(expected, is_required))) in outcomes.iter().zip(&self.slots).enumerate() {
            let surcharge = costs.twin_surcharge(outcome, expected) as i64;
            self.for_patterns -= surcharge / 2;
            self.for_samples -= surcharge / 2;
            let has_room = self.suspects.len() < MAX_SUSPECTS && self.suspect_bytes < MAX_SUSPECT_BYTES;
            let is_spare = self.suspects.len() < MAX_SUSPECTS / 8 && has_room;
            // The fast variant has shown which runs with faults may leak.
            if outcome.may_leak()
                && self.batch.faults(slot).is_empty()
                && outcome.ending.ran_to_its_end()
                && (is_required || is_spare)
            {
                self.suspects.push(self.batch.input(slot).into());
                self.suspect_bytes += self.batch.input(slot).len();
            }
        }
        if self.pattern_count > PATTERN_BITS / 2 {
            self.patterns.fill(0);
            self.pattern_count = 0;
        }
        self.batch.clear();
        self.slots.clear();
        self.queued_cost = 0;
    }

    /// The inputs to check for leaks, if it is time or this is the last chance.
    pub fn take_suspects(&mut self, is_last_chance: bool) -> Vec<Vec<u8>> {
        let is_full = self.suspects.len() >= MAX_SUSPECTS || self.suspect_bytes >= MAX_SUSPECT_BYTES;
        if self.suspects.is_empty() || !(is_last_chance || is_full || self.since_leak_check >= self.leak_check_interval)
        {
            return Vec::new();
        }
        self.leak_check_interval = (self.leak_check_interval * 2).min(LEAK_CHECK_INTERVALS.end);
        (self.since_leak_check, self.suspect_bytes) = (0, 0);
        std::mem::take(&mut self.suspects)
    }
}
