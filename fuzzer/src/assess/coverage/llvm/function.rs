//! Applies the counters of a run to the functions' mappings.

use super::mapping::{Branch, Counter, Dialect, Kind, Mapping, Region};
use super::module::{Module, Record, Storage};
use super::{lines, mcdc};
use crate::model::{Share, Totals};
use anyhow::{Context, Result};
use std::collections::{HashMap, HashSet};

/// The contents of one module's sections of counters and of MC/DC bitmaps. Both are empty if it was never loaded.
#[derive(Default)]
pub struct Counts {
    counters: Vec<u64>,
    bitmaps: Vec<u8>,
}

impl Counts {
    /// Adds what another process has counted in the same module.
    pub fn add(&mut self, counters: &[u8], bitmaps: &[u8]) {
        let counters = counters.as_chunks().0;
        self.counters.resize(self.counters.len().max(counters.len()), 0);
        self.bitmaps.resize(self.bitmaps.len().max(bitmaps.len()), 0);
        for (sum, &more) in self.counters.iter_mut().zip(counters) {
            *sum = sum.saturating_add(u64::from_le_bytes(more));
        }
        self.bitmaps.iter_mut().zip(bitmaps).for_each(|(all, more)| *all |= more);
    }
}

/// One function, or one instantiation of a template or a generic function, with its counts.
pub struct Function<'a> {
    /// The symbol. For a static function it comes after the name of the file and a separator.
    pub name: &'a str,
    pub mapping: &'a Mapping,
    region_counts: Vec<u64>,
    branch_counts: Vec<[u64; 2]>,
    mcdc: Share,
}

impl<'a> Function<'a> {
    /// The functions of all the modules, each of which has its counts at the same index of `counts`. An inline function
    /// that several modules have is listed once, with the sum of their counts.
    pub fn all(modules: &'a [Module], counts: &[Counts], dialect: Dialect) -> Result<Vec<Self>> {
        let mut compiled = HashMap::<u64, Vec<(&Storage, &Counts)>>::new();
        for (module, counts) in modules.iter().zip(counts) {
            for storage in &module.storage {
                compiled.entry(storage.name_hash).or_default().push((storage, counts));
            }
        }
        let (mut functions, mut seen) = (Vec::new(), HashSet::new());
        for record in modules.iter().flat_map(|module| &module.records) {
            let namesakes = compiled.get(&record.name_hash).map_or(&[][..], Vec::as_slice);
            let mut copies = namesakes.to_vec();
            copies.retain(|(storage, _)| storage.structure_hash == record.structure_hash);
            // The program runs another definition with this name, so this record would wrongly show as never run.
            let is_superseded =
                copies.is_empty() && !namesakes.is_empty() || record.mapping.is_placeholder() && stored(&copies, 0) > 0;
            if !is_superseded
                && !record.mapping.regions.is_empty()
                && seen.insert((record.name_hash, &record.mapping.files))
            {
                functions.push(Self::count(record, &copies, dialect)?);
            }
        }
        Ok(functions)
    }

    fn count(record: &'a Record, copies: &[(&Storage, &Counts)], dialect: Dialect) -> Result<Self> {
        let mapping = &record.mapping;
        // A run that ends in the middle of a function can make a difference negative. It wraps, as in `llvm-cov`.
        let value = |counter, operands: &[[u64; 2]]| match counter {
            Counter::Zero => 0,
            Counter::Stored(index) => stored(copies, index),
            Counter::Difference(index) => operands[index][0].wrapping_sub(operands[index][1]),
            Counter::Sum(index) => operands[index][0].wrapping_add(operands[index][1]),
        };
        let mut operands = vec![[0; 2]; mapping.expressions.len()];
        for &index in &mapping.evaluation_order {
            operands[index] = mapping.expressions[index].map(|operand| value(operand, &operands));
        }
        let value = |counter| value(counter, &operands);
        let bitmaps = copies.iter().filter_map(|(storage, counts)| counts.bitmaps.get(storage.bitmap?..));
        Ok(Self {
            name: &record.name,
            mapping,
            region_counts: mapping.regions.iter().map(|region| value(region.counter)).collect(),
            branch_counts: mapping.branches.iter().map(|branch| branch.counters.map(value)).collect(),
            mcdc: mcdc::measure(mapping, &Vec::from_iter(bitmaps), dialect)
                .with_context(|| format!("cannot decode the decisions of {}", record.name))?,
        })
    }

    /// How often the function was called.
    pub fn calls(&self) -> u64 {
        self.region_counts[0]
    }

    /// Each region, with how often it ran.
    pub fn regions(&self) -> impl Iterator<Item = (&'a Region, u64)> {
        self.mapping.regions.iter().zip(self.region_counts.iter().copied())
    }

    /// Each branch that is not constant, with how often it was true and how often false.
    pub fn branches(&self) -> impl Iterator<Item = (&'a Branch, [u64; 2])> {
        let all = self.mapping.branches.iter().zip(self.branch_counts.iter().copied());
        all.filter(|(branch, _)| branch.is_possible.contains(&true))
    }

    /// Regions and branches include those inside the macros that the function uses. Lines do not.
    pub(super) fn totals(&self) -> Totals {
        let main_file = self.mapping.main_file();
        let lines = lines::count(self.regions().filter(|(region, _)| Some(region.file) == main_file));
        let code = self.regions().filter(|(region, _)| region.kind == Kind::Code);
        let ways = self.branches().flat_map(|(branch, counts)| counts.into_iter().zip(branch.is_possible));
        Totals {
            functions: share([(1, self.calls())]),
            lines: share(lines.into_iter().map(|(lines, count)| (lines.len() as u64, count))),
            regions: share(code.map(|(_, count)| (1, count))),
            branches: share(ways.map(|(count, is_possible)| (is_possible.into(), count))),
            mcdc: self.mcdc,
        }
    }
}

/// The sum of one counter over all the compiled copies of a function.
fn stored(copies: &[(&Storage, &Counts)], index: usize) -> u64 {
    let values = copies.iter().filter_map(|(storage, counts)| counts.counters.get(storage.counters / 8 + index));
    values.copied().fold(0, u64::saturating_add)
}

/// Adds up groups of things, each given by its size and by how often it ran.
fn share(groups: impl IntoIterator<Item = (u64, u64)>) -> Share {
    groups.into_iter().fold(Share::default(), |sum, (size, runs)| Share {
        covered: sum.covered + if runs > 0 { size } else { 0 },
        count: sum.count + size,
    })
}
