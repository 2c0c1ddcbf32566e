//! What came of `stress`: each site, and whether its faults were handled.

use super::text::{self, count, number};
use crate::campaign::listing::Listed;
use crate::campaign::stress::{SiteResult, Summary};
use crate::exec::stress::LoadMeasurement;
use crate::model::{FaultKind, Stress, name_of};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// With more sites than this, those that were handled are only counted.
const SHOWN: usize = 40;

fn verdict(site: &SiteResult) -> String {
    match site.listed.iter().map(|remark| remark.verdict).max() {
        _ if !site.findings.is_empty() => "finding".into(),
        Some(listed) => name_of(listed),
        None if site.done < site.cases || site.reached == 0 => "not tested".into(),
        None => "handled".into(),
    }
}

fn measure(
    LoadMeasurement { crowd, connections, served, resident_bytes, descriptors, answers_again }: &LoadMeasurement,
) -> Vec<String> {
    let latencies = served.latency_ms.map_or(["-"; 3].map(String::from), |all| all.map(|time| format!("{time:.1}ms")));
    let memory = resident_bytes.map(|bytes| format!("{:.1}", bytes as f64 / f64::from(1 << 20))).join(" > ") + " MiB";
    let first =
        [name_of(crowd), number(*connections), format!("{} of {}", number(served.answered), number(served.asked))];
    let last = [memory, descriptors.map(number).join(" > "), if *answers_again { "yes" } else { "no" }.into()];
    [first, latencies, last].concat()
}

pub fn table(summary: &Summary, kinds: &BTreeSet<FaultKind>, configurations: usize) -> String {
    let is_shown = |site: &&SiteResult| summary.sites.len() <= SHOWN || verdict(site) != "handled";
    let mut sites = Vec::from_iter(summary.sites.iter().filter(is_shown));
    sites.sort_by_key(|site| (site.findings.is_empty(), site.listed.is_empty(), site.reached == 0, site.kind));
    let row = |site: &&SiteResult| {
        let result = site.findings.first().map_or_else(|| verdict(site), |id| format!("finding {id}"));
        vec![name_of(site.kind), result, number(site.done), site.label.clone()]
    };
    let header = |names: &[&str]| vec![Vec::from_iter(names.iter().map(ToString::to_string))];
    let mut sections = Vec::new();
    if !summary.effort.measurements.is_empty() {
        let names = ["CROWD", "SIZE", "ANSWERED", "P50", "P90", "P99", "MEMORY", "DESCRIPTORS", "RECOVERS"];
        sections
            .push(text::table(&[header(&names), summary.effort.measurements.iter().map(measure).collect()].concat()));
        sections.push("Memory and descriptors are from before the crowd, at its height, and after it.".into());
    } else if !sites.is_empty() {
        let more = if sites.len() > SHOWN {
            format!("\n... and {} more, which --json has", sites.len() - SHOWN)
        } else {
            String::new()
        };
        sections.push(
            text::table(
                &[header(&["KIND", "RESULT", "CASES", "SITE"]), sites.iter().take(SHOWN).map(row).collect()].concat(),
            ) + &more,
        );
    }
    let totals = |kind: &FaultKind| {
        let verdicts = Vec::from_iter(summary.sites.iter().filter(|site| site.kind == *kind).map(verdict));
        let with = |names: &[&str]| number(verdicts.iter().filter(|verdict| names.contains(&&***verdict)).count());
        let counts = [&["handled"][..], &["stops", "waits", "differs"], &["finding"], &["not tested"]].map(with);
        let none = verdicts.is_empty().then(|| "the command makes no call that this kind can reach".to_string());
        [name_of(kind), number(verdicts.len())].into_iter().chain(counts).chain(none).collect()
    };
    if !kinds.is_empty() {
        sections.push(text::table(
            &[
                header(&["KIND", "SITES", "HANDLED", "LISTED", "FINDING", "NOT TESTED"]),
                kinds.iter().map(totals).collect(),
            ]
            .concat(),
        ));
    }
    let left: usize = summary.sites.iter().map(|site| site.cases - site.done).sum();
    let parts = [
        Some(count(summary.effort.runs as usize, "run")),
        (configurations > 1).then(|| count(configurations, "configuration")),
        (summary.effort.crash_states > 0).then(|| count(summary.effort.crash_states as usize, "crash state")),
        (left > 0).then(|| format!("stopped with {} left", count(left, "case"))),
    ];
    let is_listed = summary.sites.iter().any(|site| !site.listed.is_empty());
    let advice = if is_listed { " What is listed is no finding, and `squall status` tells of each." } else { "" };
    let notes: String = summary.effort.notes.iter().map(|note| format!("\nNote: {note}")).collect();
    sections.push(format!(
        "{:.1}s: {}.{advice}{notes}",
        summary.seconds,
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    ));
    sections.join("\n\n")
}

pub fn json(summary: &Summary, listed: &[Listed], configurations: usize) -> Value {
    let site = |site: &SiteResult| json!({"kind": site.kind, "site": site.label, "verdict": verdict(site), "cases": site.done, "findings": site.findings, "listed": site.listed});
    json!({
        "runs": summary.effort.runs,
        "configurations": configurations,
        "crash_states": summary.effort.crash_states,
        "elapsed_seconds": summary.seconds,
        "crowds": summary.effort.measurements,
        "notes": summary.effort.notes,
        "sites": Vec::from_iter(summary.sites.iter().map(site)),
        "findings": Vec::from_iter(listed.iter().map(Listed::json)),
    })
}

/// Shows the command of a finding. For a power loss it also shows the `log`, which lists the file operations.
pub fn case(stress: &Stress, log: &str) -> String {
    let command = Vec::from_iter(stress.words().iter().map(text::quoted)).join(" ");
    let check = stress
        .check
        .as_ref()
        .map(|check| format!("\nThe check:   {}", String::from_utf8_lossy(&stress.fill(check.as_bytes()))))
        .unwrap_or_default();
    let operations =
        if matches!(stress.trial, crate::model::Trial::Power(_)) { format!("{log}\n") } else { String::new() };
    format!("{operations}The command: {command}{check}")
}
