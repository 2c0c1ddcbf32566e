//! Learns whether inputs are chains of records with length fields and checksums, and keeps those right in mutated inputs.
//!
//! Without this, an insertion shifts every later record out of place, and any change at all fails its checksum.

use rustc_hash::FxHashMap;
use std::ops::Range;

/// The first length field is within this many bytes of the start.
const MAX_HEADER: usize = 48;
/// A record has at most this many bytes that its length does not count, and this many before its length.
const MAX_OVERHEAD: usize = 16;
const MAX_LEAD: usize = 8;
/// A framing is learned from an input with records of this many different sizes, and at most this many in all.
const MIN_RECORDS: usize = 3;
const MAX_RECORDS: usize = 100;
/// Text and noise fit some framing by chance, now and then. A real one fits most of the first entries.
const MAX_EXAMINED: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Framing {
    /// Where the first record starts.
    first: usize,
    /// Where in a record its length is.
    lead: usize,
    width: usize,
    is_big_endian: bool,
    /// A record's size, less its length.
    overhead: usize,
    /// Where in a record the bytes start that its last four are the CRC-32 of.
    checksum_from: Option<usize>,
}

/// Votes on the framing, with the first entries of the corpus.
#[derive(Default)]
pub struct Learner {
    votes: FxHashMap<Framing, u32>,
    examined: u32,
    pub framing: Option<Framing>,
}

impl Learner {
    pub fn examine(&mut self, input: &[u8], is_seed: bool) {
        // Mutated inputs of a seed may have lost their framing, so once there is one only other seeds can outvote it.
        if self.examined >= MAX_EXAMINED || self.framing.is_some() && !is_seed {
            return;
        }
        self.examined += 1;
        if let Some(framing) = Framing::of(input) {
            *self.votes.entry(framing).or_default() += 1;
        }
        let winner = self.votes.iter().max_by_key(|(framing, votes)| (**votes, **framing));
        self.framing = winner.filter(|(_, votes)| **votes * 4 > self.examined).map(|(framing, _)| *framing);
    }
}

impl Framing {
    /// The framing whose records end exactly with the input, and have the most different lengths.
    fn of(input: &[u8]) -> Option<Self> {
        let mut best = None;
        for (width, is_big_endian) in [(4, true), (4, false), (2, true), (2, false)] {
            for (field, overhead) in
                (0..MAX_HEADER).flat_map(|field| (0..=MAX_OVERHEAD).map(move |overhead| (field, overhead)))
            {
                for lead in 0..=MAX_LEAD.min(field) {
                    let framing =
                        Self { first: field - lead, lead, width, is_big_endian, overhead, checksum_from: None };
                    if framing.records(input).take(MAX_RECORDS).last().is_none_or(|last| last.end != input.len()) {
                        continue;
                    }
                    let mut sizes: Vec<_> = framing.records(input).map(|record| record.len()).collect();
                    sizes.sort_unstable();
                    sizes.dedup();
                    let score = (sizes.len(), width, std::cmp::Reverse(framing.first));
                    if sizes.len() >= MIN_RECORDS && best.is_none_or(|(best, _)| score > best) {
                        best = Some((score, framing));
                    }
                }
            }
        }
        let (_, framing) = best?;
        let is_right = |from: &usize| {
            let matches = |record: Range<usize>| {
                framing.checksum(&input[record.clone()], *from).is_some_and(|sum| input[record].ends_with(&sum))
            };
            framing.records(input).all(matches)
        };
        Some(Self { checksum_from: (0..=MAX_OVERHEAD).find(is_right), ..framing })
    }

    fn record_at(self, input: &[u8], start: usize) -> Option<Range<usize>> {
        let field = input.get(start + self.lead..)?.get(..self.width)?.iter();
        let push = |value: usize, byte: &u8| value << 8 | usize::from(*byte);
        let size = self.overhead + if self.is_big_endian { field.fold(0, push) } else { field.rev().fold(0, push) };
        (size >= self.lead + self.width && size <= input.len() - start).then_some(start..start + size)
    }

    /// As many as are whole.
    pub fn records(self, input: &[u8]) -> impl Iterator<Item = Range<usize>> {
        std::iter::successors(self.record_at(input, self.first), move |record| self.record_at(input, record.end))
    }

    fn checksum(self, record: &[u8], from: usize) -> Option<[u8; 4]> {
        let sum = crc32fast::hash(record.get(from..record.len().checked_sub(4)?)?);
        Some(if self.is_big_endian { sum.to_be_bytes() } else { sum.to_le_bytes() })
    }

    /// If the mutated input's change of length lies within one record of its parent, makes that record's length follow.
    pub fn repair_length(self, parent: &[u8], mutated: &mut [u8]) {
        let Some(growth) = mutated.len().checked_signed_diff(parent.len()).filter(|&growth| growth != 0) else {
            return;
        };
        let changed = crate::engine::corpus::difference(mutated, parent);
        let holds_change =
            |record: &Range<usize>| record.start + self.lead + self.width <= changed.start && changed.end <= record.end;
        if let Some(record) = self.records(parent).find(holds_change)
            && let Some(length) = (record.len() - self.overhead).checked_add_signed(growth)
        {
            let field = &mut mutated[record.start + self.lead..][..self.width];
            field.copy_from_slice(&length.to_le_bytes()[..self.width]);
            if self.is_big_endian {
                field.reverse();
            }
        }
    }

    pub fn repair_checksums(self, mutated: &mut [u8]) {
        let (Some(from), mut start) = (self.checksum_from, self.first) else { return };
        while let Some(record) = self.record_at(mutated, start) {
            if let Some(sum) = self.checksum(&mutated[record.clone()], from) {
                mutated[record.end - 4..record.end].copy_from_slice(&sum);
            }
            start = record.end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::seeded;
    use proptest::prelude::*;

    /// A length, a tag, the body, and a checksum of the last two.
    fn checked(bodies: &[&str]) -> Vec<u8> {
        let record = |body: &&str| {
            let tagged = [b"TAG!", body.as_bytes()].concat();
            [&(body.len() as u32).to_be_bytes(), &tagged[..], &crc32fast::hash(&tagged).to_be_bytes()].concat()
        };
        b"header".iter().copied().chain(bodies.iter().flat_map(record)).collect()
    }

    #[test]
    fn an_insertion_gets_its_length_and_checksum() {
        let parent = checked(&["one", "second", ""]);
        let framing = Framing::of(&parent).unwrap();
        let mut mutated = parent.clone();
        let at = memchr::memmem::find(&parent, b"cond").unwrap();
        mutated.splice(at..at, *b"xyz");
        framing.repair_length(&parent, &mut mutated);
        framing.repair_checksums(&mut mutated);
        assert_eq!(mutated, checked(&["one", "sexyzcond", ""]));
    }

    #[test]
    fn a_tag_may_come_before_the_length_and_text_has_no_framing() {
        let input = b"V1NAME\x03\0abcDATA\x05\0helloEND!\0\0";
        assert_eq!(Framing::of(input).unwrap().records(input).collect::<Vec<_>>(), [2..11, 11..22, 22..28]);
        assert_eq!(Framing::of(b"<log day='1'><gust speed='35'>wet and cold</gust></log>"), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_mutated_comes_out_with_right_checksums(at: prop::sample::Index, cut in 0..30usize, new in prop::collection::vec(0..4u8, 0..20)) {
            let parent = checked(&["one", "second", ""]);
            let (framing, mut mutated, at) = (Framing::of(&parent).unwrap(), parent.clone(), at.index(parent.len()));
            mutated.splice(at..parent.len().min(at + cut), new);
            framing.repair_length(&parent, &mut mutated);
            framing.repair_checksums(&mut mutated);
            for record in framing.records(&mutated) {
                prop_assert_eq!(&mutated[record.end - 4..record.end], crc32fast::hash(&mutated[record.start + 4..record.end - 4]).to_be_bytes());
            }
        }
    }
}
