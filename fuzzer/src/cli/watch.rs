//! `squall watch`

use super::{Exit, progress};
use crate::dashboard::{self, Monitor, Role};
use crate::report::text::{self, Reader};
use crate::sys::Stop;
use anyhow::Result;
use std::collections::HashSet;
use std::time::Duration;

/// Without a terminal, a line of progress is printed for each target once in this many ticks.
const TICKS_PER_LINE: usize = 50;
const TICK: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  squall watch -C last-night\n\n\
    Leaving it does not stop the campaign. Without a terminal it prints lines until the campaign stops.")]
pub struct Watch {
    #[command(flatten)]
    source: super::source::Source,
}

impl Watch {
    pub(super) fn run(mut self) -> Result<Exit> {
        let stop = Stop::on_signals()?;
        let mut monitor = Monitor::new(self.source.follow(&stop)?, self.source.campaign.as_option());
        monitor.is_copy = self.source.store.is_some();
        if dashboard::has_terminal() {
            return dashboard::show(monitor, Role::Watching, &stop).map(|()| Exit::Clean);
        }
        let mut told = HashSet::new();
        for tick in 0.. {
            monitor.refresh()?;
            for finding in monitor.findings().filter(|finding| finding.is_live() && told.insert(finding.id.clone())) {
                text::print(&progress::about(finding))?;
            }
            let is_last = !monitor.snapshot.is_running || stop.is_requested();
            for target in monitor.snapshot.targets.iter().filter(|_| is_last || tick % TICKS_PER_LINE == 0) {
                if text::print_to_reader(&format!("{}: {}", target.name, progress::line(&target.progress)))?
                    == Reader::Gone
                {
                    return Ok(Exit::Clean);
                }
            }
            if is_last {
                break;
            }
            std::thread::sleep(TICK);
        }
        Ok(Exit::Clean)
    }
}
