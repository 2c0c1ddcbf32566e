//! Writes a finding as a folder to attach to a bug report. Nothing in the folder needs Squall, or names the user's home
//! folder.

use super::{finding, script, text};
use crate::campaign::listing::Listed;
use crate::exec::Build;
use crate::model::Evidence;
use crate::store::write_durably;
use crate::sys::printable;
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};

/// Exports one finding into a new folder inside `to`, and returns that folder.
pub fn export(listed: &Listed, evidence: &Evidence, to: &Path) -> Result<PathBuf> {
    let folder = to.join(&listed.finding.id);
    ensure!(!folder.exists(), "{} exists already. Move it, or name another folder with --to", folder.display());
    if evidence.case.stress.is_some() {
        write_durably(
            &folder.join("README.md"),
            printable(&without_home(&write_up(listed, evidence))).as_bytes(),
            0o666,
        )?;
        return Ok(folder);
    }
    let spec = listed.folder.spec()?;
    let spec = spec.showing(&evidence.diagnosis).unwrap_or(&spec);
    let build = Build::at(&listed.folder.builds(), spec);
    let (script, files) = script::script(spec, &build, evidence)?;
    let log =
        if evidence.log.is_empty() { String::from_utf8_lossy(&evidence.output) } else { evidence.log.as_str().into() };
    for (name, contents) in files {
        write_durably(&folder.join(name), &contents, 0o666)?;
    }
    write_durably(&folder.join("reproduce.sh"), script.as_bytes(), 0o777)?;
    for (name, text) in [("sanitizer.log", &*log), ("README.md", &write_up(listed, evidence))] {
        write_durably(&folder.join(name), printable(&without_home(text)).as_bytes(), 0o666)?;
    }
    Ok(folder)
}

/// The paths of the user's home folder, from the environment and the user database, longest first.
pub(super) fn homes() -> Vec<String> {
    let registered = nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten().map(|user| user.dir);
    let named = std::env::home_dir().into_iter().chain(registered);
    let all = named.flat_map(|home| [home.canonicalize().ok(), Some(home)]).flatten();
    let mut homes: Vec<_> = all
        .map(|home| home.to_string_lossy().trim_end_matches('/').to_string())
        .filter(|home| !home.is_empty())
        .collect();
    homes.sort_by_key(|home| std::cmp::Reverse(home.len()));
    homes
}

pub(super) fn without_home(text: &str) -> String {
    homes().iter().fold(text.into(), |text, home| text.replace(home, "~"))
}

/// The finding's `README.md`. Any text from the target is put in a code block, so that it cannot be read as Markdown.
fn write_up(Listed { folder, finding, .. }: &Listed, evidence: &Evidence) -> String {
    let block = |text: &str| text.trim_end().lines().map(|line| format!("    {line}\n")).collect::<String>();
    let code = |text: &str| format!("`{}`", text.replace(['`', '\n'], "'"));
    let diagnosis = &finding.diagnosis;
    let facts: String = finding::facts(finding).iter().map(|(name, value)| format!("- {name}: {value}\n")).collect();
    let sources: Vec<_> = diagnosis.source.iter().map(finding::excerpt).collect();
    let earlier = match evidence.case.earlier.len() {
        0 => String::new(),
        count => {
            format!(" The same process has to run {} first, from `earlier-1` on.", text::count(count, "other input"))
        }
    };
    let sections = [
        ("Source", block(&sources.join("\n\n"))),
        ("Stack", block(&finding::stacks(diagnosis))),
        ("Input", format!("The file `input` has {}.{earlier}\n\n{}", text::count(evidence.case.input.len(), "byte"), block(&finding::input_of(evidence)))),
        ("Faults", if evidence.case.faults.is_empty() { String::new() } else { "The input alone does no harm. `fault.c` makes the calls fail as they would when the system is in trouble.\n".into() }),
        ("Output", block(&finding::own_output(&evidence.output).unwrap_or_default())),
        ("To reproduce", "Run `./reproduce.sh PROGRAM` with a build that has the sanitizer. The script's first lines say what it does\nwithout one. `sanitizer.log` has the whole report.\n".into()),
    ];
    let stress =
        evidence.case.stress.as_ref().map(|stress| ("What ran", block(&super::stress::case(stress, &evidence.log))));
    let method = if stress.is_some() { "fault injection" } else { "fuzzing" };
    let sections: String = sections
        .iter()
        .filter(|(title, _)| stress.is_none() || ["Source", "Stack", "Output"].contains(title))
        .chain(&stress)
        .filter(|(_, body)| !body.is_empty())
        .map(|(title, body)| format!("\n## {title}\n\n{body}"))
        .collect();
    format!(
        "# {} in {}\n\n{}\nFound by {method}.\n\n{facts}{sections}",
        code(&diagnosis.title),
        code(&folder.name()),
        block(&finding::what_happened(diagnosis))
    )
}
