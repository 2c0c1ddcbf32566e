//! Each worker's speed. Where they do not all fit, the slowest are shown.

use super::style::{compact, on_one_line, panel};
use crate::dashboard::monitor::Target;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;

pub fn shows_nodes(target: &Target) -> bool {
    target.worker_speeds.is_empty() && !target.progress.nodes.is_empty()
}

pub fn draw(frame: &mut Frame, area: Rect, target: &Target, is_running: bool) {
    if shows_nodes(target) {
        let lines = Vec::from_iter(
            target.progress.nodes.iter().map(|node| Line::from(on_one_line(&crate::report::text::node(node)))),
        );
        let title = format!("Nodes: {}", lines.len());
        return frame.render_widget(Paragraph::new(lines).block(panel(&title)), area);
    }
    let mut workers: Vec<_> = target.worker_speeds.iter().copied().zip(1..).collect();
    let fastest = target.worker_speeds.iter().copied().fold(1.0, f64::max);
    let are_some_hidden = workers.len() > usize::from(area.height.saturating_sub(2));
    if are_some_hidden {
        workers.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
    let room = f64::from(area.width.saturating_sub(15));
    let line = |(speed, number): (f64, u32)| match speed {
        _ if !is_running => Line::from(format!("{number:3} stopped")),
        0.0 if target.progress.cores.is_some() => Line::from(format!("{number:3} resting")),
        0.0 => Line::from(format!("{number:3} on a slow input")),
        _ => Line::from(format!(
            "{number:3} {:>6}/s {}",
            compact(speed),
            "■".repeat((speed / fastest * room).round() as usize)
        )),
    };
    let title = format!("{} {}", if are_some_hidden { "Slowest of" } else { "Workers:" }, target.progress.workers);
    frame.render_widget(Paragraph::new(Vec::from_iter(workers.into_iter().map(line))).block(panel(&title)), area);
}
