//! Shows a run's progress, in the dashboard or as plain lines at growing intervals.

use super::faults;
use crate::campaign::Event;
use crate::dashboard::{self, Monitor, Role};
use crate::model::{Finding, Progress, State, name_of};
use crate::report::finding::headline;
use crate::report::text::{self, count, number};
use crate::sys::Stop;
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::thread::JoinHandle;
use std::time::Instant;

/// A run prints at most this many remarks. `squall status` lists them all.
const SHOWN_REMARKS: usize = 5;

pub struct Display {
    rng_seed: u64,
    stop: Stop,
    start: Instant,
    /// For each target, when its next line of progress is due, in seconds from the start.
    due: BTreeMap<String, f64>,
    new: BTreeSet<String>,
    /// The ids of the findings that the baseline has too.
    old: BTreeSet<String>,
    remarks: usize,
    /// The dashboard's data, until the dashboard opens. It opens only once a target has started, so that a failure to
    /// start is printed as plain text.
    monitor: Option<Monitor>,
    dashboard: Option<(JoinHandle<Result<()>>, Stop)>,
    /// The lines to print once the dashboard has closed.
    held: Vec<String>,
}

impl Display {
    pub fn new(rng_seed: u64, monitor: Option<Monitor>, stop: Stop) -> Self {
        Self {
            rng_seed,
            stop,
            start: Instant::now(),
            due: BTreeMap::new(),
            new: BTreeSet::new(),
            old: BTreeSet::new(),
            remarks: 0,
            monitor,
            dashboard: None,
            held: Vec::new(),
        }
    }

    pub fn show(&mut self, target: &str, event: Event) {
        // If the dashboard fails, the campaign goes on without it.
        if self.dashboard.as_ref().is_some_and(|(thread, _)| thread.is_finished()) {
            self.close_dashboard();
        }
        let seconds = self.start.elapsed().as_secs_f64();
        let text = match event {
            Event::Started(progress) => {
                self.due.insert(target.into(), seconds + 1.0);
                self.open_dashboard();
                let reason = progress.mode_reason.iter().map(|reason| format!("\nIt is not rewound, because {reason}"));
                let reason: String = reason.collect();
                format!(
                    "Fuzzing {target} in {} mode: {}, {}, sandbox: {}, --rng-seed {}{reason}",
                    name_of(progress.mode),
                    count(progress.total_edges, "edge"),
                    count(progress.workers, "worker"),
                    progress.sandbox,
                    self.rng_seed
                )
            }
            Event::Progress(_)
                if self.dashboard.is_some() || self.due.get(target).is_some_and(|&due| seconds < due) =>
            {
                return;
            }
            Event::Progress(progress) | Event::Ended(progress) => {
                self.due.insert(target.into(), seconds + seconds.clamp(1.0, 60.0));
                format!("{target}: {}", line(progress))
            }
            Event::Note(note) => format!("Note: {note}"),
            Event::Remark(remark) => {
                self.remarks += 1;
                match self.remarks.cmp(&(SHOWN_REMARKS + 1)) {
                    std::cmp::Ordering::Less => faults::remark(remark),
                    std::cmp::Ordering::Equal => "There are more like these, which `squall status` lists".into(),
                    std::cmp::Ordering::Greater => return,
                }
            }
            Event::Finding(finding) => {
                self.new.insert(finding.id.clone());
                format!("[{seconds:.1}s] {}", news(finding))
            }
            Event::Old(finding) => {
                self.old.insert(finding.id.clone());
                format!("[{seconds:.1}s] The baseline has it too: {}", about(finding))
            }
            Event::Fixed(finding) => format!("[{seconds:.1}s] {}", fix(finding)),
        };
        if self.dashboard.is_some() { self.held.push(text) } else { text::say(&text) }
    }

    fn open_dashboard(&mut self) {
        let Some(monitor) = self.monitor.take() else { return };
        let (close, stop) = (Stop::default(), self.stop.clone());
        let closing = close.clone();
        let thread =
            std::thread::spawn(move || dashboard::show(monitor, Role::Running, &closing).inspect(|()| stop.now()));
        self.dashboard = Some((thread, close));
    }

    fn close_dashboard(&mut self) {
        let Some((thread, close)) = self.dashboard.take() else { return };
        close.now();
        if let Ok(Err(error)) = thread.join() {
            self.held.push(format!("Note: the dashboard failed: {error:#}"));
        }
        self.held.drain(..).for_each(|line| text::say(&line));
    }

    /// Closes the dashboard. Returns the ids of the findings that were new or back after a fix, and the ids of the
    /// findings that the baseline has too.
    pub fn finish(mut self) -> (BTreeSet<String>, BTreeSet<String>) {
        self.close_dashboard();
        (self.new, self.old)
    }
}

pub fn about(finding: &Finding) -> String {
    format!("{} {}: {}", name_of(finding.diagnosis.kind), finding.id, headline(&finding.diagnosis))
}

pub fn news(finding: &Finding) -> String {
    format!("{} {}", if finding.state == State::Regressed { "Regressed:" } else { "New" }, about(finding))
}

pub fn fix(finding: &Finding) -> String {
    format!("Fixed: {}", about(finding))
}

pub fn line(progress: &Progress) -> String {
    let stability = if progress.stability < 0.995 {
        format!(", stability {:.0}%", progress.stability * 100.0)
    } else {
        String::new()
    };
    let slow = if progress.cut_short > 0 {
        format!(", {} cut short", count(progress.cut_short as usize, "slow run"))
    } else {
        String::new()
    };
    let sites = progress.fault_sites.map(|sites| format!(", {}", faults::sites(sites))).unwrap_or_default();
    let replies = progress.replies.map(|replies| format!(", {}", text::replies(replies))).unwrap_or_default();
    format!(
        "{}, {} ({}/s), {}{replies}, corpus {}{sites}{stability}{slow}",
        text::time(progress.elapsed_seconds),
        count(progress.executions as usize, "run"),
        number(progress.executions_per_second as u64),
        count(progress.edges, "edge"),
        number(progress.corpus),
    )
}
