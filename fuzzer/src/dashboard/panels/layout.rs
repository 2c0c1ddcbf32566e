//! Divides the screen among the panels.

use super::style::Colours;
use super::{charts, findings, footer, header, health, page, workers};
use crate::dashboard::monitor::{Snapshot, Target};
use crate::dashboard::view::{Page, View};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::Layout;

/// The heights of terminal below which the charts are left out, and then the panels for workers and health.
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
