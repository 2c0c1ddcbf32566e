//! The main thread's work for one target: it adds up the workers' statistics, reports new findings, and carries out
//! requests from the inbox.

use super::finding_hook;
use super::requests::carry_out;
use super::run::{Event, RunOptions};
use super::running_target::RunningTarget;
use super::suppressions::Suppressions;
use crate::model::{FaultProgress, NodeProgress, Progress, name_of};
use crate::sys::Stop;
use crate::triage::News;
use anyhow::Result;
use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::Instant;

const MAX_NOTES: usize = 50;
/// The user gets a note if the search over faults has reached no fault site after this long.
const NO_SITES_SECONDS: f64 = 10.0;
pub(super) const MAX_REMARKS: usize = 500;

pub(super) struct Watcher<'a> {
    target: &'a RunningTarget,
    news: Receiver<News>,
    now: Progress,
    /// The keys of the remarks that have been logged.
    remarks: HashSet<String>,
    suppressions: Suppressions<'a>,
    has_reported_start: bool,
    logged: Instant,
    /// The core-seconds that the target has used, and the time up to which they are counted.
    core_seconds: (f64, f64),
}

impl<'a> Watcher<'a> {
    pub fn new(target: &'a RunningTarget, news: Receiver<News>, options: &'a RunOptions) -> Result<Self> {
        Ok(Self {
            now: Progress { sandbox: name_of(options.sandbox), ..Progress::default() },
            remarks: target.folder.remarks().read()?.into_iter().map(|remark| remark.key).collect(),
            // The baseline gets a `Stop` that is never requested, so that a finding from the run's last moment is still
            // checked against it.
            suppressions: Suppressions::new(
                &options.extras.known,
                options.extras.baseline.as_deref(),
                &target.launch,
                &Stop::default(),
            )?,
            has_reported_start: false,
            logged: Instant::now(),
            core_seconds: (0.0, 0.0),
            target,
            news,
        })
    }

    /// How long this run has gone without a new edge, or `None` if the target has not started.
    pub fn quiet_seconds(&self) -> Option<f64> {
        self.has_reported_start
            .then(|| self.now.elapsed_seconds - self.now.last_edge_seconds.max(self.target.before.elapsed_seconds))
    }

    pub fn tell_last_notes(&self, tell: &mut dyn FnMut(&str, Event)) {
        for news in self.news.try_iter() {
            if let News::Note(note) = news {
                tell(&self.target.folder.name(), Event::Note(&note));
            }
        }
    }

    /// Collects the workers' statistics and news, and acts on them.
    pub fn update(
        &mut self,
        options: &RunOptions,
        stop: &Stop,
        is_last: bool,
        tell: &mut dyn FnMut(&str, Event),
    ) -> Result<()> {
        let (name, tallies) = (self.target.folder.name(), self.target.exchange.tallies());
        let slowest = tallies
            .iter()
            .filter_map(|tally| Some((tally.mode?, tally.mode_reason.clone())))
            .max_by_key(|(_, reason)| reason.is_some());
        let (Some(started), Some((mode, mode_reason))) = (self.target.started.get(), slowest) else { return Ok(()) };
        if let Some(reason) = mode_reason.as_ref().filter(|_| self.has_reported_start && mode != self.now.mode) {
            tell(&name, Event::Note(&format!("{name} now runs in {} mode, because {reason}", name_of(mode))));
        }
        let seconds = started.elapsed().as_secs_f64();
        let executions: u64 = tallies.iter().map(|tally| tally.executions).sum();
        let twin_seconds: f64 = tallies.iter().map(|tally| tally.twin_seconds).sum();
        let best = tallies.iter().max_by_key(|tally| (tally.edges, tally.total_edges)).cloned().unwrap_or_default();
        // While a resumed corpus is being replayed, the count of edges is still catching up.
        let known_edges = if self.target.is_rebuilt { 0 } else { self.target.before.edges };
        let last_edge_seconds = match best.edges > self.now.edges.max(known_edges) {
            true => self.target.before.elapsed_seconds + seconds,
            false => self.now.last_edge_seconds.max(self.target.before.last_edge_seconds),
        };
        let ((reached, tried), most) = (self.target.exchange.tried_faults.counts(), self.target.workers);
        let cores = self.target.exchange.cores.load(Relaxed).min(most);
        let workers = self.now.workers.max(cores).max(1);
        self.core_seconds = (self.core_seconds.0 + cores as f64 * (seconds - self.core_seconds.1), seconds);
        let node = self.target.node.lock().unwrap().clone();
        self.now = Progress {
            mode,
            mode_reason,
            executions: self.target.before.executions + executions,
            elapsed_seconds: self.target.before.elapsed_seconds + seconds,
            last_edge_seconds,
            worker_executions: (0..workers)
                .map(|first| tallies.iter().skip(first).step_by(most).map(|tally| tally.executions).sum())
                .collect(),
            fault_sites: self.target.launch.spec.faults.is_on().then_some(FaultProgress { reached, tried }),
            replies: self
                .target
                .launch
                .spec
                .feed
                .endpoint
                .as_ref()
                .and(tallies.iter().map(|tally| tally.replies).max()),
            findings_so_far: self.target.recorder.findings().all().count(),
            corpus: self.target.corpus_size.load(Relaxed),
            edges: best.edges.max(known_edges),
            total_edges: best.total_edges,
            executions_per_second: executions as f64 / seconds,
            mean_length: tallies.iter().map(|tally| tally.input_bytes).sum::<u64>() as f64 / executions.max(1) as f64,
            cut_short: tallies.iter().map(|tally| tally.cut_short).sum(),
            stability: 1.0 - best.unstable_edges as f64 / best.edges.max(1) as f64,
            twin_share: twin_seconds / self.core_seconds.0.max(twin_seconds).max(1e-9),
            workers,
            cores: (cores < workers).then_some(cores),
            nodes: Vec::from_iter(node.map(|(node, synced)| NodeProgress {
                seconds_since_sync: synced.map(|synced| synced.elapsed().as_secs_f64()),
                executions_per_second: executions as f64 / seconds,
                ..node
            })),
            twin_speed: tallies.iter().map(|tally| tally.twin_runs).sum::<u64>() as f64 / twin_seconds.max(1e-9),
            ..std::mem::take(&mut self.now)
        };
        let is_first = !std::mem::replace(&mut self.has_reported_start, true);
        if is_first {
            tell(&name, Event::Started(&self.now));
        }
        if reached == 0 && !self.target.launch.spec.faults.kinds.is_empty() && (is_last || seconds > NO_SITES_SECONDS) {
            self.target.recorder.note(
                "no call was reached that could be made to fail. Check --faults and its patterns. A harness's own calls are \
                 left alone unless --faults-only names it",
            );
        }
        self.target.progress.lock().unwrap().clone_from(&self.now);
        let mut new = Vec::new();
        for news in self.news.try_iter() {
            match news {
                News::Note(note) if self.now.notes.contains(&note) || self.now.notes.len() >= MAX_NOTES => {}
                News::Note(note) => {
                    tell(&name, Event::Note(&note));
                    self.now.notes.push(note);
                }
                News::Remark(remark) => {
                    if self.remarks.len() < MAX_REMARKS && self.remarks.insert(remark.key.clone()) {
                        self.target.folder.remarks().append(std::slice::from_ref(&remark), false)?;
                        tell(&name, Event::Remark(&remark));
                    }
                }
                News::Fixed(finding) => tell(&name, Event::Fixed(&finding)),
                News::Finding(finding) => {
                    tell(&name, Event::Finding(&finding));
                    new.push(finding.id);
                }
            }
        }
        let RunningTarget { folder, recorder, exchange, .. } = self.target;
        self.suppressions.update(recorder)?.iter().for_each(|finding| tell(&name, Event::Old(finding)));
        for id in new.iter().filter(|_| options.extras.on_finding.is_some()) {
            if recorder
                .findings()
                .get(id)
                .is_some_and(|finding| finding.is_open() && self.suppressions.has_none_for(finding))
            {
                finding_hook::queue(folder, id)?;
            }
        }
        let mut findings = recorder.findings();
        carry_out(folder, &mut findings, |name| {
            exchange.import(folder.corpus_folder().join(std::path::Path::new(name).file_name().unwrap_or_default()));
        })?;
        if let Some(counts) = &options.until_finding
            && findings
                .seen_since_loading()
                .any(|finding| self.suppressions.has_none_for(finding) && counts(finding, findings.is_new(&finding.id)))
        {
            stop.soon();
        }
        drop(findings);
        // Progress is logged less often as the run gets longer.
        if is_first || is_last || self.logged.elapsed().as_secs_f64() > (seconds / 100.0).clamp(0.5, 5.0) {
            self.target.recorder.findings().flush()?;
            folder.log_progress(&self.now, is_last)?;
            self.logged = Instant::now();
            crate::sys::release_free_memory();
        }
        tell(&name, if is_last { Event::Ended(&self.now) } else { Event::Progress(&self.now) });
        Ok(())
    }
}
