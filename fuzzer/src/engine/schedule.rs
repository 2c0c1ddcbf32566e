//! Chooses the entry that gets the next slice of time.
//!
//! Every slice costs the same, so a cheap entry gets more runs from it. An entry's share of the slices grows with the
//! rarity of its edges, and shrinks with the slices that it has had.

use super::coverage::{Coverage, Feature};
use super::pool::Entry;
use libafl_bolts::rands::Rand;

/// What an entry gets each time it is chosen, in [`cost`](super::cost).
pub const SLICE: u64 = super::cost::MILLISECOND / 2;
pub const MIN_RUNS: usize = 8;

/// A tree of sums over the entries' weights, so that a choice and a change each take logarithmic time.
#[derive(Default)]
pub struct Schedule {
    /// Node `n` has children `2n` and `2n + 1`, and the second half holds the leaves.
    sums: Vec<f64>,
    next_to_refresh: usize,
}

impl Schedule {
    pub fn choose(&mut self, random: &mut impl Rand, entries: &[Entry], coverage: &Coverage) -> usize {
        // Rarity changes slowly, so a few entries are weighed again at each choice.
        for _ in 0..8 {
            self.next_to_refresh = (self.next_to_refresh + 1) % entries.len();
            self.weigh(self.next_to_refresh, entries, coverage);
        }
        let leaves = self.sums.len() / 2;
        let (mut node, mut point) = (1, random.next_float() * self.sums[1]);
        while node < leaves {
            node *= 2;
            if point >= self.sums[node] && self.sums[node + 1] > 0.0 {
                point -= self.sums[node];
                node += 1;
            }
        }
        node - leaves
    }

    /// Takes in a new entry, or a change to one.
    pub fn weigh(&mut self, index: usize, entries: &[Entry], coverage: &Coverage) {
        if index >= self.sums.len() / 2 {
            self.sums = vec![0.0; 2 * entries.len().next_power_of_two()];
            return (0..entries.len()).for_each(|index| self.weigh(index, entries, coverage));
        }
        let mut node = self.sums.len() / 2 + index;
        self.sums[node] = weight(&entries[index], coverage);
        while node > 1 {
            node /= 2;
            self.sums[node] = self.sums[2 * node] + self.sums[2 * node + 1];
        }
    }
}

fn weight(entry: &Entry, coverage: &Coverage) -> f64 {
    let worth = |feature: &Feature| {
        let kind = match (feature.is_new_edge, coverage.is_highest(*feature)) {
            (true, _) => 1.0,
            (false, true) => 0.2,
            (false, false) => 0.05,
        };
        kind / (4.0 + f64::from(coverage.samples(feature.hit.edge()))).powf(0.75)
    };
    // An entry with no feature is a seed that crashed or was turned down.
    let rarest = entry.features.iter().map(worth).reduce(f64::max).unwrap_or(1e-6);
    let breadth = (1.0 + entry.features.len() as f64).powf(0.3);
    let fruitfulness = (1.0 + f64::from(entry.finds)).sqrt() / (1.0 + f64::from(entry.turns));
    // The fewest runs of a very slow entry take longer than a slice.
    let overrun = (entry.cost as f64 * MIN_RUNS as f64 / SLICE as f64).max(1.0);
    rarest * breadth * fruitfulness / overrun
}
