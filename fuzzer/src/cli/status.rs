//! `squall status`

use super::{Exit, faults};
use crate::campaign::health;
use crate::model::{Progress, Remark, State, name_of};
use crate::report::text::{self, count, number};
use anyhow::Result;
use serde::Serialize;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  squall status\n  squall status --json -C last-night")]
pub struct Status {
    #[command(flatten)]
    source: super::source::Source,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Totals {
    executions: u64,
    corpus: usize,
    edges: usize,
    findings: usize,
    elapsed_seconds: f64,
    targets: Vec<TargetStatus>,
}

#[derive(Serialize)]
struct TargetStatus {
    name: String,
    findings: usize,
    open_findings: usize,
    known_findings: usize,
    warnings: Vec<String>,
    /// The results of faults that are not findings.
    listed: Vec<Remark>,
    #[serde(skip)]
    is_only_stressed: bool,
    #[serde(flatten)]
    progress: Progress,
}

impl Status {
    pub(super) fn run(mut self) -> Result<Exit> {
        let mut targets = Vec::new();
        for folder in self.source.open()?.targets()? {
            let findings = folder.findings()?;
            let progress = Progress { corpus: folder.corpus_size()?, ..folder.progress()? };
            targets.push(TargetStatus {
                name: folder.name(),
                findings: findings.all().count(),
                open_findings: findings.all().filter(|finding| finding.is_open()).count(),
                known_findings: findings.all().filter(|finding| finding.state == State::Known).count(),
                warnings: health::warnings(&progress),
                listed: folder.remarks().read()?,
                is_only_stressed: crate::campaign::is_only_stressed(&folder),
                progress,
            });
        }
        if self.json {
            text::print_json(&Totals {
                executions: targets.iter().map(|target| target.progress.executions).sum(),
                corpus: targets.iter().map(|target| target.progress.corpus).sum(),
                edges: targets.iter().map(|target| target.progress.edges).sum(),
                findings: targets.iter().map(|target| target.findings).sum(),
                elapsed_seconds: targets.iter().map(|target| target.progress.elapsed_seconds).fold(0.0, f64::max),
                targets,
            })?;
        } else {
            text::print(&targets.iter().map(describe).collect::<Vec<_>>().join("\n\n"))?;
        }
        Ok(Exit::Clean)
    }
}

fn describe(target: &TargetStatus) -> String {
    let progress = &target.progress;
    let speed = number(progress.executions_per_second as u64);
    let cores = progress.cores.map(|cores| format!(", of which {cores} on a core now")).unwrap_or_default();
    let rows = [
        (
            "mode",
            name_of(progress.mode)
                + &progress.mode_reason.as_ref().map(|reason| format!(", because {reason}")).unwrap_or_default(),
        ),
        ("workers", format!("{}{cores}, sandbox: {}", progress.workers, progress.sandbox)),
        ("time", text::time(progress.elapsed_seconds)),
        (
            "runs",
            format!("{} ({speed} a second, {:.0} bytes on average)", number(progress.executions), progress.mean_length),
        ),
        ("edges", format!("{} of {}", number(progress.edges), number(progress.total_edges))),
        (
            "last new edge",
            format!("{} ago", text::time((progress.elapsed_seconds - progress.last_edge_seconds).max(0.0))),
        ),
        ("stability", format!("{:.1}%", progress.stability * 100.0)),
        ("slow runs", format!("{} cut short", number(progress.cut_short))),
        (
            "twin",
            format!(
                "{:.0}% of the time, at {} runs a second",
                progress.twin_share * 100.0,
                number(progress.twin_speed as u64)
            ),
        ),
        ("corpus", count(progress.corpus, "input")),
        (
            "findings",
            format!(
                "{} open, {} known, {} fixed",
                target.open_findings,
                target.known_findings,
                target.findings - target.open_findings - target.known_findings
            ),
        ),
    ];
    // `squall stress` measures no coverage, so most rows do not apply to its targets.
    let rows = rows.into_iter().filter(|(name, _)| !target.is_only_stressed || ["time", "findings"].contains(name));
    let rows = rows.chain(target.is_only_stressed.then(|| ("runs", number(progress.executions))));
    let rows = rows.chain(progress.replies.map(|replies| ("replies", text::replies(replies))));
    let sites = progress.fault_sites.map(|sites| ("faults", faults::sites(sites)));
    let listed = target.listed.iter().map(|remark| ("listed", faults::remark(remark)));
    let nodes = progress.nodes.iter().map(|node| ("node", text::node(node)));
    let notes =
        sites.into_iter().chain(nodes).chain(listed).chain(target.warnings.iter().map(|note| ("note", note.clone())));
    let rows: Vec<_> = rows.chain(notes).map(|(name, value)| vec![format!("  {name}"), value]).collect();
    format!("{}\n{}", target.name, text::table(&rows))
}
