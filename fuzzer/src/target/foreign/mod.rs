//! Runs a program that Squall did not build. Squall itself stands in for the runtime, inside the sandbox: it takes the
//! same turns with the engine, starts the program for each input, and watches it with ptrace.

mod tracer;
mod unwind;

use super::Launch;
use super::sandbox::Plan;
use crate::abi::{self, SlotResult, batch, ending, phase, traits};
use crate::model::{Make, Word};
use crate::sys::shared::{SharedMemory, append};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use walkdir::WalkDir;

/// The first argument that makes `squall` the stand-in.
pub const COMMAND: &str = "__foreign";
/// The sanitizers write to files that start with this, so that nothing which the program prints is taken for a report.
const LOG: &str = "squall-report";
const MORE: &str = "squall-more";

/// What a run needs in its scratch folder.
#[derive(Serialize, Deserialize)]
pub struct Files {
    pub input: Word,
    pub is_standard_input: bool,
    /// Each with its original.
    pub copies: Vec<(Word, Word)>,
}

impl Files {
    pub fn lay_out(&self, input: &[u8], command: &mut Command) -> Result<()> {
        fs::write(&self.input, input).context("cannot write the input file")?;
        for (copy, original) in &self.copies {
            fs::write(copy, fs::read(original)?)?;
        }
        if self.is_standard_input {
            command.stdin(File::open(&self.input)?);
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Job {
    plan: Plan,
    files: Files,
    make: Make,
}

/// Turns the plan for the program into one for the stand-in.
pub(super) fn stand_in(plan: Plan, launch: &Launch) -> Result<Plan> {
    let job = Job { files: launch.files(&plan.scratch), make: launch.spec.make, plan };
    let arguments = ["squall", COMMAND, &serde_json::to_string(&job)?].map(|word| Word(word.into())).into();
    Ok(Plan { program: PathBuf::from("/proc/self/exe").into(), arguments, environment: Vec::new(), ..job.plan })
}

/// Returns only with an error.
pub fn serve(job: &OsStr) -> Result<std::convert::Infallible> {
    let job: Job = serde_json::from_slice(job.as_encoded_bytes())?;
    let shared = SharedMemory::inherit(job.plan.shared_descriptor.context("there is no shared memory")?)?;
    let header = &shared.header;
    header.runtime_version.store(abi::VERSION, Relaxed);
    header.traits.store(if job.make == Make::LibFuzzer { traits::LEAK_SANITIZER } else { 0 }, Relaxed);
    let furnished = job.entries().map(walkdir::DirEntry::into_path).collect();
    loop {
        header.phase.store(phase::IDLE, Relaxed);
        shared.give_back_and_wait();
        let is_together = job.make == Make::LibFuzzer && header.batch.load(Relaxed) & batch::TOGETHER != 0;
        let input = |slot| {
            let mut input = Vec::new();
            append(&shared.inputs, shared.requests.get(slot).unwrap_or_default().input.range(), &mut input);
            input
        };
        let count = (header.end.load(Relaxed) as usize).min(if is_together { abi::MAX_SLOTS } else { 1 });
        if let [first, more @ ..] = &Vec::from_iter((0..count).map(input))[..] {
            let (passed, last) = job.run(first, more, &shared)?;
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
    /// libFuzzer can run `more` files in the same process. Returns how many passed before the last that ran, and that.
    fn run(&self, input: &[u8], more: &[Vec<u8>], shared: &SharedMemory) -> Result<(usize, SlotResult)> {
        let has = |flag| shared.header.batch.load(Relaxed) & flag != 0;
        let (name, arguments) = self.plan.arguments.split_first().context("the program has no name")?;
        let mut command = Command::new(&self.plan.program);
        command.arg0(name).args(arguments).process_group(0).stdin(Stdio::null());
        if !has(batch::CAPTURE) {
            command.stdout(Stdio::null()).stderr(Stdio::null());
        }
        // LeakSanitizer cannot run under ptrace.
        let checks_leaks = has(batch::CHECK_LEAKS);
        let leaks = if checks_leaks { "leak_check_at_exit=1" } else { "detect_leaks=0" };
        let options = format!("log_path='{}':{leaks}", self.plan.scratch.join(LOG).display());
        let mut plan = self.plan.clone();
        plan.add_sanitizer_options(&options);
        command.envs(plan.environment).env_remove(abi::DESCRIPTOR_VARIABLE);
        self.files.lay_out(input, &mut command)?;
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
        let end = tracer::run(command, !checks_leaks, self.make == Make::Rust, shared)?;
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
