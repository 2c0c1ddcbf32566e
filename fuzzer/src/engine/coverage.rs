//! What a worker's corpus covers, how often the search gets there, and which edges cannot be trusted.

use crate::abi::Hit;
use crate::abi::session::STATES;
use crate::exec::Executor;
use crate::model::Replies;

/// The highest count in each class. A run is new when it lifts an edge into a higher one.
const CLASS_TOPS: [u8; 9] = [0, 1, 2, 3, 7, 15, 31, 127, 255];
/// A new edge that does not show again earns strikes, and is ignored once it has this many. If the two later runs agree,
/// the first may only have filled a cache, which is one strike. Otherwise the edge varies by chance, which is several.
const MAX_STRIKES: u8 = 64;
const STRIKES_AMONG_CHANCE: u8 = 16;
/// Once this many new inputs in a row have repeated their edges, each further one lets as many go unchecked.
const TRUST: u32 = 4;

pub fn class(count: u8) -> usize {
    const CLASSES: [u8; 256] = {
        let (mut classes, mut count) = ([0; 256], 1);
        while count < 256 {
            classes[count] = classes[count - 1] + (count as u8 > CLASS_TOPS[classes[count - 1] as usize]) as u8;
            count += 1;
        }
        classes
    };
    CLASSES[usize::from(count)].into()
}

#[derive(Clone, Copy, Default)]
struct Edge {
    strikes: u8,
    is_covered: bool,
    is_unstable: bool,
    has_failed: bool,
    was_cut_short: bool,
    /// How many sampled runs have taken it.
    samples: u32,
}

/// An edge that an input was the first to take this often.
#[derive(Clone, Copy)]
pub struct Feature {
    /// The edge, with the lowest count of the class that the input reached.
    pub hit: Hit,
    pub is_new_edge: bool,
}

#[derive(Default)]
pub struct Coverage {
    /// For each edge, the top of the highest count class that the corpus has reached.
    maximum_counts: Vec<u8>,
    /// The edges whose maximum counts the executor has not been told yet.
    unsent: Vec<usize>,
    edges: Vec<Edge>,
    covered: usize,
    unstable: usize,
    /// The counters below this are for transitions between replies.
    first_edge: usize,
    transitions: usize,
    /// How many new edges have failed to repeat.
    failures: usize,
    /// How many inputs have been checked since the last such failure.
    steady: u32,
    /// How many more inputs may go unchecked.
    trust: u32,
    /// A bit for each kind of reply that a server has given.
    states: u128,
}

/// The count of `edge` in a run's hits.
pub fn count_in(hits: &[Hit], edge: usize) -> u8 {
    hits.binary_search_by_key(&edge, |hit| hit.edge()).map_or(0, |index| hits[index].count())
}

/// The edges whose counts fall into other classes in two runs.
fn differences([one, other]: [&[Hit]; 2]) -> impl Iterator<Item = usize> {
    let pairs = (one != other).then_some([(one, other), (other, one)]).into_iter().flatten();
    let differs = |hit: &Hit, other| class(hit.count()) != class(count_in(other, hit.edge()));
    pairs.flat_map(move |(run, other)| run.iter().filter(move |hit| differs(hit, other)).map(|hit| hit.edge()))
}

impl Coverage {
    pub fn new(first_edge: usize) -> Self {
        Self { first_edge, ..Self::default() }
    }

    pub fn replies(&self) -> Replies {
        Replies { states: self.states.count_ones() as usize, transitions: self.transitions }
    }

    pub fn covered(&self) -> usize {
        self.covered
    }

    pub fn unstable(&self) -> usize {
        self.unstable
    }

    /// Makes room for a plug-in's edges.
    pub fn grow(&mut self, limit: usize) {
        if limit > self.edges.len() {
            self.maximum_counts.resize(limit, 0);
            self.edges.resize(limit, Edge::default());
        }
    }

    /// Tells the executor the maximum counts that have changed, so that it no longer flags runs which only reach those.
    pub fn send_changes(&mut self, executor: &mut dyn Executor) {
        self.unsent.drain(..).for_each(|edge| executor.set_maximum_counts(edge, &[self.maximum_counts[edge]]));
    }

    pub fn send_all(&self, executor: &mut dyn Executor) {
        executor.set_maximum_counts(0, &self.maximum_counts);
    }

    fn is_above_maximum(&self, hit: Hit) -> bool {
        self.maximum_counts.get(hit.edge()).is_some_and(|&maximum| hit.count() > maximum)
    }

    pub fn is_new(&self, hits: &[Hit]) -> bool {
        hits.iter().any(|&hit| self.is_above_maximum(hit))
    }

    /// Whether two runs of one input differ in an edge that has been stable so far.
    pub fn would_unsettle(&self, runs: [&[Hit]; 2]) -> bool {
        differences(runs).any(|edge| self.edges.get(edge).is_some_and(|edge| !edge.is_unstable))
    }

    /// Raises the maximum counts to what three runs of one input all reached, and returns the features that are new.
    ///
    /// The first run may have filled a cache, so only a difference between the other two counts against stability.
    pub fn admit(&mut self, first: &[Hit], [second, third]: [&[Hit]; 2]) -> Vec<Feature> {
        for edge in differences([second, third]) {
            if self.edges.get_mut(edge).is_some_and(|edge| !std::mem::replace(&mut edge.is_unstable, true)) {
                self.unstable += usize::from(edge >= self.first_edge);
                self.cover(edge);
            }
        }
        let have_agreed = second == third;
        let mut features = Vec::new();
        for &hit in first {
            let edge = hit.edge();
            if !self.is_above_maximum(hit) {
                continue;
            }
            let repeated = hit.count().min(count_in(second, edge)).min(count_in(third, edge));
            if self.is_above_maximum(Hit::new(edge, repeated)) && !self.edges[edge].is_unstable {
                let lowest = Hit::new(edge, CLASS_TOPS[class(repeated) - 1] + 1);
                features.push(Feature { hit: lowest, is_new_edge: self.cover(edge) });
                self.maximum_counts[edge] = CLASS_TOPS[class(repeated)];
            } else {
                self.failures += 1;
                self.edges[edge].strikes +=
                    if have_agreed && !self.edges[edge].is_unstable { 1 } else { STRIKES_AMONG_CHANCE };
                if self.edges[edge].strikes >= MAX_STRIKES {
                    self.maximum_counts[edge] = u8::MAX;
                }
            }
            self.unsent.push(edge);
        }
        features
    }

    /// Like [`Self::admit`], for a case that really ran three times. Such a case earns trust, or loses it.
    pub fn admit_checked(&mut self, first: &[Hit], again: [&[Hit]; 2]) -> Vec<Feature> {
        let before = (self.failures, self.unstable);
        let features = self.admit(first, again);
        self.steady = if before == (self.failures, self.unstable) { self.steady.saturating_add(1) } else { 0 };
        self.trust = if self.steady >= TRUST { TRUST } else { 0 };
        features
    }

    /// Whether an input may be admitted on one run.
    pub fn spend_trust(&mut self) -> bool {
        self.trust.checked_sub(1).inspect(|&left| self.trust = left).is_some()
    }

    /// Returns whether the edge is newly covered. A transition counts as much only if it leads to a new state.
    fn cover(&mut self, edge: usize) -> bool {
        let is_new = !std::mem::replace(&mut self.edges[edge].is_covered, true);
        if edge < self.first_edge {
            let (known, state) = (self.states, 1 << (edge % STATES));
            (self.states, self.transitions) = (known | state, self.transitions + usize::from(is_new));
            return known & state == 0;
        }
        self.covered += usize::from(is_new);
        is_new
    }

    /// Returns whether a failed run took an edge that neither the corpus nor an earlier failure did.
    pub fn note_failure(&mut self, hits: &[Hit]) -> bool {
        self.mark(hits, |edge| &mut edge.has_failed)
    }

    /// Returns whether a run that was cut short took an edge that neither the corpus nor an earlier such run did.
    pub fn note_cut_short(&mut self, hits: &[Hit]) -> bool {
        self.mark(hits, |edge| &mut edge.was_cut_short)
    }

    fn mark(&mut self, hits: &[Hit], mark: fn(&mut Edge) -> &mut bool) -> bool {
        let mut is_new = false;
        for hit in hits {
            if let Some(edge) = self.edges.get_mut(hit.edge()) {
                is_new |= !std::mem::replace(mark(edge), true) && !edge.is_covered;
            }
        }
        is_new
    }

    pub fn note_sample(&mut self, hits: &[Hit]) {
        for hit in hits {
            if let Some(edge) = self.edges.get_mut(hit.edge()) {
                edge.samples = edge.samples.saturating_add(1);
            }
        }
    }

    pub fn samples(&self, edge: usize) -> u32 {
        self.edges[edge].samples
    }

    /// Whether no later input has taken the feature's edge more often.
    pub fn is_highest(&self, feature: Feature) -> bool {
        class(feature.hit.count()) == class(self.maximum_counts[feature.hit.edge()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_fall_into_the_usual_classes() {
        assert_eq!([0, 1, 2, 3, 4, 7, 8, 16, 32, 127, 128, 255].map(class), [0, 1, 2, 3, 4, 4, 5, 6, 7, 7, 8, 8]);
    }
}
