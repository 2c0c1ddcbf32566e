//! Chooses which cases the twin's sanitizers see.
//!
//! Every seed and every new corpus entry goes to the twin. Beyond that the twin gets a share of the worker's time. Half
//! of the share is for cases with a set of edges that the twin has not seen, and half is for a steady sample, since an
//! overflow need not open any new edge.

use super::Setup;
use crate::abi::faults::Fault;
use crate::engine::cost::{Costs, MILLISECOND};
use crate::engine::evaluate::Evaluated;
use crate::engine::origin::Origin;
use crate::engine::search::Search;
use crate::engine::stage::{Listener, Pipeline};
use crate::exec::{Batch, MAX_BATCH_BYTES, Options, Outcome};
use anyhow::Result;
use std::time::Instant;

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
/// The cost between two leak checks starts small and doubles. A check itself costs a few hundredths of the longest.
const LEAK_CHECK_INTERVALS: std::ops::Range<u64> = 20 * MILLISECOND..1000 * MILLISECOND;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    if setup.dispatcher.target.has_sanitizer_twin() {
        let sampler =
            Sampler { for_patterns: 0, for_samples: 0, patterns: vec![0; PATTERN_BITS / 64], pattern_count: 0 };
        let suspects = LeakSuspects { interval: LEAK_CHECK_INTERVALS.start, ..LeakSuspects::default() };
        pipeline.listener(Sanitizers { batch: Batch::default(), slots: Vec::new(), queued_cost: 0, sampler, suspects });
    }
}

struct Sanitizers {
    /// The cases that wait for the twin.
    batch: Batch,
    slots: Vec<Queued>,
    queued_cost: u64,
    sampler: Sampler,
    suspects: LeakSuspects,
}

struct Queued {
    expected_cost: u64,
    /// The case is a seed or a corpus entry, and not a sample.
    is_required: bool,
}

impl Listener for Sanitizers {
    fn after_batch(&mut self, search: &mut Search, batch: &Batch, evaluated: &Evaluated) -> Result<()> {
        if !evaluated.origin.is_other_worker() {
            self.choose(batch, evaluated);
        }
        self.sampler.earn(evaluated.cost, search.state.effort.staleness());
        self.suspects.cost_since_check += evaluated.cost;
        if self.queued_cost >= WORTH_WAKING || self.batch.byte_len() > MAX_BATCH_BYTES {
            self.run_queue(search, false)?;
        }
        Ok(())
    }

    fn flush(&mut self, search: &mut Search) -> Result<()> {
        self.run_queue(search, true)
    }
}

impl Sanitizers {
    fn choose(&mut self, batch: &Batch, evaluated: &Evaluated) {
        let (results, is_seed) = (&evaluated.results, evaluated.origin.is_seed());
        let is_variation = matches!(evaluated.origin, Origin::Variation(_));
        for (slot, is_find) in evaluated.slots() {
            // A variation is tried only once. It is left to the sample if a budget made more calls fail than it planned.
            let is_required =
                is_find || is_seed || is_variation && results.fired(slot).len() <= batch.faults(slot).len();
            if !(is_required || self.sampler.has_credit()) || !results.outcomes[slot].uneventful {
                continue;
            }
            let (input, fired, cost) =
                (batch.input(slot), results.fired(slot), Costs::in_twin(evaluated.cost_of(batch, slot)));
            if is_required || self.sampler.takes(pattern_of(&results.outcomes[slot], input.len(), fired), cost) {
                self.batch.push_fired(input, fired);
                self.slots.push(Queued { expected_cost: cost, is_required });
                self.queued_cost += if is_required { cost.max(WORTH_WAKING / 4) } else { cost };
            }
        }
    }

    fn run_queue(&mut self, search: &mut Search, must_check_leaks: bool) -> Result<()> {
        let (dispatcher, coverage) = (&mut *search.dispatcher, &mut search.state.coverage);
        let results = dispatcher.run_on_twin(&mut self.batch, Options::default(), coverage)?;
        for (slot, (outcome, queued)) in results.outcomes.iter().zip(&self.slots).enumerate() {
            self.sampler.charge(dispatcher.costs.twin_surcharge(outcome, queued.expected_cost));
            // For a run with faults, the fast variant has shown already whether it may leak.
            if outcome.may_leak() && self.batch.faults(slot).is_empty() && outcome.ending.ran_to_its_end() {
                self.suspects.add(self.batch.input(slot), queued.is_required);
            }
        }
        self.batch.clear();
        self.slots.clear();
        self.queued_cost = 0;
        let start = Instant::now();
        dispatcher.triage.check_leaks(&mut dispatcher.target, &self.suspects.take_if_due(must_check_leaks))?;
        dispatcher.tally.twin_seconds += start.elapsed().as_secs_f64();
        dispatcher.report(coverage);
        Ok(())
    }
}

/// A hash of a run's set of edges, its faults and the order of its length. An overflow often needs only a longer input.
#[inline]
fn pattern_of(outcome: &Outcome, len: usize, fired: &[Fault]) -> u32 {
    let length = (len + 1).ilog2().wrapping_mul(0x9e37_79b9);
    fired.iter().fold(outcome.pattern.wrapping_add(length), |pattern, fault| pattern ^ fault.context as u32)
}

/// Spends the twin's share on cases that bring no new coverage.
struct Sampler {
    /// The credit of each half of the share.
    for_patterns: i64,
    for_samples: i64,
    /// A bit for each pattern that the twin has seen, and how many of the bits are set.
    patterns: Vec<u64>,
    pattern_count: usize,
}

impl Sampler {
    /// The fast variant has spent `cost`.
    fn earn(&mut self, cost: u64, staleness: f64) {
        let share = FIRST_SHARE + (LAST_SHARE - FIRST_SHARE) * staleness;
        let half = (cost as f64 * share / (1.0 - share) / 2.0) as i64;
        // What new patterns do not use goes to the steady sample.
        let unused = (self.for_patterns + half - MAX_CREDIT).max(0);
        self.for_patterns += half - unused;
        self.for_samples = (self.for_samples + half + unused).min(MAX_CREDIT);
        if self.pattern_count > PATTERN_BITS / 2 {
            self.patterns.fill(0);
            self.pattern_count = 0;
        }
    }

    /// The twin has spent this much more than was expected.
    fn charge(&mut self, surcharge: u64) {
        self.for_patterns -= surcharge as i64 / 2;
        self.for_samples -= surcharge as i64 / 2;
    }

    #[inline]
    fn has_credit(&self) -> bool {
        self.for_patterns > 0 || self.for_samples > 0
    }

    /// Returns whether a run with this pattern goes to the twin, and pays its cost if it does.
    #[inline]
    fn takes(&mut self, pattern: u32, cost: u64) -> bool {
        let (word, bit) = (&mut self.patterns[pattern as usize % PATTERN_BITS / 64], 1 << (pattern % 64));
        if self.for_patterns > 0 && *word & bit == 0 {
            *word |= bit;
            self.pattern_count += 1;
            self.for_patterns -= cost as i64;
        } else if self.for_samples > 0 {
            self.for_samples -= cost as i64;
        } else {
            return false;
        }
        true
    }
}

/// Inputs that allocated more than they freed. They wait here, so that one leak check serves many.
#[derive(Default)]
struct LeakSuspects {
    inputs: Vec<Vec<u8>>,
    bytes: usize,
    cost_since_check: u64,
    interval: u64,
}

impl LeakSuspects {
    /// Samples may fill only an eighth of the room.
    fn add(&mut self, input: &[u8], is_required: bool) {
        if is_required || self.inputs.len() < MAX_SUSPECTS / 8 && self.bytes < MAX_SUSPECT_BYTES {
            self.inputs.push(input.into());
            self.bytes += input.len();
        }
    }

    fn take_if_due(&mut self, is_forced: bool) -> Vec<Vec<u8>> {
        let is_full = self.inputs.len() >= MAX_SUSPECTS || self.bytes >= MAX_SUSPECT_BYTES;
        if self.inputs.is_empty() || !(is_forced || is_full || self.cost_since_check >= self.interval) {
            return Vec::new();
        }
        self.interval = (self.interval * 2).min(LEAK_CHECK_INTERVALS.end);
        (self.cost_since_check, self.bytes) = (0, 0);
        std::mem::take(&mut self.inputs)
    }
}
