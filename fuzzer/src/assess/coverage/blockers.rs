//! Finds the branches behind which the most code has never run.
//!
//! What a branch hides is the lines that it leads to, and those of the functions that never ran and are named there.

use super::llvm::{Function, Lines};
use crate::model::{Blocker, Frame};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

pub const KEPT: usize = 50;
const CODE: u64 = 0;
const EXPANSION: u64 = 1;

/// A line and a column, from 1.
type Place = [u64; 2];
type Span = [Place; 2];

/// A function, with all of its instantiations together.
#[derive(Default)]
struct Body {
    name: String,
    count: u64,
    regions: BTreeMap<Span, u64>,
    /// How often each was true, and false. One in a macro goes by where that is used, and its number there.
    branches: BTreeMap<(Span, usize), [u64; 2]>,
}

fn span(numbers: &[u64]) -> Span {
    [[numbers[0], numbers[1]], [numbers[2], numbers[3]]]
}

fn bodies(functions: &[Function]) -> BTreeMap<(&Path, Span), Body> {
    let mut bodies = BTreeMap::<_, Body>::new();
    for function in functions {
        let own = Vec::from_iter(function.regions.iter().filter(|region| region[5] == 0 && region[7] == CODE));
        let (Some(file), Some(start), Some(end)) = (
            function.filenames.first(),
            own.iter().map(|region| span(*region)[0]).min(),
            own.iter().map(|region| span(*region)[1]).max(),
        ) else {
            continue;
        };
        let body = bodies.entry((&**file, [start, end])).or_default();
        let symbol = function.name.rsplit([':', ';']).next().unwrap_or_default();
        body.name =
            Frame { function: addr2line::demangle_auto(symbol.into(), None).into(), ..Frame::default() }.name().into();
        body.count = body.count.saturating_add(function.count);
        for region in own {
            let count = body.regions.entry(span(region)).or_default();
            *count = count.saturating_add(region[4]);
        }
        for (index, branch) in function.branches.iter().enumerate() {
            let user = |&(_, file): &(Span, u64)| {
                function
                    .regions
                    .iter()
                    .find(|region| region[7] == EXPANSION && region[6] == file && file != 0)
                    .map(|region| (span(region), region[5]))
            };
            let place = std::iter::successors(Some((span(branch), branch[6])), user).last().unwrap_or_default().0;
            let counts = body.branches.entry((place, if branch[6] == 0 { 0 } else { index + 1 })).or_default();
            *counts = [0, 1].map(|way| counts[way].saturating_add(branch[4 + way]));
        }
    }
    bodies
}

struct Source<'a> {
    text: Vec<Vec<u8>>,
    lines: &'a Lines,
}

impl Source<'_> {
    fn at(&self, [[first, from], [last, to]]: Span) -> String {
        let part = |line: u64| {
            let text = self.text.get(line as usize - 1)?;
            text.get(
                if line == first { from as usize - 1 } else { 0 }..if line == last {
                    text.len().min(to as usize - 1)
                } else {
                    text.len()
                },
            )
        };
        String::from_utf8_lossy(&Vec::from_iter((first.max(1)..=last).filter_map(part)).join(&b' ')).into()
    }

    fn unrun(&self, [start, end]: Span) -> impl Iterator<Item = u32> {
        self.lines
            .counts
            .range(start[0] as u32..=end[0].max(start[0]) as u32)
            .filter(|(_, count)| **count == 0)
            .map(|(line, _)| *line)
    }

    fn words(&self, span: Span) -> Vec<String> {
        self.at(span)
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .filter(|word| !word.is_empty())
            .map(String::from)
            .collect()
    }
}

/// The worst first.
pub fn find(functions: &[Function], lines: &BTreeMap<PathBuf, Lines>) -> Vec<Blocker> {
    let read = |path| std::fs::read(path).unwrap_or_default().split(|&byte| byte == b'\n').map(Vec::from).collect();
    let sources =
        HashMap::<_, _>::from_iter(lines.iter().map(|(path, lines)| (&**path, Source { text: read(path), lines })));
    let mut bodies = bodies(functions);
    bodies.retain(|(file, _), _| sources.contains_key(file));
    let mut unrun = HashMap::<&str, (usize, BTreeSet<String>)>::new();
    for ((file, span), body) in bodies.iter().filter(|(_, body)| body.count == 0) {
        let name = body
            .name
            .split('<')
            .find(|part| !part.is_empty())
            .and_then(|name| name.rsplit("::").next())
            .unwrap_or_default();
        // Of several with one name, a call leads to only one.
        unrun
            .entry(name)
            .or_insert_with(|| (sources[file].unrun(*span).count(), sources[file].words(*span).into_iter().collect()));
    }
    let behind = |mut named: Vec<String>| {
        let mut seen = BTreeMap::new();
        while let Some(name) = named.pop() {
            if let Some((lines, more)) = unrun.get(&*name).filter(|_| !seen.contains_key(&name)) {
                named.extend(more.iter().filter(|name| unrun.contains_key(&***name)).cloned());
                seen.insert(name, *lines);
            }
        }
        (seen.values().sum::<usize>(), seen.len())
    };
    let mut blockers = Vec::new();
    for ((file, _), body) in bodies.iter().filter(|(_, body)| body.count > 0) {
        let source = &sources[file];
        for ((place, taken), regions) in gates(body, source) {
            let own = BTreeSet::from_iter(regions.iter().flat_map(|&region| source.unrun(region))).len();
            let (further, hidden_functions) = behind(regions.iter().flat_map(|&region| source.words(region)).collect());
            let squeezed = |span| Vec::from_iter(source.at(span).split_whitespace()).join(" ");
            blockers.push(Blocker {
                file: file.into(),
                line: place[0][0] as u32,
                function: body.name.clone(),
                source: squeezed([[place[0][0], 1], [place[0][0], u32::MAX.into()]]),
                condition: taken.map(|_| squeezed(place)),
                // A macro may negate the branch inside it.
                never: taken.filter(|_| body.branches.contains_key(&(place, 0))).map(|taken| !taken),
                hidden_lines: own + further,
                hidden_functions,
            });
        }
    }
    blockers.retain(|blocker| blocker.hidden_lines > 0);
    blockers.sort_by_key(|blocker| std::cmp::Reverse(blocker.hidden_lines));
    blockers
}

/// The regions that never ran, by the branch before each and the one way that it went. Rust has no branches, and there
/// it is the region's own start.
fn gates(body: &Body, source: &Source) -> BTreeMap<(Span, Option<bool>), Vec<Span>> {
    let (mut gates, mut end, mut last) = (BTreeMap::<_, Vec<_>>::new(), [0; 2], None);
    let blocks =
        Vec::from_iter(body.regions.keys().filter(|[start, _]| source.at([*start, [start[0], start[1] + 1]]) == "{"));
    let mut regions = Vec::from_iter(&body.regions);
    regions.sort_by_key(|([start, end], _)| (*start, std::cmp::Reverse(*end)));
    for (&region, &count) in regions {
        if count > 0 || region[1] <= end {
            last = last.filter(|_| count == 0);
            continue;
        }
        let leads_there = |((branch, _), counts): &(&(Span, usize), &[u64; 2])| {
            let is_in_another_block =
                blocks.iter().any(|[start, end]| *start < branch[0] && branch[1] <= *end && *end <= region[0]);
            branch[0] <= region[0] && (counts[0] == 0) != (counts[1] == 0) && !is_in_another_block
        };
        let branch =
            body.branches.iter().rev().find(leads_there).map(|((branch, _), counts)| (*branch, Some(counts[0] > 0)));
        let gate = branch.or(last).unwrap_or((region, None));
        gates.entry(gate).or_default().push(region);
        (end, last) = (region[1], Some(gate));
    }
    gates
}
