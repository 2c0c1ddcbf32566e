//! Describes findings as text.

use super::text;
use crate::campaign::listing::Listed;
use crate::model::{Diagnosis, Evidence, Excerpt, Finding, Frame, Kind, Reproduction, TargetSpec, name_of};
use regex_lite::Regex;

const SHOWN_BYTES: usize = 256;
const SHOWN_TEXT: usize = 2048;
const SHOWN_FRAMES: usize = 16;
const SHOWN_LINES: usize = 20;

/// A finding in one line: its title, where it showed, and where its cause is.
pub fn headline(diagnosis: &Diagnosis) -> String {
    let cause = diagnosis.cause.as_ref().filter(|cause| Some(*cause) != diagnosis.frame());
    let cause = cause.map(|cause| format!("from {}", cause.short_place().unwrap_or_else(|| cause.name().into())));
    let places: Vec<_> = diagnosis.frame().and_then(Frame::short_place).into_iter().chain(cause).collect();
    let places = if places.is_empty() { String::new() } else { format!(" ({})", places.join(", ")) };
    let faults = match &diagnosis.injected[..] {
        [] => String::new(),
        [call] => format!(" after a fault in {call}"),
        calls => format!(" after faults in {}", calls.join(", ")),
    };
    let build = diagnosis.build.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
    let needs = if diagnosis.title.ends_with(&diagnosis.needs) { "" } else { &diagnosis.needs };
    format!("{}{places}{faults}{build}{needs}", diagnosis.title)
}

pub fn table(listed: &[Listed]) -> String {
    let has_several = listed.iter().any(|other| other.folder.file_name() != listed[0].folder.file_name());
    let row = |Listed { folder, finding, .. }: &Listed| {
        let diagnosis = &finding.diagnosis;
        let (kind, severity) = (name_of(diagnosis.kind), name_of(diagnosis.severity));
        [
            finding.id.clone(),
            folder.name(),
            kind,
            severity,
            name_of(finding.state),
            text::number(finding.count),
            headline(diagnosis),
        ]
    };
    let header = ["ID", "TARGET", "KIND", "SEVERITY", "STATE", "COUNT", "TITLE"].map(String::from);
    let mut rows: Vec<Vec<_>> = [header].into_iter().chain(listed.iter().map(row)).map(Vec::from).collect();
    if !has_several {
        rows.iter_mut().for_each(|row| _ = row.remove(1));
    }
    text::table(&rows)
}

/// Everything that `squall show` prints. `option` is the `-C` option with which another command finds the same
/// campaign.
pub fn story(
    Listed { folder, finding, files, .. }: &Listed,
    evidence: &Evidence,
    debug_form: Option<&str>,
    option: &str,
) -> String {
    let mut facts = vec![("finding", format!("{} in {}, {}", finding.id, folder.name(), name_of(finding.state)))];
    facts.extend(self::facts(finding));
    facts.push((
        "seen",
        format!(
            "{}, from {} to {}",
            text::count(finding.count as usize, "time"),
            finding.first_seen,
            finding.last_seen
        ),
    ));
    facts.extend(finding.diagnosis.build.clone().map(|name| ("build", name)));
    facts.extend(finding.note.clone().map(|note| ("note", note)));
    let facts: Vec<_> = facts.into_iter().map(|(name, value)| vec![name.into(), value]).collect();
    let mut sections = vec![what_happened(&finding.diagnosis), text::table(&facts)];
    sections.extend(finding.diagnosis.source.iter().map(excerpt));
    sections.push(stacks(&finding.diagnosis));
    if let Some((path, earlier)) = files.split_last() {
        if !earlier.is_empty() {
            let paths: String =
                earlier.iter().take(SHOWN_LINES).map(|path| format!("\n  {}", path.display())).collect();
            sections.push(format!(
                "The same process has to run {} first:{paths}",
                text::count(earlier.len(), "other input")
            ));
        }
        let (bytes, minimized) = (&evidence.case.input, if finding.minimized { ", minimised" } else { "" });
        sections.push(
            format!(
                "Input, {}{minimized}: {}\n{}",
                text::count(bytes.len(), "byte"),
                path.display(),
                input_of(evidence)
            )
            .trim_end()
            .into(),
        );
    }
    let stress = evidence.case.stress.as_deref();
    sections.extend(stress.map(|stress| super::stress::case(stress, &evidence.log)));
    sections.extend(
        folder
            .spec()
            .ok()
            .filter(|spec| !spec.feed.is_plain() && spec.feed.endpoint.is_none() && stress.is_none())
            .map(|spec| parts(&spec, &evidence.case.input)),
    );
    let indented =
        |text: &str| text.lines().take(4 * SHOWN_LINES).map(|line| format!("\n  | {line:.300}")).collect::<String>();
    sections.extend(debug_form.map(|text| format!("As the target's value:{}", indented(text))));
    let is_power = stress.is_some_and(|stress| matches!(stress.trial, crate::model::Trial::Power(_)));
    let who = if is_power { "check" } else { "target" };
    sections.extend(own_output(&evidence.output).map(|lines| format!("The {who} printed:\n{lines}")));
    let replay = format!("squall replay{option} {}", finding.id);
    sections.push(match stress {
        Some(_) if is_power => format!("Rebuild that state with: {replay}"),
        Some(_) => format!("Replay it with: {replay}"),
        None => format!("Replay it with: {replay}\nDebug it with:  {replay} --gdb"),
    });
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n")
}

/// Shows the command line, variables and keys into which an input is split, for a target that takes more than a file.
fn parts(spec: &TargetSpec, input: &[u8]) -> String {
    let parts = spec.feed.split(input);
    let variables = parts.variables.iter().map(|(name, value)| format!("{name}={} ", text::quoted(value)));
    let arguments = parts.among(&spec.arguments).into_iter().map(|word| format!(" {}", text::quoted(word)));
    let command: String = variables.chain([spec.name()]).chain(arguments).collect();
    let rest = match parts.rest {
        [] => String::new(),
        rest if spec.feed.terminal => format!("\n  and the keys {:.SHOWN_TEXT$}", rest.escape_ascii().to_string()),
        rest => format!("\n  and {} to read", text::count(rest.len(), "byte")),
    };
    format!("That is:\n  {command:.SHOWN_TEXT$}{rest}")
}

/// The facts about a finding that do not depend on this machine or campaign, so that an export can include them.
pub(super) fn facts(finding: &Finding) -> [(&'static str, String); 3] {
    let diagnosis = &finding.diagnosis;
    let reproduces = match finding.reproduction {
        Reproduction { tries: 0, .. } => if finding.reproducible { "every time" } else { "only sometimes" }.into(),
        Reproduction { tries, failures } => format!("{failures} of {}", text::count(tries as usize, "time")),
    };
    [
        ("kind", name_of(diagnosis.kind) + &diagnosis.cwe.map(|cwe| format!(", CWE-{cwe}")).unwrap_or_default()),
        ("severity", format!("{}: {}", name_of(diagnosis.severity), diagnosis.reason).trim_end_matches(": ").into()),
        ("reproduces", reproduces),
    ]
}

pub fn what_happened(diagnosis: &Diagnosis) -> String {
    let story = diagnosis.story.as_deref().unwrap_or_default();
    let message = Some(&*diagnosis.message).filter(|message| !story.contains(message));
    let needs = format!("only{}", diagnosis.needs);
    let needs = (!diagnosis.title.ends_with(&diagnosis.needs)).then_some(&*needs);
    let lines = [story].into_iter().chain(message).chain(needs).filter(|line| !line.is_empty());
    lines.fold(diagnosis.title.clone(), |text, line| format!("{text}\n  {line}"))
}

pub fn stacks(diagnosis: &Diagnosis) -> String {
    let first = match diagnosis.kind {
        Kind::DataLoss if diagnosis.injected.is_empty() => "the unsafe operation is",
        Kind::DataLoss => "the fault went in",
        Kind::Leak if diagnosis.story.is_some() => "allocated",
        _ => "happened",
    };
    let others = diagnosis.stacks.iter().map(|other| (&*other.label, &other.frames));
    let all = [(first, &diagnosis.frames)].into_iter().chain(others).filter(|(_, frames)| !frames.is_empty());
    all.map(|(label, frames)| format!("  {label} at:\n{}", stack(frames))).collect::<Vec<_>>().join("\n")
}

fn stack(frames: &[Frame]) -> String {
    let (mut lines, mut index) = (Vec::new(), 0);
    for same in frames.chunk_by(|a, b| a == b).take(SHOWN_FRAMES) {
        let place = same[0].place().map(|place| format!(" at {place}")).unwrap_or_default();
        let repeats = if same.len() > 1 { format!(", {} times", same.len()) } else { String::new() };
        lines.push(format!("    #{index} {}{place}{repeats}", same[0].function));
        index += same.len();
    }
    lines.extend((index < frames.len()).then(|| "    ...".into()));
    lines.join("\n")
}

pub(super) fn excerpt(Excerpt { frame, first_line, lines }: &Excerpt) -> String {
    let line = |(number, line): (u32, &String)| {
        let marker = if Some(number) == frame.line { '>' } else { ' ' };
        format!("\n{marker} {number:5} | {}", line.replace('\t', "    ")).trim_end().to_string()
    };
    format!(
        "{} at {}{}",
        frame.name(),
        frame.place().unwrap_or_default(),
        (*first_line..).zip(lines).map(line).collect::<String>()
    )
}

pub(super) fn input_of(evidence: &Evidence) -> String {
    match evidence.conversation.is_empty() {
        true => input(&evidence.case.input),
        false => evidence.conversation.lines().map(|line| format!("  {line}\n")).collect(),
    }
}

/// Shows an input as text if it is text, and otherwise as a hex dump.
pub(super) fn input(bytes: &[u8]) -> String {
    let is_text = |text: &&str| {
        text.len() <= SHOWN_TEXT
            && !text.contains(|character: char| character.is_control() && !"\n\t".contains(character))
    };
    if let Some(text) = str::from_utf8(bytes).ok().filter(is_text).filter(|text| !text.trim().is_empty()) {
        return text.split('\n').map(|line| format!("  | {line}\n")).collect();
    }
    let row = |(index, row): (usize, &[u8])| {
        let hex: String = row.iter().map(|byte| format!("{byte:02x} ")).collect();
        let plain: String =
            row.iter().map(|&byte| if byte == b' ' || byte.is_ascii_graphic() { byte.into() } else { '.' }).collect();
        format!("  {:04x}  {hex:48} {plain}\n", index * 16)
    };
    let rows: String = bytes[..bytes.len().min(SHOWN_BYTES)].chunks(16).enumerate().map(row).collect();
    if bytes.len() > SHOWN_BYTES { rows + "  ..." } else { rows }
}

/// The last lines that the target printed before any sanitizer's report. The report is left out, because the stacks
/// already show it.
pub(super) fn own_output(output: &[u8]) -> Option<String> {
    let pattern = |pattern| Regex::new(pattern).expect("the pattern is valid");
    let (starts_report, is_libfuzzers) = (
        pattern(r"^(={18,}$|==\d+==)|: runtime error: "),
        pattern(r"^(INFO: (Seed|Loaded|Running with)|Running: )|: Running 1 inputs"),
    );
    let output = String::from_utf8_lossy(output);
    let lines = output.lines().take_while(|line| !starts_report.is_match(line));
    let lines: Vec<_> = lines
        .filter(|line| !line.is_empty() && !is_libfuzzers.is_match(line))
        .map(|line| format!("  | {line:.300}"))
        .collect();
    (!lines.is_empty()).then(|| lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n"))
}
