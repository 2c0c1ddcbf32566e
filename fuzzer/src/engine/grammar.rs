//! Makes inputs from a grammar, and mutates the trees of those that were worth keeping.

use super::intake::Origin;
use super::random::Choices;
use super::worker::Worker;
use crate::exec::MAX_BATCH_BYTES;
use anyhow::{Context as _, Result, bail, ensure};
use libafl::common::nautilus::grammartec::context::Context;
use libafl::common::nautilus::grammartec::mutator::Mutator;
use libafl::common::nautilus::grammartec::newtypes::{NTermId, NodeId};
use libafl::common::nautilus::grammartec::tree::{Tree, TreeLike, TreeMutation};
use libafl::state::HasRand;
use libafl_bolts::rands::StdRand;
use regex_lite::Regex;
use rustc_hash::FxHashSet;
use std::collections::HashMap;
use std::path::Path;

const MAX_FILE: u64 = 4 << 20;
const MAX_RULES: usize = 20_000;
/// In rules applied: the most that a name may need at the least, and that a tree may have.
const MAX_SHORTEST: usize = 1000;
const MAX_NODES: usize = 4096;
/// A new tree or branch has up to two to this power more than it needs.
const SPARE_BITS: usize = 8;
const MAX_RUNS: usize = 256;
/// A resumed corpus has no trees, and gives none, since its edges are known. So these few only need a new set of edges.
const FIRST_TREES: usize = 256;

type Rules = Vec<(String, String)>;

/// Reads Nautilus's JSON, and refuses whatever would make Nautilus panic.
pub fn read(path: &Path) -> Result<Rules> {
    let load = || parse(&crate::sys::read_file(path, MAX_FILE)?);
    load().with_context(|| format!("cannot use the grammar {}", path.display()))
}

fn parse(bytes: &[u8]) -> Result<Rules> {
    let rules: Rules = serde_json::from_slice(crate::sys::without_bom(bytes))
        .context(r#"it is no JSON list of ["Name", "rule"] pairs"#)?;
    check(&rules).map(|()| rules)
}

/// Whatever is accepted has to grow and mutate too.
#[cfg(any(test, fuzzing))]
pub fn try_out(bytes: &[u8]) -> Result<()> {
    let (mut grammar, mut random) = (Grammar::of(&parse(bytes)?).expect("it has been checked"), StdRand::with_seed(1));
    grammar.trees.push((grammar.grow(&mut random, grammar.start), None));
    for tree in (0..16).filter_map(|_| grammar.mutate(&mut random, 0)).collect::<Vec<_>>() {
        tree.unparse_to_vec(&grammar.context);
    }
    Ok(())
}

fn check(rules: &Rules) -> Result<()> {
    ensure!((1..=MAX_RULES).contains(&rules.len()), "it needs from 1 to {MAX_RULES} rules");
    let piece =
        Regex::new(r"(?s)\\[{}]|\{([A-Z][a-zA-Z0-9_-]*)(?::[a-zA-Z0-9_-]*)?\}|(\{)").expect("the pattern is valid");
    let mut shortest: HashMap<&str, Option<usize>> = rules.iter().map(|(name, _)| (&**name, None)).collect();
    let mut uses = Vec::new();
    for ((name, rule), number) in rules.iter().zip(1..) {
        let mut names = Vec::new();
        for found in piece.captures_iter(rule) {
            ensure!(
                found.get(2).is_none(),
                r"rule {number} has a brace that opens no {{Name}}. Names start with a capital, and a plain brace is \\{{"
            );
            names.extend(found.get(1).map(|used| used.as_str()));
        }
        if let Some(used) = names.iter().find(|used| !shortest.contains_key(*used)) {
            bail!("rule {number} uses {{{used}}}, which has no rule");
        }
        uses.push((&**name, names));
    }
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for (name, names) in &uses {
            let size = names.iter().try_fold(1, |size, used| Some(size + shortest[used]?));
            if size.is_some_and(|size| size < shortest[name].unwrap_or(MAX_SHORTEST)) {
                (_, has_changed) = (shortest.insert(name, size), true);
            }
        }
    }
    match rules.iter().find(|(name, _)| shortest[&**name].is_none()) {
        Some((name, _)) => bail!("{name} never comes to an end, or not within {MAX_SHORTEST} rules"),
        None => Ok(()),
    }
}

pub(super) struct Grammar {
    context: Context,
    mutator: Mutator,
    start: NTermId,
    /// Each with its entry, if it has one.
    trees: Vec<(Tree, Option<usize>)>,
    patterns: FxHashSet<u32>,
}

impl Grammar {
    /// The first rule's name is the start.
    pub fn of(rules: &Rules) -> Option<Self> {
        let (mut context, (start, _)) = (Context::new(), rules.first().filter(|_| check(rules).is_ok())?);
        rules.iter().for_each(|(name, rule)| _ = context.add_rule(name, rule.as_bytes()));
        context.initialize(MAX_NODES);
        let (mutator, start) = (Mutator::new(&context), context.nt_id(start));
        Some(Self { context, mutator, start, trees: Vec::new(), patterns: FxHashSet::default() })
    }

    fn grow(&self, random: &mut StdRand, name: NTermId) -> Tree {
        let bits = random.under(SPARE_BITS + 1);
        let len = self.context.get_min_len_for_nt(name) + random.under(1 << bits);
        self.context.generate_tree_from_nt(random, name, len)
    }

    /// Grows one branch anew, takes one from another tree, or repeats a recursion.
    fn mutate(&mut self, random: &mut StdRand, parent: usize) -> Option<Tree> {
        let (tree, context) = (&self.trees[parent].0, &self.context);
        let node = NodeId::from(random.under(tree.size()));
        let name = tree.get_nonterm_id(node, context);
        let mutant = match random.under(32) {
            0 => {
                let mut made = None;
                let mut keep = |mutant: &TreeMutation, context: &Context| {
                    made = Some(mutant.to_tree(context));
                    Ok(())
                };
                self.mutator
                    .mut_random_recursion(random, tree, &mut tree.calc_recursions(context)?, context, &mut keep)
                    .ok()?;
                made?
            }
            1..12 => {
                let (other, _) = random.pick(&self.trees)?;
                let first = random.under(other.size());
                let branch = (first..other.size())
                    .chain(0..first)
                    .map(NodeId::from)
                    .find(|&node| other.get_nonterm_id(node, context) == name)?;
                tree.mutate_replace_from_tree(node, other, branch).to_tree(context)
            }
            _ => tree.mutate_replace_from_tree(node, &self.grow(random, name), NodeId::from(0)).to_tree(context),
        };
        (mutant.size() <= MAX_NODES).then_some(mutant)
    }
}

impl Worker<'_> {
    /// Runs one batch from the grammar, if there is one.
    pub(super) fn generate(&mut self) -> Result<()> {
        let Some(mut grammar) = self.grammar.take() else { return Ok(()) };
        let random = self.pool.state.rand_mut();
        let chosen = self.schedule.choose(random, &self.pool.entries, &self.coverage);
        let own = grammar.trees.iter().position(|(_, entry)| *entry == Some(chosen));
        let parent =
            own.or_else(|| (!grammar.trees.is_empty() && !random.one_in(8)).then(|| random.under(grammar.trees.len())));
        let index = parent.and_then(|parent| grammar.trees[parent].1).unwrap_or(chosen);
        let (runs, max_len, mut trees) = (self.runs_in(1, index).min(MAX_RUNS), self.limits().max_len, Vec::new());
        self.parent = self.pool.form(index, false);
        self.batch.clear();
        for _ in 0..runs {
            let random = self.pool.state.rand_mut();
            let tree = parent
                .and_then(|parent| grammar.mutate(random, parent))
                .unwrap_or_else(|| grammar.grow(random, grammar.start));
            let input = tree.unparse_to_vec(&grammar.context);
            if input.len() <= max_len && self.batch.byte_len() < MAX_BATCH_BYTES {
                self.batch.push(&input);
                trees.push(tree);
            }
        }
        let mut next = self.pool.entries.len();
        self.run_batch(Origin::Entry(index))?;
        for ((slot, tree), outcome) in trees.into_iter().enumerate().zip(&self.results.outcomes) {
            let entry =
                (next < self.pool.entries.len() && *self.pool.input(next) == *self.batch.input(slot)).then_some(next);
            next += usize::from(entry.is_some());
            if entry.is_some()
                || outcome.is_accepted()
                    && grammar.patterns.len() < FIRST_TREES
                    && grammar.patterns.insert(outcome.pattern)
            {
                grammar.trees.push((tree, entry));
            }
        }
        self.grammar = Some(grammar);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::sys::seeded())]

        #[test]
        fn what_passes_the_check_never_panics(rules in prop::collection::vec(("[AB]", r"(\{[AB]\}|\{A:n\}|x|x|\\\{|\\\}|\\|\}|é){0,3}\{?"), 1..5)) {
            let (Some(mut grammar), mut random) = (Grammar::of(&rules), StdRand::with_seed(1)) else { return Ok(()) };
            grammar.trees.push((grammar.grow(&mut random, grammar.start), None));
            for parent in 0..30 {
                let tree = grammar.mutate(&mut random, parent).unwrap_or_else(|| grammar.trees[0].0.clone());
                prop_assert!(str::from_utf8(&tree.unparse_to_vec(&grammar.context)).is_ok());
                grammar.trees.push((tree, None));
            }
        }
    }
}
