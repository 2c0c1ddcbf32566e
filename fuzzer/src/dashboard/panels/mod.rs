//! Lays the panels out.

mod charts;
mod findings;
mod footer;
mod header;
mod health;
mod page;
mod workers;

use super::monitor::{Snapshot, Target};
use super::view::{Page, View};
use crate::sys::printable;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::Layout;
use ratatui::style::{Color, Style};
use ratatui::text::Span;
use ratatui::widgets::Block;

/// With fewer lines than this the charts are left out, and with fewer still the workers and the health.
const LINES_FOR_CHARTS: u16 = 20;
const LINES_FOR_HEALTH: u16 = 12;

pub fn draw(frame: &mut Frame, snapshot: &Snapshot, view: &mut View) {
    let none = Target::default();
    let target = snapshot.targets.get(view.target).unwrap_or(&none);
    let [top, body, bottom] = Layout::vertical([Length(2), Fill(1), Length(1)]).areas(frame.area());
    header::draw(frame, top, snapshot, target, view);
    footer::draw(frame, bottom, snapshot, view);
    let (colours, height) = (Colours(view.has_colour), frame.area().height);
    match &mut view.page {
        Page::Finding { text, scroll } => view.height = page::draw(frame, body, "Finding", text, scroll),
        Page::Health { scroll } => view.height = page::draw(frame, body, "Health", &health::in_full(target), scroll),
        Page::Help => _ = page::draw(frame, body, "Keys", &page::help(view.role), &mut 0),
        Page::Overview => {
            let charts = if height >= LINES_FOR_CHARTS { (height / 3).min(18) } else { 0 };
            let middle = if height >= LINES_FOR_HEALTH { (height / 6).clamp(4, 8) } else { 0 };
            let [charts, middle, list] = Layout::vertical([Length(charts), Length(middle), Fill(1)]).areas(body);
            let width =
                if workers::shows_nodes(target) { (middle.width / 4 * 3).min(84) } else { (middle.width / 4).max(24) };
            let [workers, health] = Layout::horizontal([Length(width), Fill(1)]).areas(middle);
            charts::draw(frame, charts, target, colours);
            workers::draw(frame, workers, target, snapshot.is_running);
            health::draw(frame, health, target, colours);
            findings::draw(frame, list, snapshot, view);
        }
    }
}

/// Only those of the terminal's own colours that read well on light and on dark, and never a background.
#[derive(Clone, Copy)]
struct Colours(bool);

impl Colours {
    const BAD: Color = Color::Red;
    const DOUBTFUL: Color = Color::Magenta;
    const GOOD: Color = Color::Green;
    const PLAIN: Color = Color::Cyan;

    fn of(self, colour: Color) -> Style {
        if self.0 { Style::new().fg(colour) } else { Style::new() }
    }
}

fn panel(title: &str) -> Block<'static> {
    Block::bordered().title(Span::styled(format!(" {} ", on_one_line(title)), Style::new().bold()))
}

fn on_one_line(text: &str) -> String {
    printable(text).replace(['\n', '\t'], " ")
}

/// Such as `980`, `12.3k` or `456M`.
fn compact(value: f64) -> String {
    match [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(unit, _)| value >= unit * 0.9995) {
        Some((unit, suffix)) => format!("{:.*}{suffix}", usize::from(value < unit * 99.95), value / unit),
        None => format!("{value:.0}"),
    }
}

/// In its two largest units, such as `3h 20m`.
fn span_of(seconds: f64) -> String {
    crate::report::text::time(seconds.max(0.0)).split(' ').take(2).collect::<Vec<_>>().join(" ")
}
