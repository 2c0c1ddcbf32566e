//! Finds the branches behind which the most code has never run.
//!
//! A branch hides the lines that it leads to. It also hides every function that never ran and is named on those lines,
//! or in another function that it hides.

use super::llvm::{Function, Kind, Lines, Span};
use crate::model::{Blocker, Frame};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

/// A function, with the counts of all its instantiations added up.
#[derive(Default)]
struct Body {
    name: String,
    count: u64,
    regions: BTreeMap<Span, u64>,
    /// How often each branch was true, and how often false. The key is the branch's span and 0. For a branch inside a
    /// macro it is the span of the macro's use, and a number that tells the macro's branches apart.
    branches: BTreeMap<(Span, usize), [u64; 2]>,
}

fn bodies<'a>(functions: &[Function<'a>]) -> BTreeMap<(&'a Path, Span), Body> {
    let mut bodies = BTreeMap::<_, Body>::new();
    for function in functions {
        let Some(main_file) = function.mapping.main_file() else { continue };
        let own = Vec::from_iter(
            function.regions().filter(|(region, _)| region.file == main_file && region.kind == Kind::Code),
        );
        let bounds = |side: usize| own.iter().map(move |(region, _)| region.span[side]);
        let (Some(start), Some(end)) = (bounds(0).min(), bounds(1).max()) else { continue };
        let body = bodies.entry((&*function.mapping.files[main_file], [start, end])).or_default();
        let symbol = function.name.rsplit([':', ';']).next().unwrap_or_default();
        body.name =
            Frame { function: addr2line::demangle_auto(symbol.into(), None).into(), ..Frame::default() }.name().into();
        body.count = body.count.saturating_add(function.calls());
        for (region, more) in own {
            let count = body.regions.entry(region.span).or_default();
            *count = count.saturating_add(more);
        }
        for (number, (branch, more)) in (1..).zip(function.branches()) {
            let (_, span) = function.mapping.outwards(branch.file, branch.span).last().unwrap_or_default();
            let counts = body.branches.entry((span, if branch.file == main_file { 0 } else { number })).or_default();
            *counts = [0, 1].map(|way| counts[way].saturating_add(more[way]));
        }
    }
    bodies
}

struct Source<'a> {
    text: Vec<Vec<u8>>,
    lines: &'a Lines,
}

impl Source<'_> {
    /// The text of a span, on one line.
    fn at(&self, [[first, from], [last, to]]: Span) -> String {
        let part = |line: u32| {
            let text = self.text.get(line as usize - 1)?;
            let start = if line == first { from.saturating_sub(1) as usize } else { 0 };
            let end = if line == last { text.len().min(to.saturating_sub(1) as usize) } else { text.len() };
            text.get(start..end)
        };
        String::from_utf8_lossy(&Vec::from_iter((first.max(1)..=last).filter_map(part)).join(&b' ')).into()
    }

    /// The lines of a span that have code and never ran.
    fn unrun(&self, [start, end]: Span) -> impl Iterator<Item = u32> {
        self.lines
            .counts
            .range(start[0]..=end[0].max(start[0]))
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

/// Returns the blockers in the files that `lines` has, starting with the one that hides the most.
pub fn find(functions: &[Function], lines: &BTreeMap<&Path, Lines>) -> Vec<Blocker> {
    let read = |path| std::fs::read(path).unwrap_or_default().split(|&byte| byte == b'\n').map(Vec::from).collect();
    let sources =
        HashMap::<_, _>::from_iter(lines.iter().map(|(&path, lines)| (path, Source { text: read(path), lines })));
    let mut bodies = bodies(functions);
    bodies.retain(|(file, _), _| sources.contains_key(file));
    // For the name of each function that never ran: how many lines it has, and the words in it.
    let mut unrun = HashMap::<&str, (usize, BTreeSet<String>)>::new();
    for ((file, span), body) in bodies.iter().filter(|(_, body)| body.count == 0) {
        let name = body
            .name
            .split('<')
            .find(|part| !part.is_empty())
            .and_then(|name| name.rsplit("::").next())
            .unwrap_or_default();
        // A call leads to only one of the functions with a name, so only the first is counted.
        unrun
            .entry(name)
            .or_insert_with(|| (sources[file].unrun(*span).count(), sources[file].words(*span).into_iter().collect()));
    }
    // How many lines and functions that never ran are reached from these names.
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
                line: place[0][0],
                function: body.name.clone(),
                source: squeezed([[place[0][0], 1], [place[0][0], u32::MAX]]),
                condition: taken.map(|_| squeezed(place)),
                // A macro may negate the branch inside it, so the missing value is given only for other branches.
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

/// Groups the regions that never ran by what kept them from running: the span of the nearest branch before them that
/// only went one way, and the value that it always had. Rust's mapping has no branches, so there the key is the span of
/// the first region in a row that never ran.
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
