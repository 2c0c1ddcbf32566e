//! Decodes one function's coverage mapping: the ranges of its source, and the counters that say how often each ran.

use anyhow::{Context, Result, bail, ensure};
use gimli::{EndianSlice, LittleEndian, Reader};
use std::path::Path;
use std::sync::Arc;

/// Line numbers are the file's real ones, whatever `#line` says, so a larger number means that the mapping is damaged.
const MAX_LINE: u32 = 1 << 24;
/// This bit of a region's last column marks the region as a gap.
const GAP_BIT: u32 = 1 << 31;

pub(super) type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// A line and a column, both counted from 1.
pub type Position = [u32; 2];
/// Where a range of source starts, and where it ends. The end is exclusive.
pub type Span = [Position; 2];

/// What clang's releases mean differently by the same encoding. Stable rustc emits neither branches nor decisions.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub clang_version: u32,
}

impl Dialect {
    /// From clang 20, a zero counter means that a branch cannot go that way. Earlier releases need two zero counters
    /// to mark a branch as constant.
    fn possible_ways(self, counters: [Counter; 2]) -> [bool; 2] {
        let is_counted = counters.map(|counter| counter != Counter::Zero);
        if self.clang_version >= 20 { is_counted } else { [is_counted.contains(&true); 2] }
    }

    /// Clang 18 numbers a decision's test vectors by which conditions are true. Later releases number its paths.
    pub(super) fn numbers_paths(self) -> bool {
        self.clang_version >= 19
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Counter {
    Zero,
    /// One of the counters that the function increments, by its index.
    Stored(usize),
    /// The difference or the sum of the operands of an expression, by the expression's index.
    Difference(usize),
    Sum(usize),
}

impl Counter {
    fn decode(value: usize) -> Self {
        match value & 3 {
            0 => Self::Zero,
            1 => Self::Stored(value >> 2),
            2 => Self::Difference(value >> 2),
            _ => Self::Sum(value >> 2),
        }
    }

    fn expression(self) -> Option<usize> {
        match self {
            Self::Difference(index) | Self::Sum(index) => Some(index),
            Self::Zero | Self::Stored(_) => None,
        }
    }
}

/// Where several regions have the same span, the kind that is declared first decides the count.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Code,
    /// The use of a macro or an `#include`.
    Expansion,
    /// Comments, empty lines, and code that the preprocessor left out.
    Skipped,
    /// The space between two statements. It decides a line's count only if no code starts on that line.
    Gap,
}

pub struct Region {
    /// An index into [`Mapping::files`], as in the types below.
    pub file: usize,
    pub span: Span,
    pub kind: Kind,
    pub(super) counter: Counter,
}

pub struct Branch {
    pub file: usize,
    pub span: Span,
    /// Whether the condition can be true, and whether it can be false.
    pub(super) is_possible: [bool; 2],
    /// How often the condition was true, and how often false.
    pub(super) counters: [Counter; 2],
    pub(super) condition: Option<Condition>,
}

/// A branch's part in a [`Decision`].
#[derive(Clone, Copy)]
pub(super) struct Condition {
    pub id: usize,
    /// The condition that is evaluated next if this one is false, and if it is true. `None` ends the decision.
    pub next: [Option<usize>; 2],
}

/// A Boolean expression with several conditions, which MC/DC measures.
pub(super) struct Decision {
    pub file: usize,
    pub span: Span,
    pub bitmap_index: usize,
    pub condition_count: usize,
}

#[derive(Default)]
pub struct Mapping {
    /// The function's own file, and one more entry for each expansion of a macro, so a path may occur many times.
    pub files: Vec<Arc<Path>>,
    /// For each of the files, the index of the region that expands to it.
    expanded_by: Vec<Option<usize>>,
    /// The operands of each expression.
    pub(super) expressions: Vec<[Counter; 2]>,
    /// The indices of the expressions, each after those of its operands.
    pub(super) evaluation_order: Vec<usize>,
    pub(super) regions: Vec<Region>,
    pub(super) branches: Vec<Branch>,
    pub(super) decisions: Vec<Decision>,
}

pub(super) fn number(bytes: &mut Bytes) -> Result<usize> {
    Ok(bytes.read_uleb128_u32()? as usize)
}

/// Reads the length of a list. Each item takes at least a byte, so a length beyond the remaining bytes is refused.
pub(super) fn length(bytes: &mut Bytes) -> Result<usize> {
    let length = number(bytes)?;
    ensure!(length <= bytes.len(), "a list is longer than its record");
    Ok(length)
}

/// Reads a span, whose first line is stored as the distance from the first line of the span before it.
fn span(bytes: &mut Bytes, previous_line: u32) -> Result<(Span, bool)> {
    let mut next = || bytes.read_uleb128_u32();
    let (first, from, more_lines, to) = (previous_line.saturating_add(next()?), next()?, next()?, next()?);
    let last = first.saturating_add(more_lines);
    let span = match (from, to & !GAP_BIT) {
        // Two zero columns stand for whole lines.
        (0, 0) => [[first, 1], [last, u32::MAX]],
        (from, to) => [[first, from], [last, to]],
    };
    ensure!(span[0] <= span[1] && last <= MAX_LINE, "a region has impossible bounds");
    Ok((span, to & GAP_BIT != 0))
}

impl Mapping {
    /// `paths` is the table of file names of the function's translation unit.
    pub(super) fn decode(mut bytes: Bytes, paths: &[Arc<Path>], dialect: Dialect) -> Result<Self> {
        let (bytes, mut mapping) = (&mut bytes, Self::default());
        for _ in 0..length(bytes)? {
            mapping.files.push(paths.get(number(bytes)?).context("a file is not in the table of names")?.clone());
        }
        mapping.expanded_by = vec![None; mapping.files.len()];
        for _ in 0..length(bytes)? {
            mapping.expressions.push([number(bytes)?, number(bytes)?].map(Counter::decode));
        }
        for file in 0..mapping.files.len() {
            let mut line = 0;
            for _ in 0..length(bytes)? {
                line = mapping.decode_region(bytes, file, line, dialect)?[0][0];
            }
        }
        ensure!(bytes.is_empty(), "a function's record is longer than its regions");
        mapping.order_expressions()?;
        mapping.count_expansions()?;
        Ok(mapping)
    }

    fn decode_region(&mut self, bytes: &mut Bytes, file: usize, line: u32, dialect: Dialect) -> Result<Span> {
        const CODE: usize = 0;
        const SKIPPED: usize = 2;
        const BRANCH: usize = 4;
        const DECISION: usize = 5;
        const CONDITION: usize = 6;
        // The header is the counter of a region of code. If that counter is zero, its other bits say what this is.
        let header = number(bytes)?;
        let counter = Counter::decode(header);
        let kind = match header >> 3 {
            _ if counter != Counter::Zero => Kind::Code,
            expanded if header & 4 != 0 => {
                let user = self.expanded_by.get_mut(expanded).context("a macro expands to an unknown file")?;
                ensure!(user.replace(self.regions.len()).is_none(), "two macros expand to the same file");
                Kind::Expansion
            }
            CODE => Kind::Code,
            SKIPPED => Kind::Skipped,
            kind @ (BRANCH | CONDITION) => {
                let counters = [number(bytes)?, number(bytes)?].map(Counter::decode);
                let condition = (kind == CONDITION).then(|| Condition::decode(bytes)).transpose()?;
                let (span, is_possible) = (span(bytes, line)?.0, dialect.possible_ways(counters));
                self.branches.push(Branch { file, span, is_possible, counters, condition });
                return Ok(span);
            }
            DECISION => {
                let (bitmap_index, condition_count, (span, _)) = (number(bytes)?, number(bytes)?, span(bytes, line)?);
                self.decisions.push(Decision { file, span, bitmap_index, condition_count });
                return Ok(span);
            }
            kind => bail!("a region is of the unknown kind {kind}"),
        };
        let (span, is_gap) = span(bytes, line)?;
        self.regions.push(Region { file, span, kind: if is_gap { Kind::Gap } else { kind }, counter });
        Ok(span)
    }

    /// Sorts the expressions topologically. A long function has chains of them that are too deep for recursion.
    fn order_expressions(&mut self) -> Result<()> {
        let counters = self.regions.iter().map(|region| region.counter);
        let counters = counters.chain(self.branches.iter().flat_map(|branch| branch.counters));
        let mut used = counters.chain(self.expressions.iter().flatten().copied()).filter_map(Counter::expression);
        ensure!(used.all(|index| index < self.expressions.len()), "a counter names an unknown expression");

        let operands = |index: usize| self.expressions[index].into_iter().filter_map(Counter::expression);
        let mut users = vec![0_usize; self.expressions.len()];
        (0..users.len()).flat_map(operands).for_each(|operand| users[operand] += 1);
        let mut ready = Vec::from_iter((0..users.len()).filter(|&index| users[index] == 0));
        let mut order = Vec::new();
        while let Some(index) = ready.pop() {
            order.push(index);
            for operand in operands(index) {
                users[operand] -= 1;
                ready.extend((users[operand] == 0).then_some(operand));
            }
        }
        ensure!(order.len() == users.len(), "an expression depends on itself");
        order.reverse();
        self.evaluation_order = order;
        Ok(())
    }

    /// Gives the use of each macro the counter of the first region inside the macro, starting with the innermost.
    fn count_expansions(&mut self) -> Result<()> {
        let count = self.files.len();
        let depth = |file| self.outwards(file, Span::default()).take(count + 1).count();
        let mut depths = Vec::from_iter((0..count).map(|file| (depth(file), file)));
        depths.sort_unstable();
        ensure!(depths.last().is_none_or(|(depth, _)| *depth <= count), "a macro expands to itself");
        for (_, file) in depths.into_iter().rev() {
            let first = self.regions.get(self.regions.partition_point(|region| region.file < file));
            if let (Some(user), Some(first)) = (self.expanded_by[file], first.filter(|first| first.file == file)) {
                self.regions[user].counter = first.counter;
            }
        }
        Ok(())
    }

    /// Yields a span with its file, then the use of the macro that the span is in, and so on out to the function's body.
    pub fn outwards(&self, file: usize, span: Span) -> impl Iterator<Item = (usize, Span)> {
        std::iter::successors(Some((file, span)), |&(file, _)| {
            self.expanded_by[file].map(|user| (self.regions[user].file, self.regions[user].span))
        })
    }

    /// The file that has the function's body.
    pub fn main_file(&self) -> Option<usize> {
        self.expanded_by.iter().position(Option::is_none)
    }

    /// Whether this is what clang emits for an inline function that a translation unit defines but does not use.
    pub(super) fn is_placeholder(&self) -> bool {
        matches!(&self.regions[..], [only] if only.counter == Counter::Zero)
    }
}

impl Condition {
    /// The ids are stored counting from 1, and 0 stands for none.
    fn decode(bytes: &mut Bytes) -> Result<Self> {
        let [id, if_true, if_false] = [number(bytes)?, number(bytes)?, number(bytes)?].map(|id| id.checked_sub(1));
        Ok(Self { id: id.context("a condition has no id")?, next: [if_false, if_true] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_mappings_are_refused_with_the_reason() {
        let decode = |bytes: &[u8]| {
            Mapping::decode(Bytes::new(bytes, LittleEndian), &[Path::new("a.c").into()], Dialect { clang_version: 19 })
        };
        // One file, no expression, and one region that has counter 0 and runs from 3:1 to 5:2.
        let sound = [1, 0, 0, 1, 1, 3, 1, 2, 2];
        assert_eq!(decode(&sound).unwrap().regions[0].span, [[3, 1], [5, 2]]);
        assert!((0..sound.len()).all(|len| decode(&sound[..len]).is_err()));
        for (bytes, reason) in [
            (&[1, 7, 0, 1, 1, 3, 1, 2, 2][..], "not in the table"),
            (&[1, 0, 0, 1, 2, 3, 1, 2, 2], "unknown expression"),
            (&[1, 0, 1, 2, 1, 1, 2, 3, 1, 2, 2], "depends on itself"),
            (&[1, 0, 0, 1, 4, 3, 1, 2, 2], "expands to itself"),
            (&[1, 0, 0, 1, 12, 3, 1, 2, 2], "unknown file"),
            (&[1, 0, 0, 1, 56, 3, 1, 2, 2], "unknown kind 7"),
            (&[1, 0, 0, 1, 1, 3, 9, 0, 2], "impossible bounds"),
            (&[1, 0, 0, 1, 1, 3, 1, 2, 2, 0], "longer than its regions"),
        ] {
            assert!(decode(bytes).is_err_and(|error| error.to_string().contains(reason)), "{reason}");
        }
    }
}
