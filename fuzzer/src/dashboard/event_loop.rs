//! The dashboard's main loop: it reads the campaign, draws the panels, and acts on keys.

use super::screen::{Input, Screen};
use super::view::{Action, Page, View};
use super::{Monitor, Role, panels};
use crate::sys::Stop;
use anyhow::Result;
use std::time::{Duration, Instant};

const REFRESH: Duration = Duration::from_millis(500);
/// A request to stop, or a change in the terminal's size, is noticed within this time.
const TICK: Duration = Duration::from_millis(100);

/// Shows the dashboard until the user leaves, the terminal hangs up, or `close` is requested.
pub fn show(mut monitor: Monitor, role: Role, close: &Stop) -> Result<()> {
    let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let (mut view, mut screen, mut refreshed) = (View::new(role, has_colour), Screen::enter()?, None::<Instant>);
    let mut is_stale = true;
    while !close.is_requested() {
        if refreshed.is_none_or(|refreshed| refreshed.elapsed() >= REFRESH) {
            if monitor.refresh()? {
                view.arrange(&monitor.snapshot);
            }
            (refreshed, is_stale) = (Some(Instant::now()), true);
        }
        if std::mem::take(&mut is_stale) {
            screen.draw(|frame| panels::draw(frame, &monitor.snapshot, &mut view))?;
        }
        for input in screen.inputs(TICK) {
            is_stale = true;
            let action = match input {
                Input::Key(key) => view.press(key, &monitor.snapshot),
                Input::Resized => None,
                Input::Gone => return Ok(()),
            };
            let done = match action {
                None => continue,
                Some(Action::Leave) => return Ok(()),
                Some(Action::Show(id)) => monitor.story(&id).map(|text| view.page = Page::Finding { text, scroll: 0 }),
                Some(Action::Mark { id, is_known, note }) => monitor.mark(&id, is_known, note).and_then(|()| {
                    monitor.refresh()?;
                    view.arrange(&monitor.snapshot);
                    if let Page::Finding { text, .. } = &mut view.page {
                        *text = monitor.story(&id)?;
                    }
                    Ok(())
                }),
                Some(Action::Debug(id)) => monitor.debugger(&id).and_then(|command| screen.lend(command)),
            };
            view.message = done.err().map(|error| format!("{error:#}"));
        }
    }
    Ok(())
}

/// Draws a campaign once into a buffer, so that tests can run the drawing code without a terminal.
#[cfg(any(test, fuzzing))]
pub fn draw_offscreen(campaign: crate::store::Campaign) -> Result<()> {
    let (mut monitor, mut view) = (Monitor::new(campaign, String::new()), View::new(Role::Watching, true));
    monitor.refresh()?;
    view.arrange(&monitor.snapshot);
    let mut terminal = ratatui::Terminal::new(ratatui::backend::TestBackend::new(80, 24))?;
    terminal.draw(|frame| panels::draw(frame, &monitor.snapshot, &mut view))?;
    Ok(())
}
