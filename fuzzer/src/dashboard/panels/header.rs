//! The header, which names the target and gives its main statistics.

use super::style::{Colours, compact, on_one_line, span_of};
use crate::dashboard::monitor::{Snapshot, Target};
use crate::dashboard::view::View;
use crate::model::name_of;
use crate::report::text::number;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span, Text};

pub fn draw(frame: &mut Frame, area: Rect, snapshot: &Snapshot, target: &Target, view: &View) {
    let progress = &target.progress;
    let (state, colour) = if snapshot.is_running { ("running", Colours::GOOD) } else { ("stopped", Colours::DOUBTFUL) };
    let which = match snapshot.targets.len() {
        0 | 1 => String::new(),
        count => format!(" ({} of {count})", view.target + 1),
    };
    let first = Line::from(vec![
        format!(" {}{which}  ", on_one_line(&target.name)).bold(),
        Span::styled(state, Colours(view.has_colour).of(colour).bold()),
        format!(
            "  {}  {} mode  twin {:.0}%  sandbox: {}",
            span_of(progress.elapsed_seconds),
            name_of(progress.mode),
            progress.twin_share * 100.0,
            on_one_line(&progress.sandbox)
        )
        .into(),
    ]);
    let last_edge = match progress.last_edge_seconds {
        0.0 => "-".into(),
        last => format!("{} ago", span_of(progress.elapsed_seconds - last)),
    };
    let figures = [
        (" runs ", compact(progress.executions as f64)),
        ("  corpus ", number(progress.corpus)),
        ("  last new edge ", last_edge),
    ];
    let stability = ("  stability ", format!("{:.0}%", progress.stability * 100.0));
    let sites = progress
        .fault_sites
        .map(|sites| ("  fault sites ", format!("{}/{}", number(sites.tried), number(sites.reached))));
    let replies = progress
        .replies
        .into_iter()
        .flat_map(|replies| [("  states ", number(replies.states)), ("  transitions ", number(replies.transitions))]);
    let mut width = 0;
    let fits = |(name, value): &(&str, String)| {
        width += name.len() + value.len();
        width <= usize::from(area.width)
    };
    let second = Line::from_iter(
        figures
            .into_iter()
            .chain(replies)
            .chain(sites)
            .chain([stability])
            .take_while(fits)
            .flat_map(|(name, value)| [name.into(), value.bold()]),
    );
    frame.render_widget(Text::from(vec![first, second]), area);
}
