//! Starts the command or its check on the private copy, and collects what it leaves.

use super::sites::Sites;
use super::tracer::{self, Order, Ran, Scene};
use super::workspace::{self, Workspace, digest, identity};
use crate::abi::faults::{Digest, FileNote, Trace, file, trace};
use crate::exec::{Build, sanitizer_environment};
use crate::fault::loss::Behaviour;
use crate::model::{FaultKind, Limits, Stress, Word};
use anyhow::{Context, Result};
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const PRELOADED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload.so"));
/// Of each stream's end, for complaints and for `show`.
const KEPT_OUTPUT: usize = 64 << 10;
pub const LONGEST_PLAIN_RUN: Duration = Duration::from_secs(60);

pub struct Stage {
    pub scene: Scene,
    scratch: PathBuf,
    /// What is in the scratch folder before any run.
    furniture: Vec<OsString>,
    /// Holds the rig's own files.
    own: PathBuf,
    input: PathBuf,
}

pub struct Observed {
    pub ran: Ran,
    pub behaviour: Behaviour,
    /// All of it, if there is a check to read it.
    pub output: Vec<u8>,
    pub errors: Vec<u8>,
}

pub fn note(path: &Path, contents: Digest, fate: u64) -> FileNote {
    let (mut note, path) = (FileNote { contents, fate, ..FileNote::default() }, path.as_os_str().as_bytes());
    let end = tail(path, note.name.len());
    note.name[..end.len()].copy_from_slice(end);
    note
}

fn tail(bytes: &[u8], len: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(len)..]
}

pub fn digest_of(path: &Path) -> Digest {
    digest(&fs::read(path).unwrap_or_default())
}

impl Stage {
    /// `copy` is the campaign's, and `root` is where the private one goes.
    pub fn new(stress: &Stress, scratch: &Path, root: &Path, copy: &Path) -> Result<(Self, Build)> {
        let own = scratch.join(".squall");
        fs::create_dir(&own)?;
        for (name, contents) in [("output", &[][..]), ("errors", &[]), ("squall-preload.so", PRELOADED)] {
            fs::write(own.join(name), contents)?;
        }
        let (input, build) = (copy.join(super::data::INPUT), Build::of_nothing(&own));
        let stream = |path: &Path| fs::metadata(path).map(|status| (status.dev(), status.ino()));
        let scene = Scene {
            workspace: Workspace::new(root.into(), copy.join(super::data::FILES))?,
            sites: Sites::new(build.clone(), stress.faults.clone()),
            streams: [stream(&input)?, stream(&own.join("output"))?, stream(&own.join("errors"))?],
            named: Default::default(),
        };
        Ok((Self { scene, furniture: crate::store::names(scratch)?, scratch: scratch.into(), own, input }, build))
    }

    pub fn clear(&mut self) -> Result<()> {
        let litter = crate::store::names(&self.scratch)?.into_iter().filter(|name| !self.furniture.contains(name));
        litter.for_each(|name| workspace::remove(&self.scratch.join(name)));
        self.scene.workspace.restore()
    }

    /// Where the copy cannot be in the data's own place, the words that name the data have to name the copy.
    fn moved(&self, stress: &Stress, word: &Word) -> Word {
        let (root, data) = (&self.scene.workspace.root, stress.data.0.as_bytes());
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

    fn start(&mut self, stress: &Stress, words: &[Word], input: &Path, order: &Order) -> Result<Ran> {
        let words = Vec::from_iter(words.iter().map(|word| self.moved(stress, word)));
        let folder = stress
            .folder
            .strip_prefix(&stress.data)
            .map_or(stress.folder.to_path_buf(), |rest| self.scene.workspace.root.join(rest));
        let folder = folder.components().collect::<PathBuf>();
        let program = which::which_in(&words[0], std::env::var_os("PATH"), &folder)
            .ok()
            .with_context(|| format!("there is no program {} to run", words[0].display()))?;
        let mut command = Command::new(program);
        command.arg0(&words[0]).args(&words[1..]).current_dir(&folder).env("PWD", &folder).env("TMPDIR", &self.scratch);
        command.envs(sanitizer_environment(Limits::default().memory)).stdin(File::open(input)?);
        command.stdout(File::create(self.own.join("output"))?).stderr(File::create(self.own.join("errors"))?);
        if [FaultKind::Memory, FaultKind::Network].iter().any(|kind| order.stress.faults.kinds.contains(kind)) {
            let all =
                [self.own.join("squall-preload.so").into_os_string()].into_iter().chain(std::env::var_os("LD_PRELOAD"));
            command.env("LD_PRELOAD", Vec::from_iter(all).join(":".as_ref()));
        }
        tracer::run(&mut self.scene, command, order)
    }

    pub fn run(&mut self, order: &Order) -> Result<Observed> {
        self.clear()?;
        let words = order.stress.words();
        let names = |word: &Word| {
            let text = word.0.to_string_lossy().into_owned();
            let pieces = text.split(|character: char| character.is_whitespace() || "/=<>;|&()'\",".contains(character));
            Vec::from_iter(pieces.chain(text.rsplit('/').next()).map(String::from))
        };
        self.scene.named = words[1..].iter().flat_map(names).collect();
        let ran = self.start(order.stress, &words, &self.input.clone(), order)?;
        let (mut output, errors) = (fs::read(self.own.join("output"))?, fs::read(self.own.join("errors"))?);
        let trace = Trace {
            flags: if errors.is_empty() { 0 } else { trace::SPOKE },
            output: if ran.is_output_unsaved { digest(&[]) } else { digest(&output) },
            errors: digest(&errors),
            ..Trace::default()
        };
        let errors = tail(&errors, KEPT_OUTPUT).to_vec();
        let behaviour = Behaviour {
            has_succeeded: ran.stuck.is_none() && ran.status == order.stress.status << 8,
            printed: [tail(&output, KEPT_OUTPUT), b"\n", &errors].concat(),
            files: self.files(&ran),
            trace,
        };
        output.truncate(if order.stress.check.is_some() { usize::MAX } else { 0 });
        Ok(Observed { ran, behaviour, output, errors })
    }

    /// Those that the run has made or changed, and those that it has deleted or renamed another over.
    fn files(&self, ran: &Ran) -> Vec<FileNote> {
        let workspace = &self.scene.workspace;
        let now = workspace::list(&workspace.root);
        let there = HashSet::<_>::from_iter(now.values().map(identity));
        let left = now.iter().filter(|(path, status)| status.is_file() && !workspace.is_intact(path, status)).map(
            |(path, status)| {
                let fate = if ran.unsaved.contains(&identity(status)) { file::UNSAVED } else { file::LEFT };
                note(path, digest_of(&workspace.root.join(path)), fate)
            },
        );
        let is_gone = |(path, status): &(&PathBuf, &fs::Metadata)| {
            status.is_file() && !there.contains(&identity(status)) && !ran.overwritten.contains(*path)
        };
        let gone = workspace.placed().iter().filter(is_gone);
        left.chain(gone.map(|(path, _)| note(path, digest_of(&workspace.from.join(path)), file::DESTROYED))).collect()
    }

    /// Runs the check on the copy as it is now. If it fails, returns how, with what it said.
    pub fn check(&mut self, stress: &Stress, printed: &[u8]) -> Result<Option<(String, Vec<u8>)>> {
        let Some(check) = &stress.check else { return Ok(None) };
        let input = self.own.join("printed");
        fs::write(&input, printed)?;
        let words = ["sh".into(), "-c".into(), OsString::from_vec(stress.fill(check.as_bytes()))].map(Word);
        let order = Order { stress: &Stress::default(), fault: None, surveys: false, timeout: LONGEST_PLAIN_RUN };
        let ran = self.start(stress, &words, &input, &order)?;
        let said = || {
            ["output", "errors"]
                .map(|name| tail(&fs::read(self.own.join(name)).unwrap_or_default(), KEPT_OUTPUT).to_vec())
                .concat()
        };
        Ok((ran.stuck.is_some() || ran.status != 0).then(|| (ending(&ran), said())))
    }
}

/// Such as `exited with 1`.
pub fn ending(ran: &Ran) -> String {
    let signal = nix::sys::signal::Signal::try_from(libc::WTERMSIG(ran.status));
    match signal {
        _ if ran.stuck.is_some() => format!("had not ended after {:.0?}", ran.time),
        Ok(signal) => format!("was ended by {signal}"),
        Err(_) => format!("exited with {}", libc::WEXITSTATUS(ran.status)),
    }
}

/// The first line that complains, or else that says anything, after a colon.
pub fn first_words(said: &[u8]) -> String {
    let said = String::from_utf8_lossy(said);
    let lines = said.lines().map(str::trim).filter(|line| !line.is_empty());
    lines
        .min_by_key(|line| !crate::fault::loss::COMPLAINT.is_match(line))
        .map(|line| format!(": {line:.200}"))
        .unwrap_or_default()
}
