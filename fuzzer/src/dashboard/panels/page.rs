//! A page of text that takes the place of the overview.

use super::style::panel;
use crate::dashboard::view::Role;
use crate::sys::printable;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

/// Draws a page of text. Limits `scroll` to the text's length, and returns the number of visible lines.
pub fn draw(frame: &mut Frame, area: Rect, title: &str, text: &str, scroll: &mut usize) -> usize {
    let (width, height) = (usize::from(area.width.saturating_sub(2)), usize::from(area.height.saturating_sub(2)));
    let text = printable(text).replace('\t', "    ");
    let lines: Vec<_> = text.lines().flat_map(|line| wrap(line, width)).collect();
    *scroll = lines.len().saturating_sub(height).min(*scroll);
    let end = lines.len().min(*scroll + height);
    let place = if lines.len() > height {
        format!(": lines {} to {end} of {}", *scroll + 1, lines.len())
    } else {
        String::new()
    };
    let shown: Vec<_> = lines[*scroll..end].iter().copied().map(Line::from).collect();
    frame.render_widget(Paragraph::new(shown).block(panel(&format!("{title}{place}"))), area);
    height.max(1)
}

/// Wraps a line. It breaks at a space if there is one in the second half of the width.
fn wrap(mut line: &str, width: usize) -> Vec<&str> {
    let mut parts = Vec::new();
    loop {
        let mut used = 0;
        let overflows = |(at, character): &(usize, char)| {
            used += Span::raw(&line[*at..*at + character.len_utf8()]).width();
            used > width && *at > 0
        };
        let Some((end, _)) = line.char_indices().find(overflows) else { break };
        let (part, rest) =
            line.split_at(line[..end].rfind(' ').filter(|&space| space > end / 2).map_or(end, |space| space + 1));
        parts.push(part);
        line = rest;
    }
    parts.push(line);
    parts
}

pub fn help(role: Role) -> String {
    let leave = if role == Role::Running {
        "stop the campaign. The same command resumes it"
    } else {
        "leave. The campaign goes on"
    };
    format!(
        "Up, Down, j, k     pick a finding, or scroll. Also PgUp, PgDn, Home, End
Enter              show the finding in full
m                  mark it as known, with a note, or as open again
d                  debug it in gdb, stopped where it fails
/                  filter by words in the id, kind, severity, state or title
s                  sort: worst, newest or commonest first
h                  show every health warning in full
Tab                chart the next target
Esc                go back, or clear the filter
q, Ctrl-C          {leave}

edges              the branches of the target that inputs have reached
fault sites        the calls that were made to fail, of those reached
stability          the share of the edges that behave the same in every run
twin               the share of the time that goes to the sanitizers"
    )
}
