//! Coverage as a table, as JSON, and as annotated source.

use super::text::{self, count, number};
use crate::assess::coverage::{File, Measured};
use crate::model::{Blocker, Share, Totals};
use anyhow::Result;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::Path;

pub const NAMES: [&str; 5] = ["Functions", "Lines", "Regions", "Branches", "MC/DC"];
const SHOWN_BLOCKERS: usize = 10;

/// Such as `87.5% of 1,200`.
pub fn share(share: Share) -> String {
    // The percentage is rounded down, so that 100% is shown only for full coverage.
    share
        .percent()
        .map_or("-".into(), |percent| format!("{:.1}% of {}", (percent * 10.0).floor() / 10.0, number(share.count)))
}

/// Shows a path relative to the working folder, if it is under that folder.
pub fn short(path: &Path) -> String {
    std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path).display().to_string()
}

/// Describes a blocker in three cells: its place, how much code it hides, and its condition.
pub fn blocker(blocker: &Blocker) -> [String; 3] {
    let functions = if blocker.hidden_functions > 0 {
        format!(", {}", count(blocker.hidden_functions, "function"))
    } else {
        String::new()
    };
    let why = match (&blocker.condition, blocker.never) {
        (Some(label), Some(true)) if label.starts_with("case ") || label.starts_with("default") => {
            format!("`{label:.100}` was never chosen")
        }
        (Some(condition), Some(never)) if blocker.source.contains(condition) && blocker.source.len() <= 100 => {
            format!("`{condition}` was never {never} in: {}", blocker.source)
        }
        (Some(condition), Some(never)) => format!("`{condition:.100}` was never {never}"),
        (Some(name), None) => format!("`{name:.100}` only ever went one way in: {:.100}", blocker.source),
        _ => format!("never reached: {:.100}", blocker.source),
    };
    [
        format!("{}:{} in {:.60}", short(&blocker.file), blocker.line, blocker.function),
        count(blocker.hidden_lines, "line") + &functions,
        why,
    ]
}

/// Shows line numbers as ranges, such as `3-5, 9`.
fn ranges(lines: &[u32]) -> String {
    let range = |run: &[u32]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
    Vec::from_iter(lines.chunk_by(|a, b| a + 1 == *b).map(range)).join(", ")
}

pub fn table(measured: &Measured, other: Option<&Measured>) -> String {
    let summary = &measured.summary;
    let row = |name: String, totals: &Totals, faults: usize| {
        let shares = totals
            .all()
            .into_iter()
            .zip(summary.totals.all())
            .filter(|(_, all)| all.count > 0)
            .map(|(own, _)| share(own));
        Vec::from_iter([name].into_iter().chain(shares).chain((summary.cases_with_faults > 0).then(|| number(faults))))
    };
    let names = NAMES.iter().zip(summary.totals.all()).filter(|(_, all)| all.count > 0).map(|(name, _)| *name);
    let header =
        ["File"].into_iter().chain(names).chain((summary.cases_with_faults > 0).then_some("Only through faults"));
    let mut rows = vec![Vec::from_iter(header.map(str::to_uppercase))];
    rows.extend(
        measured.files.iter().map(|file| row(short(&file.path), &file.totals, file.lines_only_through_faults.len())),
    );
    rows.push(row("total".into(), &summary.totals, summary.lines_only_through_faults));
    rows.extend(
        other.map(|other| {
            row("the other campaign".into(), &other.summary.totals, other.summary.lines_only_through_faults)
        }),
    );
    let faulted = if summary.cases_with_faults > 0 {
        format!(", and {} with faults", count(summary.cases_with_faults, "case"))
    } else {
        String::new()
    };
    let failing = if summary.failing > 0 {
        format!(" {} failed, so the lines after a failure may be miscounted.", number(summary.failing))
    } else {
        String::new()
    };
    let mut sections = vec![text::table(&rows), format!("From {}{faulted}.{failing}", count(summary.inputs, "input"))];
    let beyond = |title: &str, files: BTreeMap<&Path, Vec<u32>>| {
        let lines: String =
            files.iter().map(|(path, lines)| format!("\n  {}: {}", short(path), ranges(lines))).collect();
        format!("{title}: {}{lines}", count(files.values().map(Vec::len).sum(), "line"))
    };
    match other {
        Some(other) => sections
            .extend([beyond("Only here", measured.beyond(other)), beyond("Only in the other", other.beyond(measured))]),
        None if summary.blockers.is_empty() => {}
        None => {
            let lines = summary
                .blockers
                .iter()
                .take(SHOWN_BLOCKERS)
                .map(blocker)
                .map(|[place, hidden, why]| format!("\n  {place} hides {hidden}\n    {why}"));
            sections.push(format!("What blocks progress:{}", lines.collect::<String>()));
        }
    }
    sections.join("\n\n")
}

pub fn json(target: &str, measured: &Measured, other: Option<&Measured>) -> Value {
    let mut value = json!(measured.summary);
    (value["target"], value["files"]) = (target.into(), json!(measured.files));
    value["against"] = json!(other.map(|other| json!({"totals": other.summary.totals, "only_here": measured.beyond(other), "only_there": other.beyond(measured)})));
    value
}

pub fn page(target: &str, measured: &Measured) -> Result<String> {
    let file = |file: &File| -> Result<Value> {
        let line = |(number, text): (u32, &str)| {
            let runs = file.lines.counts.get(&number);
            let mark = match runs {
                None => "",
                Some(0) => "missed",
                _ if file.lines_only_through_faults.contains(&number) => "faults",
                _ if file.lines.half_taken.contains(&number) => "partly",
                _ => "run",
            };
            json!([mark, runs.map(|&runs| text::number(runs)).unwrap_or_default(), text])
        };
        let source = std::fs::read(&file.path)?;
        let lines =
            Vec::from_iter((1..).zip(String::from_utf8_lossy(crate::sys::without_bom(&source)).lines()).map(line));
        Ok(json!({"path": short(&file.path), "shares": file.totals.all().map(share), "lines": lines}))
    };
    let link = |own: &Blocker| json!({"file": measured.files.iter().position(|file| file.path == own.file), "line": own.line, "words": blocker(own)});
    let values = json!({
        "target": target,
        "names": NAMES,
        "summary": measured.summary,
        "shares": measured.summary.totals.all().map(share),
        "blockers": Vec::from_iter(measured.summary.blockers.iter().take(2 * SHOWN_BLOCKERS).map(link)),
        "files": measured.files.iter().map(file).collect::<Result<Vec<_>>>()?,
    });
    super::templates::render("coverage.html", &values)
}
