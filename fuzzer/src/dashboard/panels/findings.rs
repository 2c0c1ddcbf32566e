//! The list of findings. Only the visible rows are built.

use super::style::{Colours, compact, on_one_line, panel, span_of};
use crate::dashboard::monitor::{self, Snapshot};
use crate::dashboard::view::{Order, View};
use crate::model::{Severity, State, name_of};
use crate::report::text::number;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::widgets::{Paragraph, Row, Table};

/// Each column, with its width and the least screen width at which it is shown.
const COLUMNS: [(&str, u16, u16); 8] = [
    ("ID", 10, 100),
    ("TARGET", 14, 120),
    ("KIND", 13, 140),
    ("SEVERITY", 8, 0),
    ("STATE", 9, 60),
    ("COUNT", 5, 70),
    ("AGE", 6, 100),
    ("TITLE", 0, 0),
];
/// A finding is called new for this many seconds.
const NEW_FOR: f64 = 60.0;

pub fn draw(frame: &mut Frame, area: Rect, snapshot: &Snapshot, view: &mut View) {
    let open = snapshot.rows.iter().filter(|row| matches!(row.state, State::Open | State::Regressed)).count();
    let order = match view.order {
        Order::Worst => "worst",
        Order::Newest => "newest",
        Order::Commonest => "commonest",
    };
    let matching = if view.filter.is_empty() {
        String::new()
    } else {
        format!(", {} with \"{}\"", number(view.shown.len()), view.filter)
    };
    let block =
        panel(&format!("Findings: {} open of {}{matching}, {order} first", number(open), number(snapshot.rows.len())));
    if view.shown.is_empty() {
        let why = if snapshot.rows.is_empty() { "None yet." } else { "None passes the filter. Esc clears it." };
        return frame.render_widget(Paragraph::new(why).block(block), area);
    }
    view.height = usize::from(area.height.saturating_sub(3)).max(1);
    view.top = view
        .top
        .clamp((view.cursor + 1).saturating_sub(view.height), view.cursor)
        .min(view.shown.len().saturating_sub(view.height));

    let fits =
        COLUMNS.map(|(name, _, needed)| area.width >= needed && (name != "TARGET" || snapshot.targets.len() > 1));
    let visible =
        |cells: [String; 8]| Row::new(cells.into_iter().zip(fits).filter_map(|(cell, fits)| fits.then_some(cell)));
    let taken: u16 = COLUMNS.iter().zip(fits).filter(|(_, fits)| *fits).map(|((_, width, _), _)| width + 1).sum();
    let room = usize::from(area.width.saturating_sub(taken + 1));
    let row = |(place, &index): (usize, &usize)| {
        let monitor::Row { id, target, kind, severity, state, count, first_seen, headline } = &snapshot.rows[index];
        let age = snapshot.now.duration_since(*first_seen).unwrap_or_default().as_secs_f64();
        let is_new = *state == State::Open && age < NEW_FOR;
        let colours = Colours(view.has_colour);
        let style = match (state, severity) {
            (State::Known | State::Fixed, _) => Style::new().dim(),
            (_, Severity::High) => colours.of(Colours::BAD),
            (_, Severity::Medium) => colours.of(Colours::DOUBTFUL),
            (_, Severity::Low) => Style::new(),
        };
        let style = if is_new { style.bold() } else { style };
        let (state, age) = (
            if is_new { "new".into() } else { name_of(state) },
            span_of(age).split(' ').next().unwrap_or_default().into(),
        );
        let cells = [
            id.clone(),
            on_one_line(target),
            name_of(kind),
            name_of(severity),
            state,
            compact(*count as f64),
            age,
            shortened(&on_one_line(headline), room),
        ];
        visible(cells).style(if place == view.cursor { style.reversed() } else { style })
    };
    let widths = COLUMNS
        .iter()
        .zip(fits)
        .filter(|(_, fits)| *fits)
        .map(|((_, width, _), _)| if *width == 0 { Fill(1) } else { Length(*width) });
    let rows = view.shown.iter().enumerate().skip(view.top).take(view.height).map(row);
    let header = visible(COLUMNS.map(|(name, ..)| name.into())).style(Style::new().bold());
    frame.render_widget(Table::new(rows, widths).header(header).block(block), area);
}

/// Shortens a headline by cutting out its middle. The end is kept, because it distinguishes two bugs in one function.
fn shortened(text: &str, room: usize) -> String {
    let characters: Vec<_> = text.chars().collect();
    if characters.len() <= room || room < 8 {
        return text.into();
    }
    let end = room * 2 / 5;
    characters[..room - end - 1].iter().chain(&['…']).chain(&characters[characters.len() - end..]).collect()
}
