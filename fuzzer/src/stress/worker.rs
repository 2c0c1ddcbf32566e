//! Starts a stress worker in the sandbox, and sends it requests.

use super::protocol::{CHANNEL, COMMAND, Confirmed, Effort, Request, Setup, send};
use super::sweep::{CaseGroup, Sweep};
use crate::exec::sandbox::{self, Cover, Invocation, SCRATCH_BYTES, Sandbox, UNCOVERED, WORK};
use crate::exec::stress::{data, workspace};
use crate::exec::{Layout, temporary_entry};
use crate::model::{Case, Evidence, Finding, Stress, Word};
use crate::sys::{Stop, descriptor, process};
use crate::triage::Replayed;
use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

pub struct StressWorker {
    supervisor: Child,
    channel: BufReader<UnixStream>,
    /// The worker's private copy of the data, by its path inside the sandbox.
    root: PathBuf,
    stop: Stop,
    /// What the requests so far have taken.
    pub effort: Effort,
}

impl StressWorker {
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
        // The sandbox hides `/tmp`. Only the words of the command can tell which of the user's files there have to stay
        // visible.
        let texts =
            stress.command.iter().map(|word| word.0.to_string_lossy()).chain(stress.check.iter().map(Into::into));
        let texts = Vec::from_iter(texts.chain(stress.values.iter().map(|(_, value)| value.into())));
        let words = texts.iter().flat_map(|text| {
            text.split(|character: char| character.is_whitespace() || "=<>;|&()'\"".contains(character))
        });
        let needed = Vec::from_iter(words.map(Path::new).chain([&*stress.data, &*stress.folder]));
        let mut visible = Layout::of(&[], &needed)?.visible;
        visible.retain(|entry| temporary_entry(&root).is_none_or(|own| own != root || own != **entry));
        let invocation = Invocation {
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
        command.arg(serde_json::to_string(&invocation)?).stdout(Stdio::null()).stderr(Stdio::piped());
        let supervisor = command.spawn().context("cannot start the sandbox")?;
        ours.set_read_timeout(Some(Duration::from_millis(50)))?;
        let copy = if has_namespaces { Path::new(UNCOVERED) } else { copy }.to_owned();
        let setup =
            Setup { stress: stress.clone(), scratch: scratch.into(), root: root.clone().into(), copy: copy.into() };
        let mut worker =
            Self { supervisor, channel: BufReader::new(ours), root, stop: stop.clone(), effort: Effort::default() };
        worker.send(&setup)?;
        Ok(worker)
    }

    /// Runs the command without faults. Returns the bugs that it has even so, and the cases to try unless it always fails.
    pub fn survey(&mut self, stress: Stress, sweep: &Sweep) -> Result<(Vec<Evidence>, Option<Vec<CaseGroup>>)> {
        self.ask(&Request::Survey { stress: stress.into(), sweep: sweep.clone() })
    }

    /// `known` and `share` are as in [`Goal`](crate::triage::Goal).
    pub fn confirm(&mut self, case: Case, known: Vec<String>, share: Option<(usize, usize)>) -> Result<Confirmed> {
        self.ask(&Request::Confirm { case, known, share })
    }

    /// For a power loss that shows again, the private copy is left in the state that shows it.
    pub fn replay(&mut self, case: Case, finding: &Finding) -> Result<Replayed> {
        self.ask(&Request::Replay { case, finding: finding.clone().into() })
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.send(request)?;
        let mut line = Vec::new();
        while self.channel.read_until(b'\n', &mut line).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.stop.check()?;
        }
        if line.is_empty() {
            return self.fail();
        }
        let (answer, effort) = serde_json::from_slice::<Result<_, String>>(&line)?.map_err(|error| anyhow!(error))?;
        self.effort.add(effort);
        Ok(answer)
    }

    fn send(&mut self, message: &impl serde::Serialize) -> Result<()> {
        match send(self.channel.get_ref(), message) {
            Err(error) if error.is::<std::io::Error>() => self.fail(),
            result => result,
        }
    }

    /// For a worker that has gone. The error quotes what it said as it ended.
    fn fail<T>(&mut self) -> Result<T> {
        let mut said = Vec::new();
        if let Some(mut errors) = self.supervisor.stderr.take() {
            errors.read_to_end(&mut said)?;
        }
        bail!("the sandbox ended early: {}", String::from_utf8_lossy(&said).trim())
    }

    /// Copies the private copy of the data out of the sandbox, as the last request has left it.
    pub fn take_out(&self, to: &Path) -> Result<()> {
        let worker = process::children(self.supervisor.id() as i32).first().copied().context("the sandbox has gone")?;
        let from = PathBuf::from(format!("/proc/{worker}/root")).join(self.root.strip_prefix("/")?);
        Ok(workspace::list(&from)
            .iter()
            .try_for_each(|(path, status)| data::copy_entry(&from.join(path), &to.join(path), status))?)
    }
}

impl Drop for StressWorker {
    /// Waiting closes the supervisor's standard input, which ends it.
    fn drop(&mut self) {
        let _ = self.supervisor.wait();
    }
}
