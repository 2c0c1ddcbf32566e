//! Gathers the functions' counts by source file.

use super::function::Function;
use super::lines;
use super::mapping::{Branch, Position};
use crate::model::{Share, Totals};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fmt;
use std::ops::Range;
use std::path::Path;

/// The coverage of one source file.
pub struct FileCoverage<'a> {
    pub path: &'a Path,
    /// The functions that are in the file or use one of its macros.
    users: Vec<&'a Function<'a>>,
}

/// The lines of one file that have code.
#[derive(Default)]
pub struct Lines {
    pub counts: BTreeMap<u32, u64>,
    /// The lines with a branch that has run, but has never gone one of its ways.
    pub half_taken: BTreeSet<u32>,
}

impl Lines {
    pub fn covered(&self) -> impl Iterator<Item = u32> {
        self.counts.iter().filter(|(_, count)| **count > 0).map(|(line, _)| *line)
    }
}

impl<'a> FileCoverage<'a> {
    /// Every file that the functions have code in, in the order of their paths.
    pub fn all(functions: &'a [Function]) -> Vec<Self> {
        let mut users = BTreeMap::<&OsStr, Vec<_>>::new();
        for function in functions {
            for path in BTreeSet::from_iter(function.mapping.files.iter().map(|path| path.as_os_str())) {
                users.entry(path).or_default().push(function);
            }
        }
        users.into_iter().map(|(path, users)| Self { path: path.as_ref(), users }).collect()
    }

    fn is(&self, function: &Function, file: usize) -> bool {
        function.mapping.files[file].as_os_str() == self.path.as_os_str()
    }

    /// The functions whose bodies are in this file, each with the position at which it starts.
    fn functions(&self) -> impl Iterator<Item = (Position, &'a Function<'a>)> {
        self.users.iter().filter_map(|&function| {
            let file = function.mapping.main_file().filter(|&file| self.is(function, file))?;
            Some((function.regions().find(|(region, _)| region.file == file)?.0.span[0], function))
        })
    }

    /// The instantiations of a template count as one function, with the best figure of each kind that any of them has.
    pub fn totals(&self) -> Totals {
        let best = |a: Share, b: Share| Share { covered: a.covered.max(b.covered), count: a.count.max(b.count) };
        let mut by_start = BTreeMap::<Position, Totals>::new();
        for (start, function) in self.functions() {
            let (group, own) = (by_start.entry(start).or_default(), function.totals());
            *group = Totals {
                functions: best(group.functions, own.functions),
                lines: best(group.lines, own.lines),
                regions: best(group.regions, own.regions),
                branches: best(group.branches, own.branches),
                mcdc: best(group.mcdc, own.mcdc),
            };
        }
        by_start.values().fold(Totals::default(), |sum, group| sum.plus(group))
    }

    /// The lines that have code, in runs with the same count. They include the definitions of the macros that are used.
    pub fn line_counts(&self) -> Vec<(Range<u32>, u64)> {
        lines::count(
            self.users
                .iter()
                .flat_map(|&function| function.regions().filter(move |(region, _)| self.is(function, region.file))),
        )
    }

    /// Each branch with its line and its counts, in the order of the source. A branch inside a macro has the line on
    /// which the macro is used.
    fn branches(&self) -> Vec<(u32, &'a Branch, [u64; 2])> {
        let mut all = Vec::new();
        for (_, function) in self.functions() {
            for (branch, counts) in function.branches() {
                let outermost = function.mapping.outwards(branch.file, branch.span).last();
                all.extend(outermost.map(|(_, [[line, _], _])| (line, branch, counts)));
            }
        }
        all.sort_by_key(|(line, branch, _)| (*line, branch.span[0][1]));
        all
    }

    pub fn lines(&self) -> Lines {
        let counts = self.line_counts().into_iter().flat_map(|(lines, count)| lines.map(move |line| (line, count)));
        let is_half_taken = |(_, branch, counts): &(u32, &Branch, [u64; 2])| {
            branch.is_possible == [true; 2] && (counts[0] == 0) != (counts[1] == 0)
        };
        let half_taken = self.branches().into_iter().filter(is_half_taken).map(|(line, ..)| line);
        Lines { counts: counts.collect(), half_taken: half_taken.collect() }
    }

    /// The file's record in lcov's tracefile format.
    pub fn lcov(&self) -> impl fmt::Display {
        fmt::from_fn(move |out| {
            let Totals { functions, lines, branches, .. } = self.totals();
            writeln!(out, "SF:{}", self.path.display())?;
            self.functions().try_for_each(|([line, _], function)| writeln!(out, "FN:{line},{}", function.name))?;
            self.functions()
                .try_for_each(|(_, function)| writeln!(out, "FNDA:{},{}", function.calls(), function.name))?;
            writeln!(out, "FNF:{}\nFNH:{}", functions.count, functions.covered)?;
            for (run, count) in self.line_counts() {
                run.into_iter().try_for_each(|line| writeln!(out, "DA:{line},{count}"))?;
            }
            for same_line in self.branches().chunk_by(|a, b| a.0 == b.0) {
                for (index, (line, _, counts)) in same_line.iter().enumerate() {
                    for (way, count) in (2 * index..).zip(counts) {
                        let count: &dyn fmt::Display = if *counts == [0; 2] { &"-" } else { count };
                        writeln!(out, "BRDA:{line},{index},{way},{count}")?;
                    }
                }
            }
            writeln!(out, "BRF:{}\nBRH:{}", branches.count, branches.covered)?;
            writeln!(out, "LF:{}\nLH:{}\nend_of_record", lines.count, lines.covered)
        })
    }
}
