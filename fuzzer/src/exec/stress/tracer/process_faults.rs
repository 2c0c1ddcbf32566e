//! Faults that strike the processes themselves: a kill, a dying battery, a suspend and a starved processor.

use super::run::Run;
use super::syscalls::Syscall;
use crate::model::{ProcessFault, Trial};
use crate::sys::{process, trace};
use nix::unistd::Pid;
use std::time::{Duration, Instant};

/// The time between a dying battery's SIGTERM and its SIGKILL.
const GRACE: Duration = Duration::from_millis(100);
pub const SUSPENSION: Duration = Duration::from_secs(2);
/// A starved command runs for the first tenth of each slice of this length.
const SLICE: Duration = Duration::from_millis(40);
const STARVATION: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct ProcessFaults {
    /// The fault that has struck, and when.
    struck: Option<(ProcessFault, Instant)>,
}

impl ProcessFaults {
    /// Counts a system call that a thread is about to make. The run's fault strikes if this is its moment.
    pub fn on_call(&mut self, run: &mut Run, thread: Pid, syscall: &Syscall) {
        let process = run.tasks.process(thread);
        process.calls += 1;
        let (number, calls, program) = (process.number, process.calls, process.program.clone());
        if let Some(survey) = &mut run.log.survey {
            survey.note_moment(number, calls, &program, syscall);
        }
        let Trial::ProcessFault { fault, process, call } = run.spec.stress.trial else { return };
        if (process, call) != (number, calls) {
            return;
        }
        self.struck = Some((fault, Instant::now()));
        (run.log.struck, run.faulted) = (Some(program), Some(run.tasks.root));
        match fault {
            ProcessFault::Kill => {
                run.tasks.signal_all(libc::SIGKILL);
                (run.log.status, run.is_over) = (libc::SIGKILL, true);
            }
            ProcessFault::KillChild => process::signal(run.tasks.thread(thread).process.as_raw(), libc::SIGKILL),
            ProcessFault::Battery => run.tasks.signal_all(libc::SIGTERM),
            ProcessFault::Suspend => run.deadline += SUSPENSION,
            ProcessFault::Starve => run.deadline += STARVATION,
        }
    }

    pub fn time_suspended(&self) -> Duration {
        if let Some((ProcessFault::Suspend, _)) = self.struck { SUSPENSION } else { Duration::ZERO }
    }

    /// Set while the command is paused. A thread that stops is not resumed before this time.
    pub fn paused_until(&self) -> Option<Instant> {
        let (fault, since) = self.struck?;
        let age = since.elapsed();
        match fault {
            ProcessFault::Suspend => (age < SUSPENSION).then_some(since + SUSPENSION),
            ProcessFault::Starve if age < STARVATION => {
                let slice = since + SLICE * (age.as_millis() / SLICE.as_millis()) as u32;
                (slice.elapsed() > SLICE / 10).then_some(slice + SLICE)
            }
            _ => None,
        }
    }

    /// Carries on with a fault that takes time.
    pub fn on_tick(&self, run: &mut Run, now: Instant) {
        let Some((fault, since)) = self.struck else { return };
        if fault == ProcessFault::Battery && now > since + GRACE && !run.is_over {
            (run.log.status, run.is_over) = (libc::SIGKILL, true);
        }
        let Some(until) = self.paused_until() else { return };
        for (thread, state) in run.tasks.threads.iter_mut().filter(|(_, state)| state.held_until.is_none()) {
            // A real suspend interrupts a thread that is waiting, but a busy processor does not.
            if fault == ProcessFault::Suspend || process::is_busy(thread.as_raw()) {
                state.held_until = Some(until);
                trace::interrupt(*thread);
            }
        }
    }
}
