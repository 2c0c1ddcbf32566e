//! Reads the tables that LLVM's SanitizerCoverage leaves in a program or a library.
//!
//! The table of program counters has two words for each edge counter, in the order of the counters: the address of the
//! block that increments the counter, and flags. The table of control flow has a record for each block, with or without
//! a counter: its address, the addresses of its successors, a zero, the addresses of the functions that it calls, and
//! another zero. Both tables list the same functions in the same order, and each function's entry block first.

use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use std::collections::{HashMap, HashSet};

pub const PC_SECTION: &str = "__sancov_pcs";
pub const CONTROL_FLOW_SECTION: &str = "__sancov_cfs";

/// The flag of an edge that enters its function.
const ENTRY_FLAG: u64 = 1;
/// The callee of a call through a pointer.
const POINTER: u64 = u64::MAX;

#[derive(Default)]
pub struct Tables {
    /// An entry for each edge counter, in the order of the counters.
    pub(super) edges: Vec<Edge>,
    /// It is empty if the compiler has no table of control flow, as clang has not before release 16.
    pub(super) blocks: Vec<Block>,
    /// The entry block of each function that other objects can call, by its symbol.
    pub(super) exports: HashMap<String, usize>,
}

pub(super) struct Edge {
    pub address: u64,
    /// The address of the function that the edge is in.
    pub entry: u64,
    /// An index into [`Tables::blocks`], as are the numbers in [`Block`] and [`Call`].
    pub block: Option<usize>,
}

pub(super) struct Block {
    pub successors: Vec<usize>,
    pub calls: Vec<Call>,
}

#[derive(PartialEq, Debug)]
pub(super) enum Call {
    /// A function in the same object, by its entry block.
    Local(usize),
    /// A function in another object, by its symbol.
    Import(String),
    Pointer,
}

/// A word of a table, as the loader would relocate it if the object were loaded at address 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Word<'a> {
    Value(u64),
    Import(&'a str),
}

const ZERO: Word = Word::Value(0);

/// A block as the table of control flow has it.
struct Record<'a> {
    address: u64,
    successors: &'a [Word<'a>],
    callees: Vec<Word<'a>>,
}

impl Tables {
    /// The tables are empty if the file has none, as when gcc has built it.
    pub fn read(elf: &[u8]) -> Result<Self> {
        let file = object::File::parse(elf)?;
        let mut tables = Self::default();
        let mut entry = None;
        for pair in words(&file, PC_SECTION)?.as_chunks().0 {
            // Zeros pad the table to a whole page.
            let &[Word::Value(address @ 1..), Word::Value(flags)] = pair else { break };
            entry = if flags & ENTRY_FLAG != 0 { Some(address) } else { entry };
            let entry = entry.context("the table of program counters starts in the middle of a function")?;
            tables.edges.push(Edge { address, entry, block: None });
        }
        let entry_blocks = tables.link_blocks(&words(&file, CONTROL_FLOW_SECTION)?);
        let export = |symbol: object::Symbol| Some((symbol.name().ok()?.into(), *entry_blocks.get(&symbol.address())?));
        tables.exports = file.dynamic_symbols().filter_map(export).collect();
        Ok(tables)
    }

    /// Builds the graph, and gives each edge its block. Returns the entry block of each function, by its address.
    fn link_blocks(&mut self, control_flow: &[Word]) -> HashMap<u64, usize> {
        let edges_by_function = Vec::from_iter(self.edges.chunk_by_mut(|_, next| next.address != next.entry));
        let entries = Vec::from_iter(edges_by_function.iter().map(|edges| edges[0].entry));
        let functions = split_into_functions(control_flow, &entries);
        let mut count = 0;
        let firsts = functions.iter().map(|records| {
            count += records.len();
            count - records.len()
        });
        let firsts = Vec::from_iter(firsts);
        let entry_blocks = HashMap::from_iter(entries.into_iter().zip(firsts.iter().copied()));
        let call = |callee: &Word| match *callee {
            Word::Value(POINTER) => Some(Call::Pointer),
            Word::Value(address) => entry_blocks.get(&address).copied().map(Call::Local),
            Word::Import(name) => Some(Call::Import(name.into())),
        };
        for ((records, first), edges) in functions.iter().zip(firsts).zip(edges_by_function) {
            // Blocks that code generation has emptied or removed share an address. A jump there is taken to lead to all.
            let mut by_address = HashMap::<Word, Vec<usize>>::new();
            for (index, record) in (first..).zip(records) {
                by_address.entry(Word::Value(record.address)).or_default().push(index);
            }
            self.blocks.extend(records.iter().map(|record| Block {
                successors: record.successors.iter().filter_map(|to| by_address.get(to)).flatten().copied().collect(),
                calls: record.callees.iter().filter_map(call).collect(),
            }));
            let mut unclaimed = (first..).zip(records);
            for edge in edges {
                edge.block = unclaimed.find(|(_, record)| record.address == edge.address).map(|(index, _)| index);
            }
        }
        entry_blocks
    }
}

/// The relocated words of a section. The relocations are found through the section headers, so they include those that
/// Squall's linker has hidden from the loader.
fn words<'a>(file: &object::File<'a>, name: &str) -> Result<Vec<Word<'a>>> {
    // mold leaves an empty section of the same name beside a table that is read-only.
    let named = file.sections().filter(|section| section.name() == Ok(name));
    let Some(section) = named.max_by_key(|section| section.size()) else { return Ok(Vec::new()) };
    // A program at a fixed address refers to an imported function by the address of its own stub for that function.
    let stubs = file.dynamic_symbols().filter(|symbol| symbol.is_undefined() && symbol.address() != 0);
    let stubs = HashMap::<_, _>::from_iter(stubs.filter_map(|symbol| Some((symbol.address(), symbol.name().ok()?))));
    let word = |value| stubs.get(&value).map_or(Word::Value(value), |name| Word::Import(name));
    let mut words = Vec::from_iter(section.data()?.as_chunks().0.iter().map(|&bytes| word(u64::from_le_bytes(bytes))));
    let symbols = file.dynamic_symbol_table();
    for (address, relocation) in file.dynamic_relocations().into_iter().flatten() {
        let word = words.get_mut(address.wrapping_sub(section.address()) as usize / 8);
        let Some(word) = word.filter(|_| !relocation.has_implicit_addend()) else { continue };
        *word = match (relocation.target(), &symbols) {
            (RelocationTarget::Symbol(index), Some(symbols)) => match symbols.symbol_by_index(index)? {
                symbol if symbol.is_undefined() => Word::Import(symbol.name()?),
                symbol => Word::Value(symbol.address().wrapping_add_signed(relocation.addend())),
            },
            _ => Word::Value(relocation.addend() as u64),
        };
    }
    // Programs are linked with `--wrap=main`, which lld also applies to the tables' own mentions of `main`.
    let [wrapper, main] = ["__wrap_main", "main"].map(|name| Some(Word::Value(file.symbol_by_name(name)?.address())));
    if let Some((wrapper, main)) = wrapper.filter(|&wrapper| wrapper != ZERO).zip(main) {
        words.iter_mut().filter(|word| **word == wrapper).for_each(|word| *word = main);
    }
    Ok(words)
}

/// Cuts the table of control flow into the records of each function. `entries` has the functions' addresses, in order.
fn split_into_functions<'a>(table: &'a [Word<'a>], entries: &[u64]) -> Vec<Vec<Record<'a>>> {
    let all_entries = HashSet::<_>::from_iter(entries.iter().copied());
    let (mut lists, mut functions) = (table.split(|&word| word == ZERO), Vec::<Vec<Record>>::new());
    while let Some(list) = lists.next() {
        let Some((&first, successors)) = list.split_first() else { continue };
        let is_entry = |index: usize| entries.get(index).is_some_and(|&entry| first == Word::Value(entry));
        let count = functions.len();
        if is_entry(count) {
            functions.push(Vec::new());
        } else if count >= 2 && is_entry(count - 1) {
            // A block that code generation has removed gets the address at which its function ends, and the next function
            // may start there. So what looked like the start of this function was still part of the previous one.
            let earlier = std::mem::take(&mut functions[count - 1]);
            functions[count - 2].extend(earlier);
        }
        let Some(records) = functions.last_mut() else { break };
        let is_block = |address| {
            !all_entries.contains(&address)
                || records.is_empty()
                || records.iter().any(|record| record.successors.contains(&first))
        };
        match first {
            Word::Value(address) if address != POINTER && is_block(address) => {
                records.push(Record { address, successors, callees: lists.next().unwrap_or_default().into() });
            }
            // The address of a missing weak function is zero, and has cut the previous block's list of callees in two.
            _ => records.last_mut().into_iter().for_each(|record| record.callees.extend(list)),
        }
    }
    functions
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `functions` has the addresses of each function's edges.
    fn linked(functions: &[&[u64]], control_flow: &[u64]) -> Tables {
        let edges =
            functions.iter().flat_map(|all| all.iter().map(|&address| Edge { address, entry: all[0], block: None }));
        let mut tables = Tables { edges: edges.collect(), ..Tables::default() };
        tables.link_blocks(&Vec::from_iter(control_flow.iter().copied().map(Word::Value)));
        tables
    }

    #[test]
    fn a_removed_block_at_the_next_functions_address_stays_in_its_own_function() {
        #[rustfmt::skip]
        let tables = linked(&[&[100, 110], &[200]], &[
            100, 110, 200, 0, 0,
            200, 0, 0,
            110, 200, 0, 200, POINTER, 0,
            200, 0, 0,
        ]);
        let successors = Vec::from_iter(tables.blocks.iter().map(|block| &block.successors[..]));
        assert_eq!(successors, [&[2, 1][..], &[], &[1], &[]]);
        assert_eq!(tables.blocks[2].calls, [Call::Local(3), Call::Pointer]);
        assert_eq!(Vec::from_iter(tables.edges.iter().map(|edge| edge.block)), [0, 2, 3].map(Some));
    }

    #[test]
    fn a_call_of_a_missing_weak_function_does_not_end_the_list_of_callees() {
        #[rustfmt::skip]
        let tables = linked(&[&[100], &[200], &[300]], &[
            100, 110, 0, 0, 300, 0,
            110, 0, 0, 0,
            200, 0, 0,
            300, 0, 0,
        ]);
        assert_eq!(tables.blocks.len(), 4);
        assert_eq!(tables.blocks[0].calls, [Call::Local(3)]);
    }
}
