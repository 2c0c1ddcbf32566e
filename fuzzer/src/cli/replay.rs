//! `squall replay`

use super::Exit;
use super::options::FailOn;
use super::replayer::{ReplayOptions, Replayer};
use crate::campaign::Subject;
use crate::campaign::listing::Listed;
use crate::exec::Ending;
use crate::model::{Evidence, State};
use crate::report::{finding, text};
use crate::triage::{Recheck, Replayed};
use anyhow::{Result, ensure};
use serde_json::json;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const AFTER_HELP: &str = "\
Examples:
  squall replay                         every finding, on the campaign's copy of the target
  squall replay -- ./parser @@          every finding, on a new build: which are fixed?
  squall replay 3fa9 --gdb              one finding, stopped where it fails
  squall replay crashes/ -- ./harness   files from anywhere, with no campaign";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Replay {
    /// Findings, files or folders [default: every finding]
    #[arg(value_name = "ID|FILE|FOLDER")]
    names: Vec<OsString>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Run one finding or file under gdb, and stop where it fails
    #[arg(long, conflicts_with = "json")]
    gdb: bool,
    /// For a single power-loss finding, a new folder in which to recreate the files as the power loss left them
    /// [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Which failures make the exit status 1. A finding that is named by its id counts even if it is known, unless this
    /// is `new` or `none`
    #[arg(long, value_name = "WHICH", default_value = "open")]
    fail_on: FailOn,
    #[command(flatten)]
    options: ReplayOptions,
}

impl Replay {
    pub(super) fn run(self) -> Result<Exit> {
        let mut replayer = Replayer::new(&self.options, self.names.is_empty())?;
        let items = replayer.items(&self.names)?;
        ensure!(!items.is_empty(), "there is nothing to replay");
        if self.gdb {
            ensure!(items.len() == 1, "--gdb takes one finding or file, and this would be {}", items.len());
            return replayer.replay_for(&items[0])?.debug(&items[0].load()?).map(|()| Exit::Clean);
        }
        let (mut results, mut exit, bar) = (Vec::new(), Exit::Clean, text::bar("Replaying", items.len()));
        for item in &items {
            let subject = item.load()?;
            let mut state = None;
            let mut make = || Ok(state.insert(self.state_folder()?).clone());
            let replayed = replayer.replay(item, &subject, if items.len() == 1 { Some(&mut make) } else { None })?;
            if self.fails(&subject, &replayed, &replayer.listed) {
                exit = Exit::Findings;
            }
            if self.json {
                results.push(as_json(&subject, &replayed, state.as_deref()));
            } else {
                let state = state
                    .map(|path| format!("\nThe data, as the power loss left it, is in {}", path.display()))
                    .unwrap_or_default();
                bar.suspend(|| text::print(&(describe(&subject, &replayed, items.len() == 1) + &state)))?;
            }
            bar.inc(1);
        }
        bar.finish_and_clear();
        if self.json {
            text::print_json(&results)?;
        }
        Ok(exit)
    }

    fn state_folder(&self) -> Result<PathBuf> {
        let Some(to) = &self.to else { return Ok(tempfile::Builder::new().prefix("squall-state-").tempdir()?.keep()) };
        ensure!(
            crate::store::names(to)?.is_empty(),
            "{} holds files already. Name a new folder with --to",
            to.display()
        );
        Ok(std::path::absolute(to)?)
    }

    /// Whether this result makes the exit status 1. A failure counts as new unless the campaign has it as a finding
    /// that is not fixed.
    fn fails(&self, subject: &Subject, replayed: &Replayed, listed: &[Listed]) -> bool {
        let counts = |bug: &Evidence, state: Option<State>| match state.filter(|&state| state != State::Fixed) {
            Some(state) => self.fail_on.counts(bug.diagnosis.kind, state, false),
            None => self.fail_on.counts(bug.diagnosis.kind, State::Open, true),
        };
        let state_of = |bug: &Evidence| {
            listed
                .iter()
                .find(|listed| listed.finding.diagnosis.key == bug.diagnosis.key)
                .map(|listed| listed.finding.state)
        };
        let is_named = !self.names.is_empty() && !matches!(self.fail_on, FailOn::None | FailOn::New);
        replayed
            .same
            .as_ref()
            .is_some_and(|bug| is_named || counts(bug, subject.finding.as_ref().map(|finding| finding.state)))
            || replayed.others.iter().any(|bug| counts(bug, state_of(bug)))
    }
}

fn word(subject: &Subject, replayed: &Replayed) -> &'static str {
    match subject.finding.as_ref().map(|finding| replayed.verdict(finding)) {
        Some(Recheck::Same) => "same",
        Some(Recheck::Flaky) => "flaky",
        Some(Recheck::NotTested) => "not tested",
        Some(Recheck::Different) => "different",
        Some(Recheck::Fixed) => "fixed",
        None if replayed.others.is_empty() => "passes",
        None => "fails",
    }
}

fn describe(subject: &Subject, replayed: &Replayed, in_full: bool) -> String {
    let bugs = replayed
        .same
        .iter()
        .chain(replayed.others.iter().filter(|_| replayed.same.is_none()))
        .map(|bug| &bug.diagnosis);
    let in_words = |bug| match in_full {
        true => format!("{}\n{}", finding::what_happened(bug), finding::stacks(bug)).trim_end().into(),
        false => finding::headline(bug),
    };
    let bugs: Vec<_> = bugs.map(in_words).collect();
    let was = subject.finding.as_ref().map(|finding| finding::headline(&finding.diagnosis)).unwrap_or_default();
    let verdict = match (word(subject, replayed), replayed.same.as_ref().map(|bug| bug.reproduction), replayed.ending) {
        ("same", ..) => "same, it still fails: ".into(),
        ("different", ..) => format!("different, no longer {was} but "),
        ("flaky", Some(measured), _) => format!("flaky, it failed {} of {} times: ", measured.failures, measured.tries),
        ("flaky", None, _) => format!("flaky, it did not fail now but never did every time: {was}"),
        ("not tested", ..) => {
            let now = if bugs.is_empty() { "" } else { ". Without it: " };
            let why = subject.finding.as_ref().map(|finding| replayed.why_untested(finding)).unwrap_or_default();
            format!("not tested, because {why}: {was}{now}")
        }
        ("fixed", ..) => format!("fixed: {was}"),
        ("fails", ..) => "fails: ".into(),
        (_, _, Ending::Exited(status @ 1..)) => format!("passes, with exit status {status}"),
        _ => "passes".into(),
    };
    format!("{}: {verdict}{}", subject.name, bugs.join(if in_full { "\n" } else { "; " }))
}

fn as_json(subject: &Subject, replayed: &Replayed, state: Option<&Path>) -> serde_json::Value {
    let failure = |Evidence { diagnosis: bug, reproduction, .. }: &Evidence| json!({"kind": bug.kind, "title": bug.title, "message": bug.message, "story": bug.story, "frames": bug.frames, "reproduction": reproduction});
    let failures: Vec<_> = replayed.same.iter().chain(&replayed.others).map(failure).collect();
    let id = subject.finding.as_ref().map(|finding| &finding.id);
    json!({"id": id, "file": id.is_none().then_some(&subject.name), "verdict": word(subject, replayed), "failures": failures, "state": state.map(Path::to_string_lossy)})
}
