//! The progress line. On a terminal it is redrawn in place; elsewhere it is printed ever more rarely.

use super::text::{self, count, number};
use crate::campaign::Event;
use crate::model::{Finding, Progress, State, name_of};
use crate::sys::printable;
use std::collections::BTreeMap;
use std::io::{IsTerminal, Write, stderr};

const REDRAW_SECONDS: f64 = 0.2;
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Display {
    rng_seed: u64,
    is_terminal: bool,
    start: std::time::Instant,
    /// For each target, when its line is next due, in seconds from the start.
    due: BTreeMap<String, f64>,
}

impl Display {
    pub fn new(rng_seed: u64) -> Self {
        let is_terminal = stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { rng_seed, is_terminal, start: std::time::Instant::now(), due: BTreeMap::new() }
    }

    pub fn show(&mut self, target: &str, event: Event) {
        let seconds = self.start.elapsed().as_secs_f64();
        let about = |finding: &Finding| {
            format!("{} {}: {}", name_of(finding.diagnosis.kind), finding.id, finding.diagnosis.title)
        };
        let text = match event {
            Event::Started(progress) => {
                self.due.insert(target.into(), seconds + if self.is_terminal { 0.0 } else { 1.0 });
                format!(
                    "Fuzzing {target} in {} mode: {}, {}, sandbox: {}, --rng-seed {}",
                    name_of(progress.mode),
                    count(progress.total_edges, "edge"),
                    count(progress.workers, "worker"),
                    progress.sandbox,
                    self.rng_seed
                )
            }
            Event::Progress(_) if self.due.get(target).is_some_and(|&due| seconds < due) => return,
            // Several targets cannot share one line.
            Event::Progress(progress) if self.is_terminal && self.due.len() == 1 => {
                self.due.insert(target.into(), seconds + REDRAW_SECONDS);
                // Wrapping is turned off while it is written, so a narrow terminal cuts it short.
                let _ = write!(stderr(), "{CLEAR_LINE}\x1b[?7l{}\x1b[?7h", printable(&line(progress)));
                return;
            }
            Event::Progress(progress) | Event::Ended(progress) => {
                self.due.insert(target.into(), seconds + seconds.clamp(1.0, 60.0));
                format!("{target}: {}", line(progress))
            }
            Event::Note(note) => format!("Note: {note}"),
            Event::Finding(finding) if finding.state == State::Regressed => {
                format!("[{seconds:.1}s] Regressed: {}", about(finding))
            }
            Event::Finding(finding) => format!("[{seconds:.1}s] New {}", about(finding)),
            Event::Fixed(finding) => format!("[{seconds:.1}s] Fixed: {}", about(finding)),
        };
        self.finish();
        text::say(&text);
    }

    pub fn finish(&self) {
        if self.is_terminal {
            let _ = write!(stderr(), "{CLEAR_LINE}");
        }
    }
}

fn line(progress: &Progress) -> String {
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
    format!(
        "{}, {} runs ({}/s), {}, corpus {}{stability}{slow}",
        text::time(progress.elapsed_seconds),
        number(progress.executions),
        number(progress.executions_per_second as u64),
        count(progress.edges, "edge"),
        number(progress.corpus),
    )
}
