//! Findings in SARIF 2.1.0, for code scanning.

use super::finding;
use crate::campaign::listing::Listed;
use crate::model::{Frame, Severity, State};
use crate::sys::printable;
use anyhow::Result;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;

const IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// A SARIF message. Brackets and braces are escaped, because they would make a link or a placeholder.
fn message(text: &str) -> Value {
    json!({"text": printable(text).replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}")})
}

/// A SARIF location. A file under the working folder gets a relative path, which code scanning needs.
fn location(frame: &Frame) -> Value {
    let mut location = json!({"logicalLocations": [{"name": printable(&frame.function), "kind": "function"}]});
    if let Some(file) = &frame.file {
        let path = utf8_percent_encode(&super::coverage::short(Path::new(file)), IN_PATHS).to_string();
        location["physicalLocation"] =
            json!({"artifactLocation": {"uri": if path.starts_with('/') { format!("file://{path}") } else { path }}});
        if let Some(line @ 1..) = frame.line {
            location["physicalLocation"]["region"] = json!({"startLine": line});
        }
    }
    location
}

pub fn write(listed: &[Listed], option: &str) -> Result<String> {
    let (mut rules, mut results) = (BTreeMap::new(), Vec::new());
    for Listed { folder, finding, files, .. } in listed.iter().filter(|listed| listed.finding.is_live()) {
        let (diagnosis, rule) = (&finding.diagnosis, printable(finding.diagnosis.class()));
        let tags = Vec::from_iter(
            ["security".into()].into_iter().chain(diagnosis.cwe.map(|cwe| format!("external/cwe/cwe-{cwe}"))),
        );
        rules
            .entry(rule.clone())
            .or_insert_with(|| json!({"id": rule, "shortDescription": message(&rule), "properties": {"tags": tags}}));
        // Code scanning refuses a result with no location, so a finding with no source line is placed in its input
        // file.
        let file = files.last().map_or(folder.name(), |file| file.display().to_string());
        let without_source = Frame {
            function: diagnosis.frame().map_or(folder.name(), |frame| frame.function.clone()),
            file: Some(file),
            ..Frame::default()
        };
        let mut result = json!({
            "ruleId": rule,
            "level": match diagnosis.severity { Severity::High => "error", Severity::Medium => "warning", Severity::Low => "note" },
            "message": message(&format!("{}\nReplay it with: squall replay{option} {}", finding::what_happened(diagnosis), finding.id)),
            "locations": [location(diagnosis.frame().filter(|frame| frame.file.is_some()).unwrap_or(&without_source))],
            "stacks": [{"frames": Vec::from_iter(diagnosis.frames.iter().map(|frame| json!({"location": location(frame)})))}],
            "partialFingerprints": {"squallFinding/v1": finding.id},
            "properties": {"target": printable(&folder.name()), "kind": diagnosis.kind, "severity": diagnosis.severity},
        });
        if finding.state == State::Known {
            result["suppressions"] = json!([{"kind": "external", "justification": printable(finding.note.as_deref().unwrap_or("marked as known"))}]);
        }
        results.push(result);
    }
    let driver =
        json!({"name": "Squall", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(rules.into_values())});
    let schema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
    Ok(serde_json::to_string_pretty(
        &json!({"$schema": schema, "version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": results}]}),
    )? + "\n")
}
