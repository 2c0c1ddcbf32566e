//! Gets mutations past any checksum that the target compares, without knowing how the checksum is computed.
//!
//! The twin runs each mutated input, and the sum that the target computed is written over the sum that it found. That
//! costs several runs, so [`framing`](crate::engine::mutators::framing) computes the commonest kind itself.

use super::{Setup, comparison_log};
use crate::abi::{Comparison, MAX_WATCHED, operands};
use crate::engine::mutators::edits::splice;
use crate::engine::mutators::encodings::{self, is_integer};
use crate::engine::random::Choices;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Mutation, Pipeline, PostProcessor};
use crate::exec::Batch;
use anyhow::Result;
use libafl::state::HasRand;
use libafl_bolts::rands::Rand;
use memchr::memmem;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

/// A repaired input costs about this many plain ones.
const REPAIR_COST: usize = 12;
/// Inputs are repaired this many times over, because sums may cover each other and a parser stops at the first wrong one.
const ROUNDS: usize = 3;
/// A comparison is a checksum once a repair has worked on this many of the probes.
const PROOFS: usize = 3;
const PROBES: usize = 48;
const MAX_PROBINGS: u8 = 3;

pub fn register(_: &Setup, pipeline: &mut Pipeline) {
    let checksums = Rc::<RefCell<Checksums>>::default();
    pipeline.stage(Detector { checksums: checksums.clone(), probings: FxHashMap::default() });
    pipeline.post_processor(Repairer { checksums, repairs: None, plain: Yield::default(), repaired: Yield::default() });
}

#[derive(Default)]
struct Checksums {
    /// The sites of the comparisons that are checksums.
    sites: Vec<u32>,
    /// The entries that pass a checksum, which their mutations would fail.
    entries: FxHashSet<usize>,
}

/// Finds checksums among an entry's logged comparisons.
struct Detector {
    checksums: Rc<RefCell<Checksums>>,
    /// How often each site has been probed.
    probings: FxHashMap<u32, u8>,
}

impl BatchStage for Detector {
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        let Some(comparisons) = search.state.turn.comparisons.clone() else { return Ok(()) };
        let (parent, checksums) = (search.state.turn.parent.clone(), &mut *self.checksums.borrow_mut());
        // A checksum that the entry passes is a site at which both operands were always equal.
        let is_unequal = |comparison: &&Comparison| comparison.left() != comparison.right();
        let mut settled: FxHashSet<_> = comparisons.iter().filter(is_unequal).map(|other| other.site).collect();
        let passed: Vec<_> = comparisons.iter().filter(|comparison| settled.insert(comparison.site)).collect();
        let mut suspects = Vec::new();
        for comparison in passed.iter().filter(|comparison| comparison.operands != operands::CONSTANT) {
            let probings = self.probings.entry(comparison.site).or_default();
            if *probings < MAX_PROBINGS
                && suspects.len() < MAX_WATCHED
                && correction(comparison, &parent.input).is_some()
            {
                *probings += 1;
                suspects.push(comparison.site);
            }
        }
        if !suspects.is_empty() && checksums.sites.len() < MAX_WATCHED {
            for site in probe(search, &parent.input, &suspects)? {
                checksums.sites.push(site);
                self.probings.insert(site, MAX_PROBINGS);
            }
        }
        if passed.iter().any(|comparison| checksums.sites.contains(&comparison.site)) {
            checksums.entries.insert(parent.index);
        } else {
            checksums.entries.remove(&parent.index);
        }
        Ok(())
    }
}

/// Changes single bytes of an input, and returns the suspect sites at which a repair then works.
fn probe(search: &mut Search, input: &[u8], suspects: &[u32]) -> Result<Vec<u32>> {
    let count = comparison_log::most_runs(search).min(PROBES);
    let mut probes = vec![input.to_vec(); count];
    for probe in &mut probes {
        let random = search.state.rand_mut();
        let at = random.under(probe.len());
        probe[at] ^= 1 + random.under(255) as u8;
        search.state.vocabulary.records.framing.iter().for_each(|framing| framing.repair_checksums(probe));
    }
    let first = repair_once(search, &mut probes, 0..count, suspects)?;
    let second = repair_once(search, &mut probes, first.iter().map(|(slot, _)| *slot), suspects)?;
    // Repairing a magic number only undoes the change.
    let worked = first.iter().filter(|repaired| !second.contains(repaired) && probes[repaired.0] != input);
    let is_proven = |site: &u32| worked.clone().filter(|(_, other)| other == site).count() >= PROOFS;
    Ok(suspects.iter().copied().filter(is_proven).collect())
}

/// Repairs the mutations of entries that pass a checksum.
struct Repairer {
    checksums: Rc<RefCell<Checksums>>,
    /// Whether the batch that is being made will be repaired. It is None if its parent has no checksum.
    repairs: Option<bool>,
    plain: Yield,
    repaired: Yield,
}

/// How many batches of random mutations have run lately, and how many entries they gave.
#[derive(Default)]
struct Yield {
    batches: f64,
    finds: f64,
}

impl Yield {
    fn rate(&self) -> f64 {
        (self.finds + 1.0) / (self.batches + 10.0)
    }
}

impl PostProcessor for Repairer {
    fn prepare(&mut self, search: &mut Search, mutation: Mutation) -> usize {
        let has_checksum = self.checksums.borrow().entries.contains(&search.state.turn.parent.index);
        self.repairs = has_checksum.then(|| match mutation {
            // A sum that is checked after the parsing is not worth repairing, so the odds follow what has paid off.
            Mutation::Random => {
                let (plain, repaired) = (self.plain.rate(), self.repaired.rate());
                search.state.rand_mut().coinflip((repaired / (plain + repaired)).clamp(0.1, 0.9))
            }
            Mutation::Directed => true,
            Mutation::ByTarget => false,
        });
        if self.repairs == Some(true) { REPAIR_COST } else { 1 }
    }

    fn process(&mut self, search: &mut Search, _: Mutation, batch: &mut Batch) -> Result<()> {
        if self.repairs != Some(true) {
            return Ok(());
        }
        let mut inputs: Vec<_> = batch.inputs().map(Vec::from).collect();
        let (sites, mut unsure) = (&self.checksums.borrow().sites, Vec::from_iter(0..inputs.len()));
        for _ in 0..ROUNDS {
            let repaired = repair_once(search, &mut inputs, unsure.into_iter(), sites)?;
            unsure = repaired.into_iter().map(|(slot, _)| slot).collect();
        }
        batch.replace_inputs(&inputs);
        Ok(())
    }

    fn note_finds(&mut self, mutation: Mutation, finds: usize) {
        if let (Some(was_repaired), Mutation::Random) = (self.repairs, mutation) {
            let lately = if was_repaired { &mut self.repaired } else { &mut self.plain };
            (lately.batches, lately.finds) = (lately.batches * 0.999 + 1.0, lately.finds * 0.999 + finds as f64);
        }
    }
}

/// Corrects the first wrong sum in each of these inputs. Returns the slots that had one, each with the sum's site.
fn repair_once(
    search: &mut Search,
    inputs: &mut [Vec<u8>],
    slots: impl Iterator<Item = usize> + Clone,
    sites: &[u32],
) -> Result<Vec<(usize, u32)>> {
    let log = search.log_comparisons(&mut Batch::from_iter(slots.clone().map(|slot| &inputs[slot][..])), sites)?;
    let mut repaired = Vec::new();
    for (ran, slot) in slots.take(log.outcomes.len()).enumerate() {
        let mut wrong = log.comparisons(ran).iter().filter(|comparison| comparison.left() != comparison.right());
        if let Some((site, (place, sum))) =
            wrong.find_map(|wrong| Some((wrong.site, correction(wrong, &inputs[slot])?)))
            && splice(&mut inputs[slot], place, &sum, search.dispatcher.limits().max_len)
        {
            repaired.push((slot, site));
        }
    }
    Ok(repaired)
}

/// If one operand is in the input and the other is not, returns where the first is, and the second in the same form.
fn correction(comparison: &Comparison, input: &[u8]) -> Option<(Range<usize>, Vec<u8>)> {
    let mut found = None;
    let mut consider = |stored: &[u8], computed: &[u8]| {
        if found.is_none()
            && stored.len() >= 2
            && let Some(at) = memmem::find(input, stored)
            && (stored == computed || memmem::find(input, computed).is_none())
        {
            // A sum in text keeps its width, with zeros in front.
            let zeros = input[..at].iter().rev().take_while(|&&byte| byte == b'0').count();
            let place = at - zeros.min(computed.len().saturating_sub(stored.len()))..at + stored.len();
            let padding = vec![b'0'; place.len().saturating_sub(computed.len())];
            found = Some((place, [&padding, computed].concat()));
        }
    };
    for (stored, computed) in [(comparison.left(), comparison.right()), (comparison.right(), comparison.left())] {
        match comparison.operands {
            operands::INTEGERS if is_integer(comparison) => encodings::each(stored, computed, false, &mut consider),
            operands::MEMORY | operands::STRINGS if stored.len() >= 4 => consider(stored, computed),
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repaired(stored: u32, computed: u32, input: &[u8]) -> Option<Vec<u8>> {
        let comparison = Comparison::new(1, operands::INTEGERS, &computed.to_le_bytes(), &stored.to_le_bytes());
        let (place, sum) = correction(&comparison, input)?;
        Some([&input[..place.start], &sum, &input[place.end..]].concat())
    }

    #[test]
    fn a_sum_is_corrected_in_the_form_that_it_has() {
        assert_eq!(repaired(0x1234, 0xbeef, b"<\x12\x34>").unwrap(), b"<\xbe\xef>");
        assert_eq!(repaired(0o11234, 0o7654, b"<011234>").unwrap(), b"<007654>");
        assert_eq!(repaired(0o7654, 0o11234, b"<007654>").unwrap(), b"<011234>");
        assert_eq!(repaired(0x1234, 0xbeef, b"neither"), None);
    }
}
