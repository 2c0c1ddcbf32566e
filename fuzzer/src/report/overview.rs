//! Writes the report on a whole campaign, for a reader who did not watch it run.

use super::text::{self, count, number};
use super::{coverage, finding, mutants, sarif, templates};
use crate::campaign::forecast::{Advice, forecast};
use crate::campaign::listing::{self, Listed};
use crate::campaign::{health, is_only_stressed};
use crate::model::{Kind, Progress, TargetSpec, name_of};
use crate::store::{Campaign, Findings, TargetFolder};
use anyhow::Result;
use serde_json::{Value, json};

/// The size of a chart, in SVG units.
const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 120.0;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Html,
    Markdown,
    Sarif,
    Junit,
}

/// Returns the report. `option` is the `-C` option with which another command finds the same campaign.
pub fn write(campaign: &Campaign, format: Format, option: &str) -> Result<String> {
    let (folders, page) = (
        crate::campaign::named(campaign, &[])?,
        match format {
            Format::Html => "report.html",
            Format::Markdown => "report.md",
            Format::Junit => "junit.xml",
            Format::Sarif => return sarif::write(&listing::list(&campaign.targets()?)?, option),
        },
    );
    let values = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "written": humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string(),
        "is_running": campaign.try_take()?.is_none(),
        "targets": folders.iter().map(|folder| target(folder, option)).collect::<Result<Vec<_>>>()?,
    });
    templates::render(page, &values)
}

fn target(folder: &TargetFolder, option: &str) -> Result<Value> {
    let (spec, mut history, findings) = (folder.spec()?, folder.progress_log().read()?, folder.findings()?);
    let listed = listing::list(std::slice::from_ref(folder))?;
    history.last_mut().into_iter().for_each(|last| last.findings_so_far = listed.len());
    let (progress, is_fuzzed) = (
        history.last().cloned().unwrap_or_default(),
        !is_only_stressed(folder) && history.iter().any(|record| record.executions > 0),
    );
    let (live, fixed): (Vec<_>, Vec<_>) = listed.iter().partition(|listed| listed.finding.is_live());
    let describe = |all: &[&Listed]| Vec::from_iter(all.iter().map(|listed| one_finding(listed, &findings, option)));
    let open = live.iter().filter(|listed| listed.finding.is_open());
    let severities = ["high", "medium", "low"]
        .map(|name| (name, open.clone().filter(|listed| name_of(listed.finding.diagnosis.severity) == name).count()));
    let charts =
        [chart("Edges", &history, |record| record.edges), chart("Findings", &history, |record| record.findings_so_far)];
    let coverage = folder.coverage().map(|measured| {
        let shares = coverage::NAMES.iter().zip(measured.totals.all()).filter(|(_, share)| share.count > 0);
        json!({
            "shares": Vec::from_iter(shares.map(|(name, share)| (name, coverage::share(share)))),
            "inputs": measured.inputs,
            "through_faults": measured.lines_only_through_faults,
            "blockers": Vec::from_iter(measured.blockers.iter().take(5).map(coverage::blocker)),
        })
    });
    Ok(json!({
        "name": folder.name(),
        "seconds": progress.elapsed_seconds,
        "facts": facts(&spec, &progress, folder.corpus_size()?, is_fuzzed),
        "open": open.clone().count(),
        "known": live.len() - open.count(),
        "severities": severities,
        "findings": describe(&live),
        "fixed": describe(&fixed),
        "charts": if is_fuzzed { &charts[..] } else { &[] },
        "advice": is_fuzzed.then(|| advice(&history)),
        "warnings": health::warnings(&progress),
        "listed": Vec::from_iter(folder.remarks().read()?.iter().take(20).map(|remark| remark.story.clone())),
        "coverage": coverage,
        "mutants": folder.score().map(|score| json!({"score": mutants::score(&score), "counts": mutants::counts(&score)})),
    }))
}

fn facts(spec: &TargetSpec, progress: &Progress, corpus: usize, is_fuzzed: bool) -> Vec<(&'static str, String)> {
    let command = [text::quoted(spec.name())].into_iter().chain(spec.arguments.iter().map(text::quoted));
    let limits = format!("{:?} and {} for each run", spec.limits.timeout(), bytesize::ByteSize(spec.limits.memory));
    let mut facts = vec![("Time", text::time(progress.elapsed_seconds)), ("Runs", number(progress.executions))];
    facts.retain(|_| progress.executions > 0);
    let kinds = Vec::from_iter(spec.faults.kinds.iter().map(name_of)).join(", ");
    let sites =
        progress.fault_sites.map(|sites| format!("{} of {} tried", number(sites.tried), count(sites.reached, "site")));
    if is_fuzzed {
        let options = spec.feed.options().into_iter().map(|option| format!(", with {option}")).collect::<String>();
        facts.insert(0, ("Command", Vec::from_iter(command).join(" ") + &options));
        facts.extend([
            ("Method", format!("fuzzing in {} mode, on {}", name_of(progress.mode), count(progress.workers, "worker"))),
            ("Sanitizers", format!("{:.0}% of the time", progress.twin_share * 100.0)),
            ("Limits", limits),
            ("Corpus", count(corpus, "input")),
            ("Edges", format!("{} of {}", number(progress.edges), number(progress.total_edges))),
        ]);
        facts.extend(progress.replies.map(|replies| ("Replies", text::replies(replies))));
    } else {
        facts
            .push(("Method", if sites.is_some() { "stress, with no rebuild" } else { "triage of given files" }.into()));
    }
    facts.push((
        "Faults",
        sites
            .map_or("none injected".into(), |sites| if kinds.is_empty() { sites } else { format!("{kinds}: {sites}") }),
    ));
    facts
}

fn one_finding(listed: &Listed, findings: &Findings, option: &str) -> Value {
    let (finding, diagnosis) = (&listed.finding, &listed.finding.diagnosis);
    let details = match findings.evidence(&finding.id) {
        Ok(evidence) => finding::story(listed, &evidence, None, option),
        Err(error) => format!("{}\n\n{}\n\n{error:#}", finding::what_happened(diagnosis), finding::stacks(diagnosis)),
    };
    json!({
        "id": finding.id,
        "headline": finding::headline(diagnosis),
        "kind": diagnosis.kind,
        "severity": diagnosis.severity,
        "state": finding.state,
        "fails": finding.is_open() && diagnosis.kind != Kind::Undefined,
        "details": super::export::without_home(&details),
    })
}

/// Returns advice on whether to keep fuzzing, and the evidence for that advice.
fn advice(history: &[Progress]) -> [String; 2] {
    let (forecast, last) = (forecast(history), &history[history.len() - 1]);
    let verdict = match forecast.advice {
        Advice::TooEarly => {
            return ["It is too early to say: go on.", "There has been less than a minute of fuzzing."].map(Into::into);
        }
        Advice::GoOn => "Go on: it is still making progress.",
        Advice::Slowing => {
            "It is levelling off. More time would bring little; other seeds, arguments or faults may bring more."
        }
        Advice::Stop => {
            "Stop, or change something: more of the same is unlikely to help. `squall coverage` shows what blocks it."
        }
    };
    let evidence = format!(
        "The second half of the {} brought {} and {}. The last new edge was {} ago. As an estimate, fuzzing for as long again would bring about {}.",
        text::time(last.elapsed_seconds),
        count(forecast.new_edges, "new edge"),
        count(forecast.new_findings, "new finding"),
        text::time((last.elapsed_seconds - last.last_edge_seconds).max(0.0)),
        count(forecast.estimate, "more edge"),
    );
    [verdict.into(), evidence]
}

/// A chart of `value` over the time of fuzzing, both as an SVG step line and as ten bars of text.
fn chart(title: &str, history: &[Progress], value: fn(&Progress) -> usize) -> Value {
    let (top, end) = (
        history.iter().map(value).max().unwrap_or(0),
        history.last().map_or(0.0, |last| last.elapsed_seconds).max(1e-9),
    );
    let height = |record: &Progress| value(record) as f64 / top.max(1) as f64;
    let mut steps = Vec::from_iter(
        history
            .iter()
            .map(|record| ((record.elapsed_seconds / end * WIDTH).round(), (HEIGHT * (1.0 - height(record))).round())),
    );
    steps.dedup_by_key(|(_, y)| *y);
    let path: String = steps.iter().map(|(x, y)| format!("H{x}V{y}")).collect();
    let at = |tenth: u8| {
        history.iter().rfind(|record| record.elapsed_seconds <= end * f64::from(tenth) / 10.0).map_or(0.0, height)
    };
    let bars: String =
        (1..=10).filter_map(|tenth| "▁▂▃▄▅▆▇█".chars().nth((at(tenth) * 7.0).round() as usize)).collect();
    json!({"title": title, "path": format!("M0 {HEIGHT}{path}H{WIDTH}"), "top": top, "end": text::time(end), "bars": bars})
}
