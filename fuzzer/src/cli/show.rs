//! `squall show`

use super::options::Existing;
use super::{Exit, findings, text};
use crate::model::{Diagnosis, Frame, name_of};
use anyhow::{Context, Result};
use regex_lite::Regex;

const SHOWN_BYTES: usize = 256;
const SHOWN_FRAMES: usize = 16;
const SHOWN_LINES: usize = 20;

#[derive(clap::Args)]
pub struct Show {
    /// The finding's id, or its start
    id: String,
    #[command(flatten)]
    campaign: Existing,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Show {
    pub(super) fn run(self) -> Result<Exit> {
        let all = findings::list(&self.campaign.open()?.targets()?)?;
        let listed = findings::find(&all, &self.id)?
            .with_context(|| format!("there is no finding {}: `squall findings` lists them", self.id))?;
        let (finding, store) = (&listed.finding, listed.folder.findings()?);
        let output = String::from_utf8_lossy(&store.output(&finding.id)).into_owned();
        if self.json {
            let mut value = listed.json();
            value["output"] = output.into();
            text::print_json(&value)?;
            return Ok(Exit::Clean);
        }
        let facts = [
            ("finding", format!("{} in {}", finding.id, listed.folder.name())),
            (
                "kind",
                format!(
                    "{}, {} severity, {}",
                    name_of(finding.diagnosis.kind),
                    name_of(finding.diagnosis.severity),
                    name_of(finding.state)
                ),
            ),
            (
                "seen",
                format!(
                    "{}, from {} to {}",
                    text::count(finding.count as usize, "time"),
                    finding.first_seen,
                    finding.last_seen
                ),
            ),
            ("reproduces", if finding.reproducible { "every time" } else { "only sometimes" }.into()),
        ];
        let mut sections =
            vec![describe(&finding.diagnosis), text::table(&facts.map(|(name, value)| vec![name.into(), value]))];
        if let Some((input, earlier)) = listed.files.split_last() {
            if !earlier.is_empty() {
                let paths: String =
                    earlier.iter().take(SHOWN_LINES).map(|path| format!("\n  {}", path.display())).collect();
                sections.push(format!(
                    "The same process has to run {} first:{paths}",
                    text::count(earlier.len(), "other input")
                ));
            }
            let bytes = store.case(&finding.id)?.input;
            sections.push(
                format!("Input, {}: {}\n{}", text::count(bytes.len(), "byte"), input.display(), dump(&bytes))
                    .trim_end()
                    .into(),
            );
        }
        sections.extend(own_output(&output));
        sections.push(format!("Replay it with: squall replay{} {}", self.campaign.as_option(), finding.id));
        text::print(&sections.join("\n\n"))?;
        Ok(Exit::Clean)
    }
}

/// What happened, and where.
pub fn describe(diagnosis: &Diagnosis) -> String {
    let mut lines = vec![diagnosis.title.clone()];
    lines.extend(Some(format!("  {}", diagnosis.message)).filter(|_| !diagnosis.message.is_empty()));
    lines.extend(stack(&diagnosis.frames));
    for other in &diagnosis.stacks {
        lines.push(format!("  {} at:", other.label));
        lines.extend(stack(&other.frames));
    }
    lines.join("\n")
}

fn stack(frames: &[Frame]) -> Vec<String> {
    let (mut lines, mut index) = (Vec::new(), 0);
    for same in frames.chunk_by(|a, b| a == b).take(SHOWN_FRAMES) {
        let Frame { function, file, line } = &same[0];
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        let repeats = if same.len() > 1 { format!(", {} times", same.len()) } else { String::new() };
        lines.push(format!("    #{index} {function} at {}{line}{repeats}", file.as_deref().unwrap_or("?")));
        index += same.len();
    }
    lines.extend((index < frames.len()).then(|| "    ...".into()));
    lines
}

fn dump(bytes: &[u8]) -> String {
    let row = |(index, row): (usize, &[u8])| {
        let hex: String = row.iter().map(|byte| format!("{byte:02x} ")).collect();
        let plain: String =
            row.iter().map(|&byte| if byte == b' ' || byte.is_ascii_graphic() { byte.into() } else { '.' }).collect();
        format!("  {:04x}  {hex:48} {plain}\n", index * 16)
    };
    let rows: String = bytes[..bytes.len().min(SHOWN_BYTES)].chunks(16).enumerate().map(row).collect();
    if bytes.len() > SHOWN_BYTES { rows + "  ..." } else { rows }
}

/// The end of what the target printed before any sanitizer's report, which the stacks above already tell.
fn own_output(output: &str) -> Option<String> {
    let starts_report = Regex::new(r"^(={20,}$|==\d+==)|: runtime error: ").expect("the pattern is valid");
    let lines: Vec<_> =
        output.lines().take_while(|line| !starts_report.is_match(line)).filter(|line| !line.is_empty()).collect();
    let shown: String =
        lines[lines.len().saturating_sub(SHOWN_LINES)..].iter().map(|line| format!("\n  | {line:.300}")).collect();
    (!shown.is_empty()).then(|| format!("The target printed:{shown}"))
}
