//! Runs a program once, and describes its fatal signal as the runtime would.

use super::template::{self, Template};
use crate::abi::{FATAL_SIGNALS, SAMPLE_SIGNAL};
use crate::exec::unwind::Stacks;
use crate::model::BuildKind;
use crate::sys::process;
use crate::sys::shared::SharedMemory;
use crate::sys::trace::{self, Event};
use anyhow::{Context, Result};
use nix::sys::ptrace::getregs;
use nix::unistd::Pid;
use std::process::Command;

/// The same fault again and again was not repaired.
const MAX_REPEATS: u32 = 16;
/// How a Rust program ends when a panic unwinds out of `main`.
const PANIC_STATUS: i32 = 101;

#[derive(Default)]
pub struct End {
    /// The wait status.
    pub status: i32,
    pub peak_bytes: u64,
    /// A fatal signal that no handler repaired, with its report.
    pub fault: Option<(i32, String)>,
}

/// How a run may be started.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// From the template. If there is none, the run may become it.
    Forked,
    Anew,
    Untraced,
}

/// Ends every process below this one but the template.
fn end_strays(template: &Option<Template>) -> nix::Result<()> {
    loop {
        let mut strays = process::descendants(std::process::id() as i32);
        strays.retain(|&pid| template.as_ref().is_none_or(|template| template.pid.as_raw() != pid));
        strays.iter().for_each(|&stray| process::signal(stray, libc::SIGKILL));
        let Some((pid, _)) = (!strays.is_empty()).then(trace::next).flatten() else { return Ok(()) };
        trace::resume(pid, 0, false)?;
    }
}

/// Samples of the stack go straight into the report, where the watchdog waits for them.
pub fn run(
    mut command: Command,
    start: Start,
    template: &mut Option<Template>,
    make: BuildKind,
    shared: &SharedMemory,
) -> Result<End> {
    let is_rust = make == BuildKind::Rust;
    let forked = template.as_ref().filter(|_| start == Start::Forked).and_then(Template::fork);
    let (mut has_started, mut seeks_template) = (forked.is_some(), start == Start::Forked && forked.is_none());
    if seeks_template && template.take().is_some() {
        end_strays(template)?;
    }
    if start != Start::Untraced {
        trace::trace(&mut command);
    }
    let mut program = match forked {
        Some(child) => child,
        None => Pid::from_raw(command.spawn().context("cannot run the target")?.id() as i32),
    };
    forked.into_iter().try_for_each(|child| trace::resume(child, 0, is_rust))?;
    let (mut end, mut panic) = (End::default(), None);
    let (mut faulted, mut last_fault, mut repeats) = (None, None, 0);
    while let Some((mut pid, event)) = trace::next() {
        let mut delivered = 0;
        seeks_template &= !has_started || matches!(event, Event::Call);
        match event {
            Event::Ended(status, peak_bytes) if pid == program => {
                (end.status, end.peak_bytes) = (status, peak_bytes);
                break;
            }
            Event::Ended(..) | Event::Stop | Event::Other(_) => {}
            Event::Signal(_) if !std::mem::replace(&mut has_started, true) => trace::follow_children(pid)?,
            Event::Call if seeks_template && let Some(call) = getregs(pid).ok().filter(is_entry) => {
                seeks_template = template::is_harmless(pid, &call, make);
                if let Some(found) = (!seeks_template).then(|| Template::at(pid, call)).flatten() {
                    program = found.fork().context("cannot make the target fork")?;
                    (pid, *template) = (program, Some(found));
                }
            }
            Event::Signal(SAMPLE_SIGNAL) => {
                shared.add_to_report(Stacks::default().sample(pid).as_bytes());
            }
            Event::Signal(signal) => {
                delivered = signal;
                if let Some((_, name)) = FATAL_SIGNALS.iter().find(|(fatal, _)| *fatal == signal) {
                    let registers = getregs(pid).ok();
                    repeats = if std::mem::replace(&mut last_fault, registers) == registers { repeats + 1 } else { 0 };
                    if end.fault.is_some() || repeats > MAX_REPEATS {
                        process::signal(program.as_raw(), libc::SIGKILL);
                    }
                    end.fault.get_or_insert_with(|| (signal, Stacks::default().describe(pid, name)));
                    // `abort` goes on to end the program, even if a handler returns.
                    faulted = (signal != libc::SIGABRT && repeats <= MAX_REPEATS).then_some(pid);
                }
            }
            Event::Call => match getregs(pid).map(|registers| (registers.orig_rax as i64, registers)) {
                Ok((libc::SYS_rt_sigreturn, _)) if faulted == Some(pid) => (end.fault, faulted) = (None, None),
                // The message is the last thing to happen while a panic's stack is still there.
                Ok((libc::SYS_write, call)) if call.rdi == 2 && is_entry(&call) => {
                    let text = trace::read(pid, call.rsi, call.rdx.min(256) as usize);
                    if memchr::memmem::find(&text, b"panicked at ").is_some() {
                        panic.get_or_insert_with(|| Stacks::default().describe(pid, "ABRT"));
                    }
                }
                _ => {}
            },
        }
        trace::resume(pid, delivered, is_rust || seeks_template || faulted == Some(pid))?;
    }
    process::signal(-program.as_raw(), libc::SIGKILL);
    end_strays(template)?;
    if libc::WIFEXITED(end.status) && libc::WEXITSTATUS(end.status) == PANIC_STATUS {
        end.fault = end.fault.or(panic.map(|report| (libc::SIGABRT, report)));
    }
    Ok(end)
}

/// Whether a thread that has stopped at a system call has yet to make it.
fn is_entry(registers: &libc::user_regs_struct) -> bool {
    registers.rax as i64 == -i64::from(libc::ENOSYS)
}
