//! Leads from an edge's number to its place in the source, and to its place in the control-flow and call graphs.

use super::tables::{Call, Edge, Tables};
use super::{Symbol, Symbolizer};
use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;

/// A block may start with instructions that have no line. This many bytes of it are searched for one that has.
const MAX_BYTES_WITHOUT_LINE: u64 = 64;

/// A loaded program or library, and the numbers that the executor has given to its edges.
pub struct EdgeRegion {
    pub object: PathBuf,
    pub edges: Range<usize>,
}

/// A basic block of one of the objects. A function is known by its entry block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Block {
    object: usize,
    index: usize,
}

pub enum Callee {
    Function(Block),
    /// The call is through a pointer, so the compiler does not know its target.
    Pointer,
}

/// The edges of a target's fast variant. Each object's tables are read from its file when they are first needed.
///
/// An object has no tables if gcc or an earlier Squall built any of it, and no graph if clang 14 or 15 did. Questions
/// about its edges then have no answer.
pub struct EdgeIndex {
    objects: Vec<(EdgeRegion, OnceLock<Option<Tables>>)>,
}

impl EdgeIndex {
    pub fn new(regions: impl IntoIterator<Item = EdgeRegion>) -> Self {
        Self { objects: regions.into_iter().map(|region| (region, OnceLock::new())).collect() }
    }

    fn tables(&self, object: usize) -> Option<&Tables> {
        let (region, tables) = &self.objects[object];
        let read = || Tables::read(&crate::sys::elf::map(&region.object).ok()?).ok();
        // If only some of the object's code has tables, there is no telling which counters they describe.
        tables.get_or_init(|| read().filter(|tables| tables.edges.len() == region.edges.len())).as_ref()
    }

    fn edge(&self, number: usize) -> Option<(usize, &Edge)> {
        let object = self.objects.iter().position(|(region, _)| region.edges.contains(&number))?;
        Some((object, &self.tables(object)?.edges[number - self.objects[object].0.edges.start]))
    }

    /// The object, function, file and line that an edge leads to. Where code is inlined there are several functions, and
    /// the innermost comes first.
    pub fn locate(&self, edge: usize, symbolizer: &mut Symbolizer) -> Option<Vec<Symbol>> {
        let (object, &Edge { address, entry, .. }) = self.edge(edge)?;
        let mut resolve = |address| symbolizer.resolve(&self.objects[object].0.object, address);
        let addresses = address..address.saturating_add(MAX_BYTES_WITHOUT_LINE);
        let in_function = addresses.map_while(|address| {
            let offset = address.checked_sub(entry)?;
            Some(resolve(address)).filter(|symbols| symbols[0].offset_in_function == Some(offset))
        });
        // The address of a block that code generation has removed is outside its function, whose start has to do.
        let with_line = { in_function }.find(|symbols| symbols[0].frame.line.is_some());
        Some(with_line.unwrap_or_else(|| resolve(entry)))
    }

    /// The block that an edge leads to.
    pub fn block(&self, edge: usize) -> Option<Block> {
        let (object, edge) = self.edge(edge)?;
        Some(Block { object, index: edge.block? })
    }

    /// The blocks of the same function that can run directly after this one. Not every block has an edge, because the
    /// compiler leaves out the counters that follow from others.
    pub fn successors(&self, Block { object, index }: Block) -> impl Iterator<Item = Block> {
        let successors = self.tables(object).into_iter().flat_map(move |tables| &tables.blocks[index].successors);
        successors.map(move |&index| Block { object, index })
    }

    /// What a block calls, in its own object or in another. Functions without counters, such as libc's, are left out.
    pub fn callees(&self, Block { object, index }: Block) -> impl Iterator<Item = Callee> {
        let calls = self.tables(object).into_iter().flat_map(move |tables| &tables.blocks[index].calls);
        calls.filter_map(move |call| match call {
            &Call::Local(index) => Some(Callee::Function(Block { object, index })),
            Call::Import(name) => (0..self.objects.len()).find_map(|object| {
                Some(Callee::Function(Block { object, index: *self.tables(object)?.exports.get(name)? }))
            }),
            Call::Pointer => Some(Callee::Pointer),
        })
    }

    /// Chooses an edge that comes first in the program: none of the other edges leads to it, unless it also leads to them.
    /// Counters do not record the order of a run, so this is the best guess at where two runs began to differ.
    pub fn earliest(&self, edges: &BTreeSet<usize>) -> Option<usize> {
        // Each edge that has not been reached yet marks all that it leads to. Nothing else leads to the last such edge.
        let (mut reached, mut earliest) = (HashSet::new(), None);
        for &edge in edges.iter().rev().filter(|&&edge| self.edge(edge).is_some()) {
            let mut pending = Vec::from_iter(self.block(edge));
            if pending.iter().all(|block| !reached.contains(block)) {
                earliest = Some(edge);
            }
            while let Some(block) = pending.pop() {
                if reached.insert(block) {
                    pending.extend(self.successors(block));
                    pending.extend(self.callees(block).filter_map(|callee| match callee {
                        Callee::Function(entry) => Some(entry),
                        Callee::Pointer => None,
                    }));
                }
            }
        }
        earliest
    }
}
