//! Turns the counts of nested regions into a count for each line, by `llvm-cov`'s rules.
//!
//! The regions are first flattened into steps: the positions at which another region becomes the innermost. A line's
//! count is then the largest of the count that reaches it from the line above and those of the regions that start on it.

use super::mapping::{Kind, Position, Region, Span};
use std::cmp::Reverse;
use std::ops::Range;

#[derive(Clone, Copy)]
struct Area {
    span: Span,
    kind: Kind,
    count: u64,
}

struct Step {
    line: u32,
    /// `None` where no code follows.
    count: Option<u64>,
    /// Whether a region other than a gap starts here. Otherwise a gap starts, or an enclosing region resumes.
    is_start: bool,
    is_gap: bool,
}

#[derive(Default)]
struct Sweep {
    steps: Vec<Step>,
    /// The areas that contain the current position, outermost first.
    open: Vec<Area>,
}

/// The lines that have code, in order and in runs with the same count. All the regions must be in one source file.
pub fn count<'a>(regions: impl Iterator<Item = (&'a Region, u64)>) -> Vec<(Range<u32>, u64)> {
    let (areas, mut sweep) = (areas(regions), Sweep::default());
    for (index, &area) in areas.iter().enumerate() {
        sweep.close_until(Some(area.span[0]));
        sweep.open(area, areas.get(index + 1));
    }
    sweep.close_until(None);

    let (mut runs, mut above) = (Vec::new(), None::<&Step>);
    for steps in sweep.steps.chunk_by(|a, b| a.line == b.line) {
        let (line, carried) = (steps[0].line, above.and_then(|step| step.count));
        runs.extend(above.zip(carried).map(|(above, count)| (above.line + 1..line, count)));
        let started = steps.iter().filter(|step| step.is_start && !step.is_gap).filter_map(|step| step.count).max();
        let starts_with_skipped = steps[0].is_start && steps[0].count.is_none();
        if steps.iter().any(|step| step.is_start && step.count.is_some()) || carried.is_some() && !starts_with_skipped {
            runs.push((line..line + 1, carried.max(started).unwrap_or(0)));
        }
        above = steps.last();
    }
    runs
}

/// Sorts the regions, outer before inner, and merges those with the same span, as the uses of a macro or a template have.
fn areas<'a>(regions: impl Iterator<Item = (&'a Region, u64)>) -> Vec<Area> {
    let mut areas = Vec::from_iter(regions.map(|(region, count)| Area { span: region.span, kind: region.kind, count }));
    areas.sort_by_key(|area| (area.span[0], Reverse(area.span[1]), area.kind));
    areas.dedup_by(|later, kept| {
        // Code and an expansion with the same span are two views of the same runs, so only like kinds add up.
        if (later.span, later.kind) == (kept.span, kept.kind) {
            kept.count = kept.count.wrapping_add(later.count);
        }
        later.span == kept.span
    });
    areas
}

impl Sweep {
    /// From `position` on, `area` is the innermost.
    fn step(&mut self, position: Position, area: Area, is_start: bool) {
        let count = (area.kind != Kind::Skipped).then_some(area.count);
        if is_start || self.steps.last().is_none_or(|last| last.is_start || last.count != count) {
            self.steps.push(Step { line: position[0], count, is_start, is_gap: area.kind == Kind::Gap });
        }
    }

    fn step_out_of_code(&mut self, position: Position, is_start: bool) {
        self.steps.push(Step { line: position[0], count: None, is_start, is_gap: false });
    }

    fn open(&mut self, area: Area, next: Option<&Area>) {
        let ([start, end], is_start, outer) = (area.span, area.kind != Kind::Gap, self.open.last().copied());
        if start < end {
            if next.is_none_or(|next| next.span[0] != start) {
                self.step(start, area, is_start);
            }
            self.open.push(area);
        } else if next.is_some() && area.kind != Kind::Skipped {
            // An empty region takes the count of the region around it.
            self.step(start, outer.unwrap_or(area), is_start);
        } else {
            self.step_out_of_code(start, is_start);
            outer.into_iter().for_each(|outer| self.step(start, outer, false));
        }
    }

    /// Closes the areas that end at or before `limit`, where the next area starts. Without a limit it closes them all.
    fn close_until(&mut self, limit: Option<Position>) {
        let mut closed = Vec::from_iter(self.open.extract_if(.., |area| limit.is_none_or(|at| area.span[1] <= at)));
        closed.sort_by_key(|area| area.span[1]);
        let innermost = closed.chunk_by(|a, b| a.span[1] == b.span[1]).filter_map(|same_end| same_end.last().copied());
        let mut innermost = innermost.peekable();
        while let Some(end) = innermost.next().map(|area| area.span[1]).filter(|&end| Some(end) != limit) {
            match innermost.peek().or(self.open.last()) {
                Some(&resumed) => self.step(end, resumed, false),
                None => self.step_out_of_code(end, false),
            }
        }
    }
}
