//! Serves a turn by running the program once under ptrace, and reports the run as the runtime would.

use super::input::read_slot;
use super::scratch::Scratch;
use super::template::Template;
use super::tracer::{self, End, Start};
use super::{Config, Quirks};
use crate::abi::{self, Shared, SlotResult, batch, ending, phase};
use anyhow::Result;
use std::fs::{self, File};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

/// The sanitizers write to files whose names start with this, so that nothing the program prints is taken for a report.
const SANITIZER_LOG: &str = "squall-report";
/// The start of the name of each further input that libFuzzer runs in the same process.
const FURTHER_INPUT: &str = "squall-more";
/// The file for libFuzzer's standard error, on which it names each input as it starts to run it.
const DRIVER_LOG: &str = "squall-said";
/// Starting the program anew costs about as much as this many forks.
const FORKS_PER_START: usize = 8;

/// Runs the turn's first slot. libFuzzer's driver may run all of the slots in one process, if the engine allows that.
pub fn run_turn(
    shared: &Shared,
    config: &mut Config,
    scratch: &Scratch,
    template: &mut Option<Template>,
) -> Result<()> {
    let header = &shared.header;
    let (flags, slots) = (header.batch.load(Relaxed), (header.end.load(Relaxed) as usize).min(abi::MAX_SLOTS));
    if slots == 0 {
        return Ok(());
    }
    let runs_all = config.quirks == Quirks::LibFuzzerDriver && flags & batch::TOGETHER != 0 && slots > FORKS_PER_START;
    let further = if runs_all { slots - 1 } else { 0 };
    let checks_leaks = flags & batch::CHECK_LEAKS != 0;

    let leaks = if checks_leaks { "leak_check_at_exit=1" } else { "detect_leaks=0" };
    let options = format!("log_path='{}':{leaks}", scratch.folder.join(SANITIZER_LOG).display());
    let mut input = Vec::new();
    read_slot(shared, 0, &mut input);
    let mut command = config.command(config.program.clone(), &input, &options)?;
    if further > 0 {
        add_further_inputs(&mut command, further, shared, scratch)?;
    }
    let start = match () {
        // LeakSanitizer cannot run under ptrace.
        _ if checks_leaks => Start::Untraced,
        _ if further == 0 && flags & batch::ANEW == 0 && config.files.feed.is_plain() => Start::Forked,
        _ => Start::Anew,
    };
    header.phase.store(phase::RUNNING, Relaxed);
    let end = tracer::run(command, start, template, config.quirks, shared)?;

    let passed = further_inputs_started(scratch).min(further);
    for slot in 0..passed {
        shared.results.set(slot, SlotResult { ending: ending::EXITED, ..SlotResult::default() });
    }
    shared.results.set(passed, report(end, shared, scratch));
    header.next.store(passed as u32 + 1, Relaxed);
    scratch.clean();
    Ok(())
}

/// Writes the inputs of `count` slots after the first to files, and adds those to the command's arguments.
fn add_further_inputs(command: &mut Command, count: usize, shared: &Shared, scratch: &Scratch) -> Result<()> {
    let mut input = Vec::new();
    for number in 0..count {
        let path = scratch.folder.join(FURTHER_INPUT).with_added_extension(number.to_string());
        read_slot(shared, number + 1, &mut input);
        fs::write(&path, &input)?;
        command.arg(path);
    }
    command.stderr(File::create(scratch.folder.join(DRIVER_LOG))?);
    Ok(())
}

/// Each further input that libFuzzer has started shows that the input before it passed.
fn further_inputs_started(scratch: &Scratch) -> usize {
    let line = format!("Running: {}", scratch.folder.join(FURTHER_INPUT).display());
    memchr::memmem::find_iter(&fs::read(scratch.folder.join(DRIVER_LOG)).unwrap_or_default(), &line).count()
}

/// Adds what the sanitizers and the tracer have said to the report in shared memory, and returns the run's result.
fn report(end: End, shared: &Shared, scratch: &Scratch) -> SlotResult {
    let is_log = |entry: &walkdir::DirEntry| entry.file_name().as_encoded_bytes().starts_with(SANITIZER_LOG.as_bytes());
    for log in scratch.entries().filter(is_log) {
        shared.add_to_report(&fs::read(log.path()).unwrap_or_default());
    }
    let (ending, code) = match end.crash {
        Some((signal, report)) => {
            shared.add_to_report(report.as_bytes());
            (ending::SIGNALLED, signal)
        }
        None if end.peak_bytes > shared.header.memory_limit.load(Relaxed) => (ending::OVER_MEMORY, 0),
        None if libc::WIFSIGNALED(end.status) => (ending::SIGNALLED, libc::WTERMSIG(end.status)),
        None => (ending::EXITED, libc::WEXITSTATUS(end.status)),
    };
    SlotResult { ending, code: code as u8, ..SlotResult::default() }
}
