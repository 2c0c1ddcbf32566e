//! A worker of `stress`: the process inside the sandbox, and the handle through which it is given tasks.

use super::judge::{Judge, Outcome, stress_of};
use super::stage::{Stage, ending, first_words};
use super::sweep::{Row, Sweep};
use super::{data, overload, power, workspace};
use crate::exec::sandbox::{self, Cover, Invocation, SCRATCH_BYTES, Sandbox, UNCOVERED, WORK};
use crate::exec::{Layout, temporary_entry};
use crate::model::{Case, Stress, Trial, Word};
use crate::sys::{Stop, descriptor, process};
use crate::triage::Diagnoser;
use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

/// The first argument that makes `squall` a rig.
pub const COMMAND: &str = "__rig";
const CHANNEL: i32 = 198;

#[derive(Serialize, Deserialize)]
struct Job {
    stress: Stress,
    scratch: Word,
    root: Word,
    copy: Word,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Task {
    pub case: Case,
    /// The keys of bugs that need no confirming.
    pub known: Vec<String>,
    /// List what there is to try, in place of trying anything.
    pub sweep: Option<Sweep>,
    /// For a power loss: take every so many moments, from this one.
    pub share: Option<(usize, usize)>,
    /// For a power loss: stop at the state that has this bug, and leave it in the copy.
    pub sought: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    /// One for a case, and one for each bug that a power loss shows.
    pub outcomes: Vec<Outcome>,
    /// The command fails without a fault, so none was tried.
    pub fails_anyway: bool,
    pub rows: Vec<Row>,
    pub notes: Vec<String>,
    pub runs: u64,
    pub states: u64,
    pub measures: Vec<overload::Measure>,
}

pub struct Rig {
    keeper: Child,
    channel: BufReader<UnixStream>,
    root: PathBuf,
    stop: Stop,
}

fn send(mut channel: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(channel.write_all(&[serde_json::to_vec(message)?, vec![b'\n']].concat())?)
}

impl Rig {
    /// `copy` is the campaign's copy of the data.
    pub fn start(stress: &Stress, copy: &Path, tier: Sandbox, stop: &Stop) -> Result<Self> {
        let has_namespaces = tier == Sandbox::Namespaces;
        anyhow::ensure!(
            has_namespaces || stress.load.is_none(),
            "--serve needs a private network, which only the sandbox's namespaces give"
        );
        // Containers do not let programs run from `/dev/shm`.
        let scratch = if has_namespaces {
            tier.scratch_folder()?
        } else {
            tempfile::Builder::new().prefix("squall-").tempdir()?.keep()
        };
        let is_in_place = has_namespaces && stress.data.is_dir() && !scratch.starts_with(&stress.data);
        let root = if is_in_place { stress.data.to_path_buf() } else { scratch.join(WORK) };
        // Only the words can tell which of the user's files in `/tmp` it needs.
        let texts =
            stress.command.iter().map(|word| word.0.to_string_lossy()).chain(stress.check.iter().map(Into::into));
        let texts = Vec::from_iter(texts.chain(stress.values.iter().map(|(_, value)| value.into())));
        let words = texts.iter().flat_map(|text| {
            text.split(|character: char| character.is_whitespace() || "=<>;|&()'\"".contains(character))
        });
        let needed = Vec::from_iter(words.map(Path::new).chain([&*stress.data, &*stress.folder]));
        let mut visible = Layout::of(&[], &needed)?.visible;
        visible.retain(|entry| temporary_entry(&root).is_none_or(|own| own != root || own != **entry));
        let plan = Invocation {
            sandbox: tier,
            scratch: scratch.clone().into(),
            placements: Vec::new(),
            visible,
            program: PathBuf::from("/proc/self/exe").into(),
            arguments: ["squall", COMMAND].map(|word| Word(word.into())).into(),
            environment: Vec::new(),
            shared_descriptor: Some(CHANNEL),
            serves_unix: false,
            cover: has_namespaces.then(|| Cover {
                at: root.clone().into(),
                bytes: 2 * data::MAX_BYTES + SCRATCH_BYTES,
                kept: copy.to_owned().into(),
            }),
        };
        let ((ours, theirs), mut command) = (UnixStream::pair()?, sandbox::supervisor_command());
        descriptor::pass_as(&mut command, theirs.into(), CHANNEL);
        command.arg(serde_json::to_string(&plan)?).stdout(Stdio::null()).stderr(Stdio::piped());
        let keeper = command.spawn().context("cannot start the sandbox")?;
        ours.set_read_timeout(Some(Duration::from_millis(50)))?;
        let copy = if has_namespaces { Path::new(UNCOVERED) } else { copy }.to_owned();
        let _ = send(
            &ours,
            &Job { stress: stress.clone(), scratch: scratch.into(), root: root.clone().into(), copy: copy.into() },
        );
        Ok(Self { keeper, channel: BufReader::new(ours), root, stop: stop.clone() })
    }

    pub fn ask(&mut self, task: &Task) -> Result<Answer> {
        let (_, mut line) = (send(self.channel.get_ref(), task), Vec::new());
        while self.channel.read_until(b'\n', &mut line).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.stop.check()?;
        }
        if line.is_empty() {
            let mut said = String::new();
            self.keeper.stderr.take().map(|mut errors| errors.read_to_string(&mut said));
            bail!("the sandbox ended early: {}", said.trim());
        }
        serde_json::from_slice::<Result<Answer, String>>(&line)?.map_err(|error| anyhow!(error))
    }

    /// Copies the data out, as the last task has left it.
    pub fn take_out(&self, to: &Path) -> Result<()> {
        let rig = process::children(self.keeper.id() as i32).first().copied().context("the sandbox has gone")?;
        let from = PathBuf::from(format!("/proc/{rig}/root")).join(self.root.strip_prefix("/")?);
        Ok(workspace::list(&from)
            .iter()
            .try_for_each(|(path, status)| data::copy_entry(&from.join(path), &to.join(path), status))?)
    }
}

impl Drop for Rig {
    /// Waiting closes the keeper's standard input, which ends it.
    fn drop(&mut self) {
        let _ = self.keeper.wait();
    }
}

pub fn serve() -> Result<()> {
    let channel = UnixStream::from(descriptor::inherited(CHANNEL)?);
    let mut lines = BufReader::new(&channel).lines();
    let Job { stress, scratch, root, copy } = serde_json::from_str(&lines.next().context("there is no job")??)?;
    let (stage, build) = Stage::new(&stress, &scratch, &root, &copy)?;
    let mut judge = Judge { stage, diagnoser: Diagnoser::new(build), plain: None, runs: 0 };
    lines.try_for_each(|line| {
        let answer = carry_out(&mut judge, &serde_json::from_str(&line?)?);
        let runs = std::mem::take(&mut judge.runs);
        send(&channel, &answer.map(|answer| Answer { runs, ..answer }).map_err(|error| format!("{error:#}")))
    })
}

fn carry_out(judge: &mut Judge, task: &Task) -> Result<Answer> {
    let (case, mut answer) = (&task.case, Answer::default());
    if let Some(load) = &stress_of(case).load {
        return overload::examine(judge, task, load);
    }
    let (stress, bug) = (stress_of(case), judge.learn(case)?);
    answer.outcomes.extend(bug.map(Outcome::Bug));
    let Some(plain) = &judge.plain else { return Ok(Answer { fails_anyway: true, ..answer }) };
    match (&task.sweep, &stress.trial) {
        (Some(sweep), _) => {
            if plain.checks_only_the_end {
                answer.notes.push(
                    "the check fails before the command has run, so it judges only runs that end with success".into(),
                );
            }
            if stress.faults.kinds.iter().any(|kind| *kind != crate::model::FaultKind::Power) {
                let observed = judge.observe(case, true, 1)?;
                if !observed.behaviour.has_succeeded {
                    let (how, said) = (ending(&observed.ran), first_words(&observed.errors));
                    answer.notes.push(format!("a second run with no fault {how}, so some sites may be missing{said}"));
                }
                let survey = observed.ran.survey.unwrap_or_default();
                answer.rows = sweep.rows(stress, &survey, &mut answer.notes);
            }
        }
        (_, Trial::Power(model)) => power::examine(judge, task, *model, &mut answer)?,
        (_, Trial::Calls) if case.faults.is_empty() => answer.outcomes.push(Outcome::Handled),
        _ => answer.outcomes.push(judge.examine(case, &task.known)?),
    }
    Ok(answer)
}
