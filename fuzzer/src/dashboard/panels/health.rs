//! The health panel, which shows the campaign's warnings and their remedies.

use super::style::{Colours, on_one_line, panel};
use crate::dashboard::monitor::Target;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};

const WELL: &str = "Nothing looks wrong.";

pub fn draw(frame: &mut Frame, area: Rect, target: &Target, colours: Colours) {
    let (title, lines) = match &target.warnings[..] {
        [] => ("Health".into(), vec![Line::styled(WELL, colours.of(Colours::GOOD))]),
        warnings => (
            format!("Health: {}, h shows all", crate::report::text::count(warnings.len(), "warning")),
            warnings
                .iter()
                .map(|warning| Line::styled(format!("! {}", on_one_line(warning)), colours.of(Colours::DOUBTFUL)))
                .collect(),
        ),
    };
    frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: true }).block(panel(&title)), area);
}

pub fn in_full(target: &Target) -> String {
    if target.warnings.is_empty() { WELL.into() } else { target.warnings.join("\n\n") }
}
