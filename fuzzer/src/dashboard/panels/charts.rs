//! The charts of coverage and speed over time.

use super::style::{Colours, compact, panel, span_of};
use crate::dashboard::monitor::Target;
use crate::report::text::number;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::symbols::Marker;
use ratatui::widgets::{Axis, Chart, Dataset, GraphType};

pub fn draw(frame: &mut Frame, area: Rect, target: &Target, colours: Colours) {
    let [left, right] = Layout::horizontal([Constraint::Fill(1); 2]).areas(area);
    let (history, progress) = (&target.history, &target.progress);
    let edges: Vec<_> = history.iter().map(|point| (point.seconds, point.edges as f64)).collect();
    // Speed is averaged over about one column of the chart, because over a shorter time it is mostly noise.
    let stride = history.len().div_ceil(usize::from(right.width).max(1)).max(1);
    let steps = history.iter().step_by(stride).zip(history.iter().step_by(stride).skip(1));
    let speeds = steps.map(|(from, to)| {
        (to.seconds, to.executions.saturating_sub(from.executions) as f64 / (to.seconds - from.seconds))
    });
    let title = format!("Coverage: {} of {} edges", number(progress.edges), number(progress.total_edges));
    chart(frame, left, &title, &edges, progress.elapsed_seconds, colours.of(Colours::GOOD));
    let title = format!("Speed: {} runs a second", number(target.speed as u64));
    chart(frame, right, &title, &speeds.collect::<Vec<_>>(), progress.elapsed_seconds, colours.of(Colours::PLAIN));
}

fn chart(frame: &mut Frame, area: Rect, title: &str, points: &[(f64, f64)], seconds: f64, style: Style) {
    let most = points.iter().fold(1.0, |most, (_, y)| y.max(most));
    let line = Dataset::default().data(points).marker(Marker::Braille).graph_type(GraphType::Line).style(style);
    let chart = Chart::new(vec![line])
        .block(panel(title))
        .x_axis(Axis::default().bounds([0.0, seconds.max(1.0)]).labels(["0".into(), span_of(seconds)]))
        .y_axis(Axis::default().bounds([0.0, most]).labels(["0".into(), compact(most)]));
    frame.render_widget(chart, area);
}
