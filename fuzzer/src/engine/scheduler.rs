//! Chooses the corpus entry that gets the next turn.
//!
//! Every turn costs about the same, so a cheap entry gets more runs from it. An entry's share of the turns grows with the
//! rarity of its edges, and shrinks with the turns that it has had.

use super::corpus::Entry;
use super::cost::{MIN_RUNS, SLICE};
use super::coverage::{Coverage, Feature};
use super::state::State;
use crate::model::Case;
use libafl::Error;
use libafl::corpus::{Corpus, CorpusId};
use libafl::schedulers::Scheduler;
use libafl::state::{HasCorpus, HasRand};
use libafl_bolts::rands::Rand;

/// Rarity changes slowly, so only this many entries are weighed again at each choice.
const REFRESHED_PER_CHOICE: usize = 8;

/// It keeps a tree of sums over the entries' weights, so that a choice and a change each take logarithmic time.
#[derive(Default)]
pub struct RarityScheduler {
    /// Node `n` has children `2n` and `2n + 1`, and the second half holds the leaves.
    sums: Vec<f64>,
    next_to_refresh: usize,
    last_chosen: Option<usize>,
}

impl RarityScheduler {
    /// Takes in a new entry, or a change to an old one.
    fn weigh(&mut self, index: usize, state: &State) {
        if index >= self.sums.len() / 2 {
            self.sums = vec![0.0; 2 * state.entries.len().next_power_of_two()];
            return (0..state.entries.len()).for_each(|index| self.weigh(index, state));
        }
        let mut node = self.sums.len() / 2 + index;
        self.sums[node] = weight(&state.entries[index], &state.coverage);
        while node > 1 {
            node /= 2;
            self.sums[node] = self.sums[2 * node] + self.sums[2 * node + 1];
        }
    }
}

impl Scheduler<Case, State> for RarityScheduler {
    fn on_add(&mut self, state: &mut State, id: CorpusId) -> Result<(), Error> {
        self.weigh(id.0, state);
        Ok(())
    }

    /// The choice is not marked as the corpus's current entry, because LibAFL's mutators would then refuse to cross the
    /// entry with itself.
    fn next(&mut self, state: &mut State) -> Result<CorpusId, Error> {
        if state.entries.is_empty() {
            return Err(Error::empty("the corpus has no entry to choose"));
        }
        if let Some(index) = self.last_chosen {
            self.weigh(index, state);
        }
        for _ in 0..REFRESHED_PER_CHOICE {
            self.next_to_refresh = (self.next_to_refresh + 1) % state.entries.len();
            self.weigh(self.next_to_refresh, state);
        }
        let leaves = self.sums.len() / 2;
        let (mut node, mut point) = (1, state.rand_mut().next_float() * self.sums[1]);
        while node < leaves {
            node *= 2;
            if point >= self.sums[node] && self.sums[node + 1] > 0.0 {
                point -= self.sums[node];
                node += 1;
            }
        }
        Ok(CorpusId(*self.last_chosen.insert(node - leaves)))
    }

    fn set_current_scheduled(&mut self, state: &mut State, id: Option<CorpusId>) -> Result<(), Error> {
        *state.corpus_mut().current_mut() = id;
        Ok(())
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
    // An entry with no feature is a seed that crashed or was rejected.
    let rarest = entry.features.iter().map(worth).reduce(f64::max).unwrap_or(1e-6);
    let breadth = (1.0 + entry.features.len() as f64).powf(0.3);
    let fruitfulness = (1.0 + f64::from(entry.finds)).sqrt() / (1.0 + f64::from(entry.turns));
    // For a very slow entry, even the smallest batch takes longer than a slice.
    let overrun = (entry.cost as f64 * MIN_RUNS as f64 / SLICE as f64).max(1.0);
    rarest * breadth * fruitfulness / overrun
}
