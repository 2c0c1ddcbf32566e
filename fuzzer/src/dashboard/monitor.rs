//! Follows a campaign's logs for the dashboard. To stay cheap, it reads only new records and never lists the corpus.

use crate::campaign::listing::{self, Listed};
use crate::campaign::{self, health};
use crate::model::{Finding, Kind, Progress, Severity, State};
use crate::report::finding;
use crate::store::{Campaign, Findings, InboxRequest, TargetFolder};
use anyhow::{Context, Result};
use std::process::Command;
use std::time::SystemTime;

/// A history with more points than this is thinned out.
const MAX_POINTS: usize = 1024;
/// Two records less than this many seconds apart are too close to give a meaningful speed.
const SHORTEST_STEP: f64 = 0.25;

pub struct Snapshot {
    pub targets: Vec<Target>,
    /// The findings, worst first.
    pub rows: Vec<Row>,
    pub is_running: bool,
    pub now: SystemTime,
}

#[derive(Default)]
pub struct Target {
    pub name: String,
    pub progress: Progress,
    pub history: Vec<Point>,
    /// The recent speed, in runs per second.
    pub speed: f64,
    pub worker_speeds: Vec<f64>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Point {
    pub seconds: f64,
    pub edges: usize,
    pub executions: u64,
}

pub struct Row {
    pub id: String,
    pub target: String,
    pub kind: Kind,
    pub severity: Severity,
    pub state: State,
    pub count: u64,
    pub first_seen: SystemTime,
    pub headline: String,
}

pub struct Monitor {
    campaign: Campaign,
    /// The `-C` option with which another command finds this campaign.
    option: String,
    /// For each target: its folder, its findings, and the number of bytes of its progress log that have been read.
    followed: Vec<(TargetFolder, Findings, u64)>,
    pub snapshot: Snapshot,
    /// Whether the campaign is a cached copy of a farm, which may be deleted at any time.
    pub is_copy: bool,
}

impl Target {
    pub fn take_in(&mut self, progress: Progress) {
        let point = Point { seconds: progress.elapsed_seconds, edges: progress.edges, executions: progress.executions };
        let step = point.seconds - self.progress.elapsed_seconds;
        if step >= SHORTEST_STEP {
            // A farm's nodes report at different times, so its total count rises in jumps. The sum of the nodes' own
            // speeds is used instead.
            self.speed = match progress.worker_executions.is_empty() && !progress.nodes.is_empty() {
                true => progress.executions_per_second,
                false => point.executions.saturating_sub(self.progress.executions) as f64 / step,
            };
            let before = self.progress.worker_executions.iter().chain(std::iter::repeat(&0));
            let speeds = progress
                .worker_executions
                .iter()
                .zip(before)
                .map(|(now, before)| now.saturating_sub(*before) as f64 / step);
            self.worker_speeds = speeds.collect();
        }
        let spacing = SHORTEST_STEP.max(point.seconds / MAX_POINTS as f64);
        if self.history.last().is_none_or(|last| point.seconds - last.seconds >= spacing) {
            self.history.push(point);
        }
        if self.history.len() > MAX_POINTS {
            self.history = self.history.iter().copied().step_by(2).collect();
        }
        self.progress = progress;
    }
}

impl Monitor {
    pub fn new(campaign: Campaign, option: String) -> Self {
        let snapshot = Snapshot { targets: Vec::new(), rows: Vec::new(), is_running: false, now: SystemTime::now() };
        Self { campaign, option, followed: Vec::new(), snapshot, is_copy: false }
    }

    /// Reads what is new in the logs. Returns whether the findings have changed.
    pub fn refresh(&mut self) -> Result<bool> {
        let snapshot = &mut self.snapshot;
        (snapshot.is_running, snapshot.now) = (self.campaign.try_take()?.is_none(), SystemTime::now());
        let mut has_changed = false;
        for folder in self.campaign.targets()? {
            if self.followed.iter().all(|(known, ..)| known.file_name() != folder.file_name()) {
                snapshot.targets.push(Target { name: folder.name(), ..Target::default() });
                self.followed.push((folder.clone(), folder.findings()?, 0));
                has_changed = true;
            }
        }
        for ((folder, findings, read), target) in self.followed.iter_mut().zip(&mut snapshot.targets) {
            has_changed |= findings.refresh()?;
            folder.progress_log().read_from(read)?.into_iter().for_each(|progress| target.take_in(progress));
            target.warnings = health::warnings(&target.progress);
        }
        if has_changed {
            let all = self
                .followed
                .iter()
                .flat_map(|(folder, findings, _)| findings.all().map(move |finding| (folder, finding)));
            let mut all: Vec<_> = all.collect();
            all.sort_by_key(|(_, finding)| listing::rank(finding));
            let row = |(folder, finding): (&TargetFolder, &Finding)| Row {
                id: finding.id.clone(),
                target: folder.name(),
                kind: finding.diagnosis.kind,
                severity: finding.diagnosis.severity,
                state: finding.state,
                count: finding.failures(),
                first_seen: humantime::parse_rfc3339(&finding.first_seen).unwrap_or(snapshot.now),
                headline: finding::headline(&finding.diagnosis),
            };
            snapshot.rows = all.into_iter().map(row).collect();
        }
        Ok(has_changed)
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.followed.iter().flat_map(|(_, findings, _)| findings.all())
    }

    fn find(&self, id: &str) -> Result<(Listed, &Findings)> {
        let mut all = self.followed.iter();
        all.find_map(|(folder, findings, _)| Some((Listed::new(folder, findings, findings.get(id)?), findings)))
            .context("the finding has gone")
    }

    /// The text that `squall show` prints for a finding.
    pub(super) fn story(&mut self, id: &str) -> Result<String> {
        // If an input file is missing, minimising has probably just replaced it, so the findings are loaded again.
        let (listed, _) = self.find(id)?;
        let findings =
            if listed.files.iter().all(|file| file.exists()) { None } else { Some(listed.folder.findings()?) };
        let findings = findings.as_ref().unwrap_or(self.find(id)?.1);
        let listed = Listed::new(&listed.folder, findings, findings.get(id).unwrap_or(&listed.finding));
        Ok(finding::story(&listed, &findings.evidence(id)?, None, &self.option))
    }

    pub(super) fn mark(&self, id: &str, is_known: bool, note: Option<String>) -> Result<()> {
        anyhow::ensure!(!self.is_copy, "a store keeps no marks. `squall farm pull` makes a campaign that does");
        campaign::submit(
            &self.campaign,
            &self.find(id)?.0.folder,
            &InboxRequest::Mark { id: id.into(), is_known, note },
        )
        .map(drop)
    }

    pub(super) fn debugger(&self, id: &str) -> Result<Command> {
        which::which("gdb").ok().context("gdb is not on the path")?;
        let sandbox = self.snapshot.targets.iter().map(|target| &*target.progress.sandbox).next_back();
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["replay", "--gdb", id, "-C"]).arg(self.campaign.path());
        // Only the Landlock tier is passed on. Running with no sandbox has to be the user's choice, and never follows
        // from a file in the campaign.
        command.args(sandbox.filter(|&tier| tier == "landlock").map(|tier| ["--sandbox", tier]).into_iter().flatten());
        Ok(command)
    }
}
