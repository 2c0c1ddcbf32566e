//! The colours, borders and short forms of numbers that the panels share.

use crate::sys::printable;
use ratatui::style::{Color, Style};
use ratatui::text::Span;
use ratatui::widgets::Block;

/// Whether colour is on. The dashboard uses only those standard colours that are legible on both light and dark
/// terminals, and never sets a background.
#[derive(Clone, Copy)]
pub struct Colours(pub bool);

impl Colours {
    pub const BAD: Color = Color::Red;
    pub const DOUBTFUL: Color = Color::Magenta;
    pub const GOOD: Color = Color::Green;
    pub const PLAIN: Color = Color::Cyan;

    pub fn of(self, colour: Color) -> Style {
        if self.0 { Style::new().fg(colour) } else { Style::new() }
    }
}

pub fn panel(title: &str) -> Block<'static> {
    Block::bordered().title(Span::styled(format!(" {} ", on_one_line(title)), Style::new().bold()))
}

pub fn on_one_line(text: &str) -> String {
    printable(text).replace(['\n', '\t'], " ")
}

/// A number in short form, such as `980`, `12.3k` or `456M`.
pub fn compact(value: f64) -> String {
    match [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(unit, _)| value >= unit * 0.9995) {
        Some((unit, suffix)) => format!("{:.*}{suffix}", usize::from(value < unit * 99.95), value / unit),
        None => format!("{value:.0}"),
    }
}

/// A time in its two largest units, such as `3h 20m`.
pub fn span_of(seconds: f64) -> String {
    crate::report::text::time(seconds.max(0.0)).split(' ').take(2).collect::<Vec<_>>().join(" ")
}
