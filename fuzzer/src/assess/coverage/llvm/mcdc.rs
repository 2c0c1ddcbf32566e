//! Measures modified condition/decision coverage (MC/DC).
//!
//! Each time a decision is evaluated, the target sets a bit for the path that it took through the conditions. A
//! condition is covered if two paths that were taken have different outcomes and disagree on that condition alone.

use super::mapping::{Branch, Decision, Dialect, Mapping};
use crate::model::Share;
use anyhow::{Context, Result, ensure};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// For each condition by its id: the condition that follows if it is false, and if it is true.
type Graph = Vec<[Option<usize>; 2]>;

/// One path through a decision: the conditions that were evaluated with their values, and the decision's outcome.
#[derive(Default)]
struct TestVector {
    values: BTreeMap<usize, bool>,
    outcome: bool,
}

/// `bitmaps` has the bitmap of each compiled copy of the function. As in `llvm-cov`, a decision that lies wholly inside
/// a macro is not counted.
pub(super) fn measure(mapping: &Mapping, bitmaps: &[&[u8]], dialect: Dialect) -> Result<Share> {
    let (mut share, main_file) = (Share::default(), mapping.main_file());
    for (decision, branches) in mapping.decisions.iter().zip(branches_by_decision(mapping)?) {
        ensure!(branches.keys().copied().eq(0..decision.condition_count), "a decision lacks a condition");
        if Some(decision.file) != main_file || branches.is_empty() {
            continue;
        }
        let graph = Graph::from_iter(branches.values().filter_map(|branch| Some(branch.condition?.next)));
        let paths = Paths::number(&graph)?;
        let vectors = if dialect.numbers_paths() {
            let first = decision.bitmap_index.checked_sub(paths.count).context("a bitmap is too short")?;
            Vec::from_iter(set_bits(bitmaps, first, paths.count).into_iter().map(|number| paths.follow_back(number)))
        } else {
            ensure!(graph.len() < 32, "a decision has too many conditions");
            let masks = set_bits(bitmaps, 8 * decision.bitmap_index, 1 << graph.len());
            Vec::from_iter(masks.into_iter().map(|mask| follow_mask(&graph, mask)))
        };
        share.count += branches.values().filter(|branch| branch.is_possible == [true; 2]).count() as u64;
        share.covered += independent_conditions(&vectors).len() as u64;
    }
    Ok(share)
}

/// Gives each condition to the innermost decision around it that does not have a condition with its id yet.
fn branches_by_decision(mapping: &Mapping) -> Result<Vec<BTreeMap<usize, &Branch>>> {
    let mut all = vec![BTreeMap::new(); mapping.decisions.len()];
    for branch in &mapping.branches {
        let Some(condition) = branch.condition else { continue };
        let owner = mapping.outwards(branch.file, branch.span).find_map(|(file, [start, end])| {
            let takes = |(decision, taken): (&Decision, &BTreeMap<_, _>)| {
                (decision.file == file && decision.span[0] <= start && end <= decision.span[1])
                    && condition.id < decision.condition_count
                    && !taken.contains_key(&condition.id)
            };
            mapping.decisions.iter().zip(&all).rposition(takes)
        });
        all[owner.context("a condition is in no decision")?].insert(condition.id, branch);
    }
    Ok(all)
}

/// Which of the `count` bits from `first` on are set in any of the bitmaps, counted from `first`.
fn set_bits(bitmaps: &[&[u8]], first: usize, count: usize) -> BTreeSet<usize> {
    let mut set = BTreeSet::new();
    for bitmap in bitmaps {
        let bits = first..(first + count).min(8 * bitmap.len());
        set.extend(bits.filter(|bit| bitmap[bit / 8] >> (bit % 8) & 1 == 1).map(|bit| bit - first));
    }
    set
}

fn independent_conditions(vectors: &[TestVector]) -> BTreeSet<usize> {
    let (held, failed): (Vec<_>, Vec<_>) = vectors.iter().partition(|vector| vector.outcome);
    let only_difference = |a: &TestVector, b: &TestVector| {
        let mut different = a.values.iter().filter(|(id, value)| b.values.get(id).is_some_and(|other| other != *value));
        different.next().filter(|_| different.next().is_none()).map(|(id, _)| *id)
    };
    held.iter().flat_map(|a| failed.iter().filter_map(move |b| only_difference(a, b))).collect()
}

/// The path on which the conditions whose bits are set in `mask` are true. The graph must have no cycle.
fn follow_mask(graph: &Graph, mask: usize) -> TestVector {
    let (mut vector, mut next) = (TestVector::default(), Some(0));
    while let Some(id) = next {
        vector.outcome = mask >> id & 1 == 1;
        vector.values.insert(id, vector.outcome);
        next = graph[id][usize::from(vector.outcome)];
    }
    vector
}

/// The numbers that clang gives to the paths through a decision.
///
/// The paths that reach a condition are numbered from 0, with a consecutive range for each link that leads there. The
/// paths that end the decision are numbered in the same way, with the links that carry the most paths first.
struct Paths {
    count: usize,
    /// For each condition, the links that lead to it.
    incoming: Vec<Vec<Link>>,
    exits: Vec<Link>,
}

#[derive(Clone, Copy)]
struct Link {
    /// The condition that the link leaves, and that condition's value.
    from: usize,
    value: bool,
    path_count: usize,
}

impl Paths {
    fn number(graph: &Graph) -> Result<Self> {
        let mut waiting = vec![0_usize; graph.len()];
        for &next in graph.iter().flatten().flatten() {
            *waiting.get_mut(next).filter(|_| next > 0).context("a condition leads to an unknown one")? += 1;
        }
        let total = |links: &[Link]| links.iter().map(|link| link.path_count).fold(0, usize::saturating_add);
        let (mut incoming, mut exits) = (vec![Vec::new(); graph.len()], Vec::new());
        let mut ready = VecDeque::from([0]);
        while let Some(from) = ready.pop_front() {
            let path_count = total(&incoming[from]).max(1);
            for (value, next) in [false, true].into_iter().zip(graph[from]) {
                let link = Link { from, value, path_count };
                let Some(next) = next else {
                    exits.push(link);
                    continue;
                };
                incoming[next].push(link);
                waiting[next] -= 1;
                ready.extend((waiting[next] == 0).then_some(next));
            }
        }
        ensure!(waiting.iter().all(|&links| links == 0), "a condition leads back to itself");
        exits.sort_by_key(|link| Reverse(link.path_count));
        Ok(Self { count: total(&exits), incoming, exits })
    }

    /// The path with this number, which is followed from its end back to the first condition.
    fn follow_back(&self, mut number: usize) -> TestVector {
        let (mut vector, mut links) = (TestVector::default(), &self.exits[..]);
        while let [link, rest @ ..] = links {
            if number >= link.path_count {
                (number, links) = (number - link.path_count, rest);
                continue;
            }
            // The decision's outcome is the value of the last condition that it evaluates.
            vector.outcome |= vector.values.is_empty() && link.value;
            vector.values.insert(link.from, link.value);
            links = &self.incoming[link.from];
        }
        vector
    }
}
