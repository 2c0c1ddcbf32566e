//! Finds a small set of rows in which every combination of the values of `strength` factors appears. As in the AETG
//! algorithm, each row is the best of several that are built greedily.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

/// Pairs of a factor and its value.
pub type Combination = Vec<(usize, usize)>;

/// The whole search is repeated until it has looked at this many combinations.
const EFFORT: u64 = 30_000_000;
const MAX_ATTEMPTS: usize = 50;
const CANDIDATES: usize = 12;

/// Every way to choose `count` of the factors below `end`.
pub fn groups(end: usize, count: usize) -> Vec<Vec<usize>> {
    let with_last = |last: usize| groups(last, count - 1).into_iter().map(move |group| [group, vec![last]].concat());
    if count == 0 { vec![Vec::new()] } else { (count - 1..end).flat_map(with_last).collect() }
}

/// Whether the values that are set include no excluded combination.
pub fn is_allowed(row: &[Option<usize>], excluded: &[Combination]) -> bool {
    !excluded.iter().any(|combination| combination.iter().all(|&(factor, value)| row[factor] == Some(value)))
}

/// Fills in the unset values so that the row is allowed. Only the factors that are part of an exclusion need any
/// searching.
pub fn completed(mut row: Vec<Option<usize>>, sizes: &[usize], excluded: &[Combination]) -> Option<Vec<usize>> {
    if !is_allowed(&row, excluded) {
        return None;
    }
    let is_live = |combination: &&Combination| {
        combination.iter().all(|&(factor, value)| row[factor].is_none_or(|own| own == value))
    };
    let Some(&(factor, _)) = excluded.iter().filter(is_live).flatten().find(|(factor, _)| row[*factor].is_none())
    else {
        return Some(row.into_iter().map(|value| value.unwrap_or(0)).collect());
    };
    (0..sizes[factor]).find_map(|value| {
        row[factor] = Some(value);
        completed(row.clone(), sizes, excluded)
    })
}

struct Search<'a> {
    sizes: &'a [usize],
    excluded: &'a [Combination],
    /// Each group of factors, with the index in `is_wanted` at which its combinations start.
    groups: Vec<(Vec<usize>, usize)>,
    groups_with: Vec<Vec<usize>>,
    is_wanted: Vec<bool>,
    random: StdRng,
    work: u64,
}

impl Search<'_> {
    fn place(&self, group: usize, row: &[Option<usize>]) -> Option<usize> {
        let (factors, start) = &self.groups[group];
        Some(start + factors.iter().try_fold(0, |place, &factor| Some(place * self.sizes[factor] + row[factor]?))?)
    }

    fn row_at(&self, place: usize) -> Vec<Option<usize>> {
        let (factors, start) = &self.groups[self.groups.partition_point(|(_, start)| *start <= place) - 1];
        let (mut row, mut rest) = (vec![None; self.sizes.len()], place - start);
        for &factor in factors.iter().rev() {
            (row[factor], rest) = (Some(rest % self.sizes[factor]), rest / self.sizes[factor]);
        }
        row
    }

    fn gain(&self, groups: impl Iterator<Item = usize>, row: &[Option<usize>]) -> usize {
        groups.filter(|&group| self.place(group, row).is_some_and(|place| self.is_wanted[place])).count()
    }

    /// Builds a row around a combination that is still wanted. Each other factor gets its best value, and is then
    /// reconsidered twice.
    fn candidate(&mut self, place: usize) -> Vec<Option<usize>> {
        let mut row = self.row_at(place);
        let mut free = Vec::from_iter((0..row.len()).filter(|&factor| row[factor].is_none()));
        free.shuffle(&mut self.random);
        for &factor in free.iter().cycle().take(3 * free.len()) {
            let mut best = None;
            for value in 0..self.sizes[factor] {
                row[factor] = Some(value);
                if self.excluded.is_empty() || completed(row.clone(), self.sizes, self.excluded).is_some() {
                    best = best.max(Some((
                        self.gain(self.groups_with[factor].iter().copied(), &row),
                        self.random.random::<u16>(),
                        value,
                    )));
                }
            }
            row[factor] = best.map(|(.., value)| value);
            self.work += (self.sizes[factor] * self.groups_with[factor].len()) as u64;
        }
        row
    }

    fn cover(&mut self, mut wanted: Vec<usize>) -> Vec<Vec<usize>> {
        wanted.iter().for_each(|&place| self.is_wanted[place] = true);
        let mut rows = Vec::new();
        while !wanted.is_empty() {
            let count = if self.work < 4 * EFFORT { CANDIDATES } else { 1 };
            let candidates = Vec::from_iter((0..count).map(|_| {
                let place = wanted[self.random.random_range(0..wanted.len())];
                self.candidate(place)
            }));
            let row =
                candidates.into_iter().max_by_key(|row| self.gain(0..self.groups.len(), row)).expect("there are some");
            for group in 0..self.groups.len() {
                let place = self.place(group, &row).expect("the row is full");
                self.is_wanted[place] = false;
            }
            wanted.retain(|&place| self.is_wanted[place]);
            rows.push(row.into_iter().flatten().collect());
        }
        rows
    }
}

/// `sizes` has each factor's number of values. The result is the same every time.
pub fn cover(sizes: &[usize], strength: usize, excluded: &[Combination]) -> Vec<Vec<usize>> {
    let mut total = 0;
    let with_start = |group: Vec<usize>| {
        let start = total;
        total += group.iter().map(|&factor| sizes[factor]).product::<usize>();
        (group, start)
    };
    let groups = Vec::from_iter(groups(sizes.len(), strength).into_iter().map(with_start));
    let groups_with = (0..sizes.len())
        .map(|factor| (0..groups.len()).filter(|&group| groups[group].0.contains(&factor)).collect())
        .collect();
    let mut search = Search {
        sizes,
        excluded,
        groups,
        groups_with,
        is_wanted: vec![false; total],
        random: StdRng::seed_from_u64(1),
        work: 0,
    };
    let wanted = Vec::from_iter(
        (0..total).filter(|&place| excluded.is_empty() || completed(search.row_at(place), sizes, excluded).is_some()),
    );
    let attempts = std::iter::from_fn(|| (search.work < EFFORT).then(|| search.cover(wanted.clone())));
    attempts.take(MAX_ATTEMPTS).min_by_key(Vec::len).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn pairwise_tables_are_within_a_tenth_of_picts() {
        for (factors, values, picts) in [(4, 3, 9), (13, 3, 18), (100, 2, 15), (20, 10, 210)] {
            let rows = cover(&vec![values; factors], 2, &[]).len();
            println!("{factors} factors of {values} values: {rows} rows");
            assert!(rows * 10 <= picts * 11, "{rows} for {factors} of {values}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::sys::seeded() })]

        #[test]
        fn every_combination_that_can_be_is_covered(
            sizes in prop::collection::vec(1..4usize, 3..6),
            strength in 1..4usize,
            excluded in prop::collection::vec(prop::collection::btree_map(0..3usize, 0..3usize, 1..3), 0..4),
        ) {
            let excluded = Vec::from_iter(excluded.into_iter().map(Vec::from_iter));
            let is_fine = |row: &Vec<usize>| !excluded.iter().any(|all| all.iter().all(|&(factor, value)| row[factor] == value));
            let all = sizes.iter().fold(vec![vec![]], |rows, &size| rows.iter().flat_map(|row| (0..size).map(move |value| [&row[..], &[value]].concat())).collect());
            let rows = cover(&sizes, strength, &excluded);
            prop_assert!(rows.iter().all(is_fine));
            for (possible, group) in all.iter().filter(|row| is_fine(row)).flat_map(|row| groups(sizes.len(), strength).into_iter().map(move |group| (row, group))) {
                prop_assert!(rows.iter().any(|row| group.iter().all(|&factor| row[factor] == possible[factor])));
            }
        }
    }
}
