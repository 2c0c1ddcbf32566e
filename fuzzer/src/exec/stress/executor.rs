//! Starts the command or its check on the private copy of the data, and collects what it leaves.

use super::command_run::{CommandRun, Complaint, file_note, tail};
use super::load::{self, SERVER_PATIENCE};
use super::power::{Snapshot, first_unrecorded};
use super::sites::Sites;
use super::tracer::{self, Environment, RunSpec, TraceLog};
use super::workspace::{self, Workspace, digest, digest_of, identity};
use crate::abi::faults::{FileNote, Trace, file, trace};
use crate::exec::{
    Batch, Capability, Executor, Launch, Options, Outcome, Probe, Results, Sandbox, Target, sanitizer_environment,
    spec_without_copy,
};
use crate::fault::loss::Behaviour;
use crate::model::{FaultKind, Limits, Mode, Stress, Trial, Word};
use anyhow::{Context, Result, bail};
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const PRELOADED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
/// How much of the end of each stream is kept, for messages and for `show`.
const KEPT_OUTPUT: usize = 64 << 10;
/// The default timeout of a run without faults, and the timeout of a check.
pub const LONGEST_PLAIN_RUN: Duration = Duration::from_secs(60);

/// The private copy of the user's data on which an executor runs its command.
pub trait DataCopy {
    /// Makes the copy what it was before any run.
    fn restore(&mut self) -> Result<()>;

    /// Makes the copy what a power loss would have left.
    fn rebuild(&mut self, snapshot: Snapshot) -> Result<()>;

    /// Runs the user's check on the copy as it is now, with `printed` as its standard input. Returns None if the check
    /// passes, or if there is none.
    fn check(&mut self, stress: &Stress, printed: &[u8]) -> Result<Option<Complaint>>;
}

/// How often the command has been run. Checks do not count.
pub type RunCount = Arc<AtomicU64>;

struct StressExecutor {
    environment: Environment,
    scratch: PathBuf,
    /// The names in the scratch folder before any run.
    initial_names: Vec<OsString>,
    /// The folder for the executor's own files.
    own: PathBuf,
    /// The file that the command gets as its standard input.
    input: PathBuf,
    runs: RunCount,
}

/// Stands in the place of the twin, which a command that nobody has rebuilt does not have.
struct NoTwin;

/// Makes the target that runs cases of this command. `copy` is the campaign's copy of the data, and `root` is the folder
/// for the private copy.
pub fn start(stress: &Stress, scratch: &Path, root: &Path, copy: &Path) -> Result<(Target, RunCount)> {
    let own = scratch.join(".squall");
    fs::create_dir(&own)?;
    for (name, contents) in [("output", &[][..]), ("errors", &[]), ("squall-preload.so", PRELOADED)] {
        fs::write(own.join(name), contents)?;
    }
    // This process is in the sandbox already.
    let launch = Launch::new(spec_without_copy(Word::default()), &own, Sandbox::None);
    let (input, runs) = (copy.join(super::data::INPUT), RunCount::default());
    let stream = |path: &Path| fs::metadata(path).map(|status| (status.dev(), status.ino()));
    let environment = Environment {
        workspace: Workspace::new(root.into(), copy.join(super::data::FILES))?,
        sites: Sites::new(launch.build.clone(), stress.faults.clone()),
        streams: [stream(&input)?, stream(&own.join("output"))?, stream(&own.join("errors"))?],
        named: Default::default(),
    };
    let initial_names = crate::store::names(scratch)?;
    let executor =
        StressExecutor { environment, initial_names, scratch: scratch.into(), own, input, runs: runs.clone() };
    Ok((Target::new(Box::new(executor), Box::new(NoTwin), Arc::new(launch), &Default::default()), runs))
}

impl Executor for StressExecutor {
    fn has(&self, capability: Capability) -> bool {
        capability == Capability::Faults
    }

    fn run(&mut self, batch: &mut Batch, options: &Options, results: &mut Results) -> Result<()> {
        let case = batch.command.as_deref().context("this executor runs commands, and takes no inputs")?;
        let stress = case.stress.as_deref().context("the case has no command")?;
        let surveys = matches!(options.probe, Probe::FaultSites);
        let spec = RunSpec { stress, fault: case.faults.first(), surveys, timeout: options.timeout };
        self.runs.fetch_add(1, Relaxed);
        let run = match (&stress.load, &stress.trial) {
            // The measurement has limits of its own, and ends the server.
            (Some(load), &Trial::Crowd(crowd)) => {
                load::measure(load, crowd, || self.run_command(&RunSpec { timeout: 10 * SERVER_PATIENCE, ..spec }))?
            }
            _ => self.run_command(&spec)?,
        };
        results.clear();
        results.outcomes.push(Outcome::without_coverage(run.ending()));
        results.command = Some(Box::new(run));
        Ok(())
    }

    fn mode(&self) -> Mode {
        Mode::Exec
    }

    fn data_copy(&mut self) -> Result<&mut dyn DataCopy> {
        Ok(self)
    }
}

impl Executor for NoTwin {
    fn has(&self, _: Capability) -> bool {
        false
    }

    fn run(&mut self, _: &mut Batch, _: &Options, _: &mut Results) -> Result<()> {
        bail!("a stressed command has no twin")
    }

    fn mode(&self) -> Mode {
        Mode::Exec
    }
}

impl DataCopy for StressExecutor {
    fn restore(&mut self) -> Result<()> {
        let litter = crate::store::names(&self.scratch)?.into_iter().filter(|name| !self.initial_names.contains(name));
        litter.for_each(|name| workspace::remove(&self.scratch.join(name)));
        self.environment.workspace.restore()
    }

    fn rebuild(&mut self, snapshot: Snapshot) -> Result<()> {
        self.restore()?;
        snapshot.write_to(&self.environment.workspace)
    }

    fn check(&mut self, stress: &Stress, printed: &[u8]) -> Result<Option<Complaint>> {
        let Some(check) = &stress.check else { return Ok(None) };
        let input = self.own.join("printed");
        fs::write(&input, printed)?;
        let words = ["sh".into(), "-c".into(), OsString::from_vec(stress.fill(check.as_bytes()))].map(Word);
        let spec = RunSpec { stress: &Stress::default(), fault: None, surveys: false, timeout: LONGEST_PLAIN_RUN };
        let log = self.trace(stress, &words, &input, &spec)?;
        if log.stuck.is_none() && log.status == 0 {
            return Ok(None);
        }
        let [output, errors] = ["output", "errors"].map(|name| fs::read(self.own.join(name)));
        Ok(Some(Complaint::new(&log, [tail(&output?, KEPT_OUTPUT), tail(&errors?, KEPT_OUTPUT)].concat())))
    }
}

impl StressExecutor {
    /// Rewrites a word that names the data so that it names the private copy. This is needed only where the copy cannot
    /// be mounted in the data's own place.
    fn moved(&self, stress: &Stress, word: &Word) -> Word {
        let (root, data) = (&self.environment.workspace.root, stress.data.0.as_bytes());
        if *root == *stress.data {
            return word.clone();
        }
        if let Ok(rest) = stress.folder.join(word).strip_prefix(&stress.data)
            && !stress.folder.starts_with(&stress.data)
        {
            return root.join(rest).into();
        }
        let (mut rest, mut moved) = (word.0.as_bytes(), Vec::new());
        while let Some(at) = memchr::memmem::find(rest, data) {
            let is_whole =
                rest.get(at + data.len()).is_none_or(|next| !next.is_ascii_alphanumeric() && !b"-_.".contains(next));
            moved.extend([&rest[..at], if is_whole { root.as_os_str().as_bytes() } else { data }].concat());
            rest = &rest[at + data.len()..];
        }
        Word(OsString::from_vec([&moved, rest].concat()))
    }

    fn trace(&mut self, stress: &Stress, words: &[Word], input: &Path, spec: &RunSpec) -> Result<TraceLog> {
        let words = Vec::from_iter(words.iter().map(|word| self.moved(stress, word)));
        let folder = stress
            .folder
            .strip_prefix(&stress.data)
            .map_or(stress.folder.to_path_buf(), |rest| self.environment.workspace.root.join(rest));
        let folder = folder.components().collect::<PathBuf>();
        let program = which::which_in(&words[0], std::env::var_os("PATH"), &folder)
            .ok()
            .with_context(|| format!("there is no program {} to run", words[0].display()))?;
        let mut command = Command::new(program);
        command.arg0(&words[0]).args(&words[1..]).current_dir(&folder).env("PWD", &folder).env("TMPDIR", &self.scratch);
        command.envs(sanitizer_environment(Limits::default().memory)).stdin(File::open(input)?);
        command.stdout(File::create(self.own.join("output"))?).stderr(File::create(self.own.join("errors"))?);
        if [FaultKind::Memory, FaultKind::Network].iter().any(|kind| spec.stress.faults.kinds.contains(kind)) {
            let all =
                [self.own.join("squall-preload.so").into_os_string()].into_iter().chain(std::env::var_os("LD_PRELOAD"));
            command.env("LD_PRELOAD", Vec::from_iter(all).join(":".as_ref()));
        }
        tracer::trace(&mut self.environment, command, spec)
    }

    fn run_command(&mut self, spec: &RunSpec) -> Result<CommandRun> {
        self.restore()?;
        let words = spec.stress.words();
        let names = |word: &Word| {
            let text = word.0.to_string_lossy().into_owned();
            let pieces = text.split(|character: char| character.is_whitespace() || "/=<>;|&()'\",".contains(character));
            Vec::from_iter(pieces.chain(text.rsplit('/').next()).map(String::from))
        };
        self.environment.named = words[1..].iter().flat_map(names).collect();
        let log = self.trace(spec.stress, &words, &self.input.clone(), spec)?;
        let (mut output, errors) = (fs::read(self.own.join("output"))?, fs::read(self.own.join("errors"))?);
        let trace = Trace {
            flags: if errors.is_empty() { 0 } else { trace::SPOKE },
            output: if log.is_output_unsaved { digest(&[]) } else { digest(&output) },
            errors: digest(&errors),
            ..Trace::default()
        };
        let errors = tail(&errors, KEPT_OUTPUT).to_vec();
        let behaviour = Behaviour {
            has_succeeded: log.stuck.is_none() && log.status == spec.stress.status << 8,
            printed: [tail(&output, KEPT_OUTPUT), b"\n", &errors].concat(),
            files: self.files(&log),
            trace,
        };
        output.truncate(if spec.stress.check.is_some() { usize::MAX } else { 0 });
        let named = self.environment.named.iter().map(|name| Word(name.into())).collect();
        let recording = log.recording.as_ref();
        let unrecorded = recording
            .map(|recording| first_unrecorded(recording, &mut self.environment.workspace))
            .transpose()?
            .flatten();
        Ok(CommandRun { log, behaviour, output, errors, named, load: None, unrecorded })
    }

    /// Describes the files that the run has made or changed, and those that it has deleted or renamed another file
    /// over.
    fn files(&self, log: &TraceLog) -> Vec<FileNote> {
        let workspace = &self.environment.workspace;
        let now = workspace::list(&workspace.root);
        let there = HashSet::<_>::from_iter(now.values().map(identity));
        let left = now.iter().filter(|(path, status)| status.is_file() && !workspace.is_intact(path, status)).map(
            |(path, status)| {
                let fate = if log.unsaved.contains(&identity(status)) { file::UNSAVED } else { file::LEFT };
                file_note(path, digest_of(&workspace.root.join(path)), fate)
            },
        );
        let is_gone = |(path, status): &(&PathBuf, &fs::Metadata)| {
            status.is_file() && !there.contains(&identity(status)) && !log.overwritten.contains(*path)
        };
        let gone = workspace.placed().iter().filter(is_gone);
        left.chain(gone.map(|(path, _)| file_note(path, digest_of(&workspace.from.join(path)), file::DESTROYED)))
            .collect()
    }
}
