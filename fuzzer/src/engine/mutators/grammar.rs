//! Reads a grammar in Nautilus's format, grows derivation trees from it, and mutates them.

use crate::engine::random::Choices;
use anyhow::{Context as _, Result, bail, ensure};
use libafl::common::nautilus::grammartec::context::Context;
use libafl::common::nautilus::grammartec::mutator::Mutator;
use libafl::common::nautilus::grammartec::newtypes::{NTermId, NodeId};
use libafl::common::nautilus::grammartec::tree::{TreeLike, TreeMutation};

use libafl_bolts::rands::StdRand;
use regex_lite::Regex;

use std::collections::HashMap;
use std::path::Path;

pub(in crate::engine) use libafl::common::nautilus::grammartec::tree::Tree;

const MAX_FILE: u64 = 4 << 20;
const MAX_RULES: usize = 20_000;
/// The most nodes that a name's smallest tree may have, and the most that any tree may have.
const MAX_SHORTEST: usize = 1000;
const MAX_NODES: usize = 4096;
/// A new tree or branch has up to two to this power more nodes than its name needs.
const SPARE_BITS: usize = 8;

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

/// Checks that a grammar which is accepted can also grow and mutate trees.
#[cfg(any(test, fuzzing))]
pub fn try_out(bytes: &[u8]) -> Result<()> {
    let (mut grammar, mut random) = (Grammar::of(&parse(bytes)?).expect("it has been checked"), StdRand::with_seed(1));
    let trees = [grammar.generate(&mut random)];
    for _ in 0..16 {
        if let Some(tree) = grammar.mutate(&mut random, &trees[0], &trees) {
            grammar.unparse(&tree);
        }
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

pub(in crate::engine) struct Grammar {
    context: Context,
    mutator: Mutator,
    start: NTermId,
}

impl Grammar {
    /// The first rule's name is the start.
    pub fn of(rules: &Rules) -> Option<Self> {
        let (mut context, (start, _)) = (Context::new(), rules.first().filter(|_| check(rules).is_ok())?);
        rules.iter().for_each(|(name, rule)| _ = context.add_rule(name, rule.as_bytes()));
        context.initialize(MAX_NODES);
        let (mutator, start) = (Mutator::new(&context), context.nt_id(start));
        Some(Self { context, mutator, start })
    }

    pub fn generate(&self, random: &mut StdRand) -> Tree {
        self.grow(random, self.start)
    }

    pub fn unparse(&self, tree: &Tree) -> Vec<u8> {
        tree.unparse_to_vec(&self.context)
    }

    fn grow(&self, random: &mut StdRand, name: NTermId) -> Tree {
        let bits = random.under(SPARE_BITS + 1);
        let len = self.context.get_min_len_for_nt(name) + random.under(1 << bits);
        self.context.generate_tree_from_nt(random, name, len)
    }

    /// Grows one branch anew, takes one from one of the `others`, or repeats a recursion.
    pub fn mutate(&mut self, random: &mut StdRand, tree: &Tree, others: &[Tree]) -> Option<Tree> {
        let context = &self.context;
        let node = NodeId::from(random.under(tree.size()));
        let name = tree.get_nonterm_id(node, context);
        let mutated = match random.under(32) {
            0 => {
                let mut made = None;
                let mut keep = |mutated: &TreeMutation, context: &Context| {
                    made = Some(mutated.to_tree(context));
                    Ok(())
                };
                self.mutator
                    .mut_random_recursion(random, tree, &mut tree.calc_recursions(context)?, context, &mut keep)
                    .ok()?;
                made?
            }
            1..12 => {
                let other = random.pick(others)?;
                let first = random.under(other.size());
                let branch = (first..other.size())
                    .chain(0..first)
                    .map(NodeId::from)
                    .find(|&node| other.get_nonterm_id(node, context) == name)?;
                tree.mutate_replace_from_tree(node, other, branch).to_tree(context)
            }
            _ => tree.mutate_replace_from_tree(node, &self.grow(random, name), NodeId::from(0)).to_tree(context),
        };
        (mutated.size() <= MAX_NODES).then_some(mutated)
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
            let mut trees = vec![grammar.generate(&mut random)];
            for parent in 0..30 {
                let tree = grammar.mutate(&mut random, &trees[parent], &trees).unwrap_or_else(|| trees[0].clone());
                prop_assert!(str::from_utf8(&grammar.unparse(&tree)).is_ok());
                trees.push(tree);
            }
        }
    }
}
