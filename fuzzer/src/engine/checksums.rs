//! Gets mutants past any checksum that the target compares, without knowing how it is computed.
//!
//! The twin runs each mutant, and the sum that it computed is written over the one that it found. That costs several
//! runs, so [`framing`](super::framing) computes the commonest kind itself.

use super::edits::splice;
use super::encodings::{self, is_integer};
use super::random::Choices;
use super::worker::Worker;
use crate::abi::{Comparison, MAX_WATCHED, operands};
use crate::exec::Batch;
use anyhow::Result;
use libafl::state::HasRand;
use libafl_bolts::rands::{Rand, StdRand};
use memchr::memmem;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// A mended mutant costs about this many plain ones.
pub const MENDING_COST: usize = 12;
/// Sums may cover each other, and a parser stops at the first that is wrong.
const ROUNDS: usize = 3;
/// A comparison is a checksum once mending has worked on this many of the probes.
const PROOFS: usize = 3;
const PROBES: usize = 48;
const MAX_PROBINGS: u8 = 3;

#[derive(Default)]
pub struct Checksums {
    /// The comparisons that are checksums.
    sites: Vec<u32>,
    probings: FxHashMap<u32, u8>,
    /// Turns and the entries that they gave, first without mending and then with it.
    results: [(f64, f64); 2],
}

impl Checksums {
    /// A sum that is checked after the parsing is not worth mending, so the odds follow what has paid off.
    pub fn choose_to_mend(&self, random: &mut StdRand) -> bool {
        let [plain, mended] = self.results.map(|(turns, finds)| (finds + 1.0) / (turns + 10.0));
        random.coinflip((mended / (plain + mended)).clamp(0.1, 0.9))
    }

    pub fn note_turn(&mut self, was_mended: bool, finds: usize) {
        let (turns, total) = &mut self.results[usize::from(was_mended)];
        (*turns, *total) = (*turns * 0.999 + 1.0, *total * 0.999 + finds as f64);
    }
}

/// Where one operand is in the input, and the other in the same form, if that is nowhere in the input.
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

impl Worker<'_> {
    /// From the parent's comparisons, tells whether it passes a checksum.
    pub fn has_checksum(&mut self, comparisons: &[Comparison], most_runs: usize) -> Result<bool> {
        let is_unequal = |comparison: &&Comparison| comparison.left() != comparison.right();
        let mut settled: FxHashSet<_> = comparisons.iter().filter(is_unequal).map(|other| other.site).collect();
        let passed: Vec<_> = comparisons.iter().filter(|comparison| settled.insert(comparison.site)).collect();
        let mut suspects = Vec::new();
        for comparison in passed.iter().filter(|comparison| comparison.operands != operands::CONSTANT) {
            let probings = self.checksums.probings.entry(comparison.site).or_default();
            if *probings < MAX_PROBINGS
                && suspects.len() < MAX_WATCHED
                && correction(comparison, &self.parent.0).is_some()
            {
                *probings += 1;
                suspects.push(comparison.site);
            }
        }
        if !suspects.is_empty() && self.checksums.sites.len() < MAX_WATCHED {
            self.probe(&suspects, most_runs.min(PROBES))?;
        }
        Ok(passed.iter().any(|comparison| self.checksums.sites.contains(&comparison.site)))
    }

    /// Changes single bytes of the parent, and sees at which of these comparisons mending then works.
    fn probe(&mut self, suspects: &[u32], count: usize) -> Result<()> {
        let mut probes = vec![self.parent.0.clone(); count];
        for probe in &mut probes {
            let random = self.pool.state.rand_mut();
            let at = random.under(probe.len());
            probe[at] ^= 1 + random.under(255) as u8;
            self.vocabulary.records.framing.iter().for_each(|framing| framing.repair_checksums(probe));
        }
        let first = self.mend_once(&mut probes, 0..count, suspects)?;
        let second = self.mend_once(&mut probes, first.iter().map(|(slot, _)| *slot), suspects)?;
        // Mending a magic number only undoes the change.
        let worked = first.iter().filter(|mended| !second.contains(mended) && probes[mended.0] != self.parent.0);
        for &site in suspects {
            if worked.clone().filter(|(_, other)| *other == site).count() >= PROOFS {
                self.checksums.sites.push(site);
                self.checksums.probings.insert(site, MAX_PROBINGS);
            }
        }
        Ok(())
    }

    /// Puts right the checksums of every input in the batch.
    pub fn mend_batch(&mut self) -> Result<()> {
        let mut inputs: Vec<_> = self.batch.inputs().map(Vec::from).collect();
        let (sites, mut unsure) = (self.checksums.sites.clone(), Vec::from_iter(0..inputs.len()));
        for _ in 0..ROUNDS {
            let mended = self.mend_once(&mut inputs, unsure.into_iter(), &sites)?;
            unsure = mended.into_iter().map(|(slot, _)| slot).collect();
        }
        self.batch = inputs.iter().map(Vec::as_slice).collect();
        Ok(())
    }

    /// Corrects the first wrong sum in each of these inputs. Returns those that had one, each with its site.
    fn mend_once(
        &mut self,
        inputs: &mut [Vec<u8>],
        slots: impl Iterator<Item = usize> + Clone,
        sites: &[u32],
    ) -> Result<Vec<(usize, u32)>> {
        let log = self.trace(&mut Batch::from_iter(slots.clone().map(|slot| &inputs[slot][..])), sites)?;
        let mut mended = Vec::new();
        for (ran, slot) in slots.take(log.outcomes.len()).enumerate() {
            let mut wrong = log.comparisons(ran).iter().filter(|comparison| comparison.left() != comparison.right());
            if let Some((site, (place, sum))) =
                wrong.find_map(|wrong| Some((wrong.site, correction(wrong, &inputs[slot])?)))
                && splice(&mut inputs[slot], place, &sum, self.limits().max_len)
            {
                mended.push((slot, site));
            }
        }
        Ok(mended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mended(stored: u32, computed: u32, input: &[u8]) -> Option<Vec<u8>> {
        let comparison = Comparison::new(1, operands::INTEGERS, &computed.to_le_bytes(), &stored.to_le_bytes());
        let (place, sum) = correction(&comparison, input)?;
        Some([&input[..place.start], &sum, &input[place.end..]].concat())
    }

    #[test]
    fn a_sum_is_corrected_in_the_form_that_it_has() {
        assert_eq!(mended(0x1234, 0xbeef, b"<\x12\x34>").unwrap(), b"<\xbe\xef>");
        assert_eq!(mended(0o11234, 0o7654, b"<011234>").unwrap(), b"<007654>");
        assert_eq!(mended(0o7654, 0o11234, b"<007654>").unwrap(), b"<011234>");
        assert_eq!(mended(0x1234, 0xbeef, b"neither"), None);
    }
}
