//! The footer, which lists the available keys or shows the text that is being typed.

use super::style::{Colours, on_one_line};
use crate::dashboard::monitor::Snapshot;
use crate::dashboard::view::{Page, Prompt, Role, View};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::Line;

pub fn draw(frame: &mut Frame, area: Rect, snapshot: &Snapshot, view: &View) {
    let typed =
        |label: &'static str, text: &str| Line::from(vec![label.bold(), on_one_line(text).into(), " ".reversed()]);
    let keys = |keys: &[(&'static str, &'static str)]| {
        Line::from_iter(keys.iter().flat_map(|(key, what)| [format!(" {key}").bold(), format!(" {what} ").into()]))
    };
    let line = match (&view.prompt, &view.message, &view.page) {
        (Some(Prompt::Filter), ..) => typed(" Filter: ", &view.filter),
        (Some(Prompt::Note { text, .. }), ..) => typed(" Mark as known, with this note: ", text),
        (_, Some(message), _) => {
            Line::styled(format!(" {}", on_one_line(message)), Colours(view.has_colour).of(Colours::BAD))
        }
        (.., Page::Help) => keys(&[("Any key", "back")]),
        (.., Page::Health { .. }) => keys(&[("Esc", "back"), ("↑↓", "scroll")]),
        (.., Page::Finding { .. }) => {
            keys(&[("Esc", "back"), ("↑↓", "scroll"), ("m", "mark"), ("d", "debug"), ("?", "help")])
        }
        (.., Page::Overview) => {
            let leave = ("q", if view.role == Role::Running { "stop" } else { "leave" });
            let all = [
                leave,
                ("?", "help"),
                ("Enter", "show"),
                ("m", "mark"),
                ("d", "debug"),
                ("/", "filter"),
                ("s", "sort"),
                ("Tab", "target"),
            ];
            keys(&all[..all.len() - usize::from(snapshot.targets.len() < 2)])
        }
    };
    frame.render_widget(line, area);
}
