//! Makes inputs from the target's grammar, and mutates the trees of those that were worth keeping.

use super::{Role, Setup};
use crate::engine::corpus::Form;
use crate::engine::mutators::grammar::{Grammar, Tree};
use crate::engine::origin::Origin;
use crate::engine::random::Choices;
use crate::engine::search::Search;
use crate::engine::stage::{BatchStage, Pipeline};
use crate::exec::{Batch, MAX_BATCH_BYTES};
use anyhow::Result;
use libafl::state::HasRand;
use rustc_hash::FxHashSet;

const MAX_RUNS: usize = 256;
/// A resumed corpus has no trees, and new trees bring no new edges. So the first trees only need a new set of edges.
const FIRST_TREES: usize = 256;
/// For an entry without a tree, one batch in this many is grown from nothing, and the others from some other tree.
const NEW_TREE_ODDS: usize = 8;

pub fn register(setup: &Setup, pipeline: &mut Pipeline) {
    if let Some(grammar) =
        Grammar::of(&setup.dispatcher.target.launch.spec.grammar).filter(|_| setup.role == Role::Inputs)
    {
        let (trees, entries, patterns, batch) = Default::default();
        pipeline.stage(GrammarStage { grammar, trees, entries, patterns, batch });
    }
}

struct GrammarStage {
    grammar: Grammar,
    trees: Vec<Tree>,
    /// For each tree, the index of its corpus entry, if it has one.
    entries: Vec<Option<usize>>,
    /// A hash of the set of edges of each of the first trees.
    patterns: FxHashSet<u32>,
    batch: Batch,
}

impl BatchStage for GrammarStage {
    fn perform(&mut self, search: &mut Search) -> Result<()> {
        let (chosen, random) = (search.state.turn.parent.index, search.state.rand_mut());
        let own_tree = self.entries.iter().position(|entry| *entry == Some(chosen));
        let any_tree =
            || (!self.trees.is_empty() && !random.one_in(NEW_TREE_ODDS)).then(|| random.under(self.trees.len()));
        let parent = own_tree.or_else(any_tree);
        let index = parent.and_then(|parent| self.entries[parent]).unwrap_or(chosen);
        let (runs, max_len, mut made) =
            (search.runs_in(1, index).min(MAX_RUNS), search.dispatcher.limits().max_len, Vec::new());
        self.batch.clear();
        for _ in 0..runs {
            let random = search.state.rand_mut();
            let mutated = parent.and_then(|parent| self.grammar.mutate(random, &self.trees[parent], &self.trees));
            let tree = mutated.unwrap_or_else(|| self.grammar.generate(random));
            let input = self.grammar.unparse(&tree);
            if input.len() <= max_len && self.batch.byte_len() < MAX_BATCH_BYTES {
                self.batch.push(&input);
                made.push(tree);
            }
        }
        let origin = Origin::Mutation(search.state.parent(index, Form::AsFound));
        let evaluated = search.run(&mut self.batch, origin)?;
        for ((slot, tree), outcome) in made.into_iter().enumerate().zip(&evaluated.results.outcomes) {
            let entry = evaluated.finds.iter().find(|find| find.slot == slot).and_then(|find| find.entry);
            if entry.is_some()
                || outcome.is_accepted() && self.patterns.len() < FIRST_TREES && self.patterns.insert(outcome.pattern)
            {
                self.trees.push(tree);
                self.entries.push(entry);
            }
        }
        Ok(())
    }
}
