//! Runs a program that Squall did not build. Squall itself stands in for the runtime, inside the sandbox: it takes the
//! same turns with the engine, starts the program for each input, and watches it with ptrace.

mod afl;
mod template;
mod tracer;

pub(super) use afl::has_driver as has_afl_driver;

use super::Launch;
use super::sandbox::Invocation;
use crate::abi::{self, SlotResult, batch, ending, phase, traits};
use crate::model::{BuildKind, Feed, Variant, Word};
use crate::sys::shared::{SharedMemory, append};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use template::Template;
use tracer::Start;
use walkdir::WalkDir;

/// The first argument that makes `squall` the stand-in.
pub const COMMAND: &str = "__foreign";
/// The sanitizers write to files that start with this, so that nothing which the program prints is taken for a report.
const LOG: &str = "squall-report";
/// Starting the program anew costs about as much as this many forks.
const FORKS_PER_START: usize = 8;
const MORE: &str = "squall-more";

/// What a run needs in its scratch folder.
#[derive(Serialize, Deserialize)]
pub struct Files {
    pub input: Word,
    pub is_standard_input: bool,
    /// Each with its original.
    pub copies: Vec<(Word, Word)>,
    pub feed: Feed,
}

impl Files {
    /// `standard_input` is made by the first call, and refilled by later ones, since a template keeps it open.
    pub fn lay_out(
        &self,
        input: &[u8],
        standard_input: &mut Option<File>,
        mut command: Option<&mut Command>,
    ) -> Result<()> {
        for (copy, original) in &self.copies {
            fs::write(copy, fs::read(original)?)?;
        }
        let parts = self.feed.split(input);
        let input = parts.rest;
        if let Some(command) = &mut command {
            self.feed.variables.iter().for_each(|name| _ = command.env_remove(name));
            command.envs(parts.variables);
            if self.feed.terminal {
                command.stdin(std::io::stdout()).stderr(std::io::stdout());
            }
        }
        if !self.is_standard_input || self.feed.terminal {
            return fs::write(&self.input, input).context("cannot write the input file");
        }
        let open = || File::options().read(true).write(true).create(true).truncate(true).open(&self.input);
        let file = standard_input.take().map_or_else(open, Ok)?;
        let file = standard_input.insert(file);
        file.set_len(0)
            .and_then(|()| file.rewind())
            .and_then(|()| file.write_all(input))
            .and_then(|()| file.rewind())?;
        command.into_iter().try_for_each(|command| Ok(_ = command.stdin(file.try_clone()?)))
    }
}

/// What lasts from one run to the next.
#[derive(Default)]
struct Kept {
    template: Option<Template>,
    standard_input: Option<File>,
    fork_server: Option<afl::ForkServer>,
}

#[derive(Serialize, Deserialize)]
struct Job {
    plan: Invocation,
    files: Files,
    make: BuildKind,
    /// It has an AFL++ fork server, for all but the runs that are examined.
    has_fork_server: bool,
}

/// Turns the plan for the program into one for the stand-in.
pub(super) fn stand_in(plan: Invocation, launch: &Launch, variant: Variant) -> Result<Invocation> {
    let has_fork_server = variant == Variant::Fast && !launch.is_blind() && launch.spec.kind == BuildKind::Afl;
    let job = Job { files: launch.files(&plan.scratch), make: launch.spec.kind, has_fork_server, plan };
    let arguments = ["squall", COMMAND, &serde_json::to_string(&job)?].map(|word| Word(word.into())).into();
    Ok(Invocation { program: PathBuf::from("/proc/self/exe").into(), arguments, environment: Vec::new(), ..job.plan })
}

/// Returns only with an error.
pub fn serve(job: &OsStr) -> Result<std::convert::Infallible> {
    let job: Job = serde_json::from_slice(job.as_encoded_bytes())?;
    let shared = SharedMemory::inherit(job.plan.shared_descriptor.context("there is no shared memory")?)?;
    let header = &shared.header;
    header.runtime_version.store(abi::VERSION, Relaxed);
    header.traits.store(
        traits::FEEDS | traits::SESSIONS | if job.make == BuildKind::LibFuzzer { traits::LEAK_SANITIZER } else { 0 },
        Relaxed,
    );
    let furnished = job.entries().map(walkdir::DirEntry::into_path).collect();
    let mut kept = Kept::default();
    if job.has_fork_server {
        kept.fork_server = Some(job.start_fork_server(&mut kept.standard_input, &shared)?);
    }
    loop {
        header.phase.store(phase::IDLE, Relaxed);
        shared.give_back_and_wait();
        if job.has_fork_server && header.batch.load(Relaxed) & batch::CAPTURE == 0 {
            header.phase.store(phase::STARTING, Relaxed);
            let mut server =
                kept.fork_server.take().map_or_else(|| job.start_fork_server(&mut kept.standard_input, &shared), Ok)?;
            let lay_out = |input: &[u8]| job.files.lay_out(input, &mut kept.standard_input, None);
            kept.fork_server = server.run_batch(&shared, lay_out, || job.tidy(&furnished))?.then_some(server);
            continue;
        }
        // The tracer ends every other process.
        kept.fork_server = None;
        let is_together = job.make == BuildKind::LibFuzzer && header.batch.load(Relaxed) & batch::TOGETHER != 0;
        let input = |slot| {
            let mut input = Vec::new();
            append(&shared.inputs, shared.requests.get(slot).unwrap_or_default().input.range(), &mut input);
            input
        };
        let slots = (header.end.load(Relaxed) as usize).min(abi::MAX_SLOTS);
        let count = if is_together && slots > FORKS_PER_START { slots } else { slots.min(1) };
        if let [first, more @ ..] = &Vec::from_iter((0..count).map(input))[..] {
            let (passed, last) = job.run(first, more, &mut kept, &shared)?;
            (0..passed).for_each(|slot| {
                shared.results.set(slot, SlotResult { ending: ending::EXITED, ..SlotResult::default() })
            });
            shared.results.set(passed, last);
            header.next.store(passed as u32 + 1, Relaxed);
            job.tidy(&furnished);
        }
    }
}

impl Job {
    fn command(&self, mut plan: Invocation, input: &[u8], sanitizer_options: &str) -> Result<Command> {
        plan.add_sanitizer_options(sanitizer_options);
        let (name, arguments) = plan.arguments.split_first().context("the program has no name")?;
        let mut command = Command::new(&plan.program);
        command.arg0(name).args(self.files.feed.split(input).among(arguments)).stdin(Stdio::null());
        match self.files.feed.terminal {
            true => crate::sys::terminal::give_control(&mut command),
            false => _ = command.process_group(0),
        }
        command.envs(plan.environment).env_remove(abi::DESCRIPTOR_VARIABLE);
        Ok(command)
    }

    fn start_fork_server(&self, standard_input: &mut Option<File>, shared: &SharedMemory) -> Result<afl::ForkServer> {
        let (program, mut plan) = (crate::sys::elf::map(&self.plan.program)?, self.plan.clone());
        if afl::has_driver(&program) {
            plan.arguments.truncate(1);
        }
        let mut command = self.command(plan, &[], "abort_on_error=1:detect_leaks=0:malloc_context_size=0")?;
        self.files.lay_out(&[], standard_input, Some(&mut command))?;
        afl::ForkServer::start(command, &program, shared)
    }

    /// libFuzzer can run `more` files in the same process. Returns how many passed before the last that ran, and that.
    fn run(
        &self,
        input: &[u8],
        more: &[Vec<u8>],
        kept: &mut Kept,
        shared: &SharedMemory,
    ) -> Result<(usize, SlotResult)> {
        // LeakSanitizer cannot run under ptrace.
        let checks_leaks = shared.header.batch.load(Relaxed) & batch::CHECK_LEAKS != 0;
        let leaks = if checks_leaks { "leak_check_at_exit=1" } else { "detect_leaks=0" };
        let options = format!("log_path='{}':{leaks}", self.plan.scratch.join(LOG).display());
        let mut command = self.command(self.plan.clone(), input, &options)?;
        self.files.lay_out(input, &mut kept.standard_input, Some(&mut command))?;
        let (stem, said) = (self.plan.scratch.join(MORE), self.plan.scratch.join("squall-said"));
        for (number, input) in more.iter().enumerate() {
            let path = stem.with_added_extension(number.to_string());
            fs::write(&path, input)?;
            command.arg(path);
        }
        if !more.is_empty() {
            command.stderr(File::create(&said)?);
        }

        shared.header.phase.store(phase::RUNNING, Relaxed);
        let start = match more {
            _ if checks_leaks => Start::Untraced,
            [] if shared.header.batch.load(Relaxed) & batch::ANEW == 0 && self.files.feed.is_plain() => Start::Forked,
            _ => Start::Anew,
        };
        let end = tracer::run(command, start, &mut kept.template, self.make, shared)?;
        for log in self.entries().filter(|entry| entry.file_name().as_encoded_bytes().starts_with(LOG.as_bytes())) {
            shared.add_to_report(&fs::read(log.path()).unwrap_or_default());
        }
        let (ending, code) = match end.fault {
            Some((signal, report)) => {
                shared.add_to_report(report.as_bytes());
                (ending::SIGNALLED, signal)
            }
            None if end.peak_bytes > shared.header.memory_limit.load(Relaxed) => (ending::OVER_MEMORY, 0),
            None if libc::WIFSIGNALED(end.status) => (ending::SIGNALLED, libc::WTERMSIG(end.status)),
            None => (ending::EXITED, libc::WEXITSTATUS(end.status)),
        };
        let started = format!("Running: {}", stem.display());
        let passed = memchr::memmem::find_iter(&fs::read(said).unwrap_or_default(), &started).count().min(more.len());
        Ok((passed, SlotResult { ending, code: code as u8, ..SlotResult::default() }))
    }

    /// What is in the scratch folder, but not in the user's own folders that are mounted there.
    fn entries(&self) -> impl Iterator<Item = walkdir::DirEntry> {
        WalkDir::new(&self.plan.scratch).same_file_system(true).into_iter().flatten()
    }

    fn tidy(&self, furnished: &HashSet<PathBuf>) {
        for entry in self.entries().filter(|entry| !furnished.contains(entry.path())).collect::<Vec<_>>() {
            match entry.file_type().is_dir() {
                true => super::sandbox::remove(entry.path()),
                false => _ = fs::remove_file(entry.path()),
            }
        }
    }
}
