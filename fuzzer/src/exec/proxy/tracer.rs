//! Runs a program once under ptrace, and describes a fatal signal as the runtime would.

use super::Quirks;
use super::template::{self, Template};
use crate::abi::{FATAL_SIGNALS, SAMPLE_SIGNAL, Shared};
use crate::exec::unwind::Stacks;
use crate::sys::process;
use crate::sys::trace::{self, Event};
use anyhow::{Context, Result};
use libc::user_regs_struct;
use nix::sys::ptrace::getregs;
use nix::unistd::Pid;
use std::process::Command;

/// If a handler returns to the same faulting instruction this many times, it has not repaired the fault.
const MAX_REPEATS: u32 = 16;
/// The exit status of a Rust program when a panic unwinds out of `main`.
const PANIC_STATUS: i32 = 101;

pub struct End {
    /// The wait status.
    pub status: i32,
    pub peak_bytes: u64,
    /// A fatal signal that no handler repaired, with its report.
    pub crash: Option<(i32, String)>,
}

/// How a run may be started.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// As a fork of the template. If there is no template, this run may provide one.
    Forked,
    /// From the program's beginning.
    Anew,
    /// From the program's beginning, and without ptrace.
    Untraced,
}

/// Tells a crash from a fault that the program's own handler repairs, as a garbage collector's does.
#[derive(Default)]
struct Crashes {
    /// The first fatal signal that has not been repaired, with its report.
    crash: Option<(i32, String)>,
    /// The stack of the first Rust panic.
    panic: Option<String>,
    /// The thread whose handler for a fault is running. If the handler returns, the fault counts as repaired.
    in_handler: Option<Pid>,
    /// The registers at the last fault, and how often in a row they have been the same.
    last_fault: Option<user_regs_struct>,
    repeats: u32,
}

impl Crashes {
    /// Takes in a signal that a thread is about to get. Returns whether the program has to be killed.
    fn note_signal(&mut self, thread: Pid, signal: i32) -> bool {
        let Some((_, name)) = FATAL_SIGNALS.iter().find(|(fatal, _)| *fatal == signal) else { return false };
        let registers = getregs(thread).ok();
        self.repeats =
            if std::mem::replace(&mut self.last_fault, registers) == registers { self.repeats + 1 } else { 0 };
        let is_hopeless = self.crash.is_some() || self.repeats > MAX_REPEATS;
        self.crash.get_or_insert_with(|| (signal, Stacks::default().describe(thread, name)));
        // `abort` goes on to end the program, even if a handler returns.
        self.in_handler = (signal != libc::SIGABRT && self.repeats <= MAX_REPEATS).then_some(thread);
        is_hopeless
    }

    fn note_call(&mut self, thread: Pid) {
        match getregs(thread).map(|registers| (registers.orig_rax as i64, registers)) {
            Ok((libc::SYS_rt_sigreturn, _)) if self.in_handler == Some(thread) => {
                (self.crash, self.in_handler) = (None, None)
            }
            // Printing the message is the last thing that a panic does before it unwinds the stack.
            Ok((libc::SYS_write, call)) if call.rdi == 2 && is_entry(&call) => {
                let text = trace::read(thread, call.rsi, call.rdx.min(256) as usize);
                if memchr::memmem::find(&text, b"panicked at ").is_some() {
                    self.panic.get_or_insert_with(|| Stacks::default().describe(thread, "ABRT"));
                }
            }
            _ => {}
        }
    }

    /// The crash, if any, of a program that ended with this wait status.
    fn conclude(self, status: i32) -> Option<(i32, String)> {
        let has_panicked = libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == PANIC_STATUS;
        self.crash.or(self.panic.filter(|_| has_panicked).map(|report| (libc::SIGABRT, report)))
    }
}

/// Runs the command to its end, and kills whatever it has left running. Samples of the stack go straight into the report
/// in shared memory, where the watchdog waits for them.
pub fn run(
    mut command: Command,
    start: Start,
    template: &mut Option<Template>,
    quirks: Quirks,
    shared: &Shared,
) -> Result<End> {
    let watches_calls = quirks == Quirks::RustPanics;
    let forked = template.as_ref().filter(|_| start == Start::Forked).map(Template::fork).transpose()?.flatten();
    let (mut has_started, mut seeks_template) = (forked.is_some(), start == Start::Forked && forked.is_none());
    if seeks_template && template.take().is_some() {
        kill_strays(None)?;
    }
    if start != Start::Untraced {
        trace::trace(&mut command);
    }
    let mut program = match forked {
        Some(child) => trace::resume(child, 0, watches_calls).map(|()| child)?,
        None => Pid::from_raw(command.spawn().context("cannot run the target")?.id() as i32),
    };
    let (mut crashes, mut ended) = (Crashes::default(), (0, 0));
    while let Some((mut pid, event)) = trace::next() {
        let mut delivered = 0;
        // A program that starts a thread or takes a signal before it reads its input cannot be a template.
        seeks_template &= !has_started || matches!(event, Event::Call);
        match event {
            Event::Ended(status, peak_bytes) if pid == program => {
                ended = (status, peak_bytes);
                break;
            }
            Event::Ended(..) | Event::Stop | Event::Other(_) => {}
            // The first signal is the SIGTRAP that follows `exec`.
            Event::Signal(_) if !std::mem::replace(&mut has_started, true) => trace::follow_children(pid)?,
            Event::Call if seeks_template && let Some(call) = getregs(pid).ok().filter(is_entry) => {
                seeks_template = template::is_harmless(pid, &call, quirks);
                if let Some(found) = (!seeks_template).then(|| Template::at(pid, call)).flatten() {
                    program = found.fork()?.context("cannot make the target fork")?;
                    (pid, *template) = (program, Some(found));
                }
            }
            Event::Signal(SAMPLE_SIGNAL) => shared.add_to_report(Stacks::default().sample(pid).as_bytes()),
            Event::Signal(signal) => {
                delivered = signal;
                if crashes.note_signal(pid, signal) {
                    process::signal(program.as_raw(), libc::SIGKILL);
                }
            }
            Event::Call => crashes.note_call(pid),
        }
        trace::resume(pid, delivered, watches_calls || seeks_template || crashes.in_handler == Some(pid))?;
    }
    process::signal(-program.as_raw(), libc::SIGKILL);
    kill_strays(template.as_ref())?;
    let (status, peak_bytes) = ended;
    Ok(End { status, peak_bytes, crash: crashes.conclude(status) })
}

/// Kills every process below this one, except the template.
fn kill_strays(template: Option<&Template>) -> nix::Result<()> {
    loop {
        let mut strays = process::descendants(std::process::id() as i32);
        strays.retain(|&pid| template.is_none_or(|template| template.pid.as_raw() != pid));
        strays.iter().for_each(|&stray| process::signal(stray, libc::SIGKILL));
        let Some((pid, _)) = (!strays.is_empty()).then(trace::next).flatten() else { return Ok(()) };
        trace::resume(pid, 0, false)?;
    }
}

/// Whether a thread that has stopped at a system call has yet to make the call.
fn is_entry(registers: &user_regs_struct) -> bool {
    registers.rax as i64 == -i64::from(libc::ENOSYS)
}
