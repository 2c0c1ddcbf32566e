//! What can befall the processes themselves.

use super::Tracer;
use super::calls::Asked;
use crate::model::{Blow, Trial};
use crate::sys::{process, trace};
use nix::unistd::Pid;
use std::time::{Duration, Instant};

/// Between a dying battery's SIGTERM and the end.
const GRACE: Duration = Duration::from_millis(100);
pub const SUSPENSION: Duration = Duration::from_secs(2);
/// A starved command runs for the first tenth of each of these.
const SLICE: Duration = Duration::from_millis(40);
const STARVATION: Duration = Duration::from_secs(3);

impl Tracer<'_> {
    /// The blow falls as a process is about to make its call.
    pub(super) fn count_call(&mut self, thread: Pid, asked: &Asked) {
        let process = self.process(thread);
        process.calls += 1;
        let (number, calls, program) = (process.number, process.calls, process.program.clone());
        if let Some(survey) = &mut self.ran.survey {
            survey.note_moment(number, calls, &program, asked);
        }
        let Trial::Blow { blow, process, call } = self.order.stress.trial else { return };
        if (process, call) != (number, calls) {
            return;
        }
        (self.blow, self.ran.struck, self.faulted) = (Some((blow, Instant::now())), Some(program), Some(self.root));
        match blow {
            Blow::Kill => self.is_over = true,
            Blow::KillChild => process::signal(self.threads[&thread].process.as_raw(), libc::SIGKILL),
            Blow::Battery => self.signal_all(libc::SIGTERM),
            Blow::Suspend => (self.suspended, self.deadline) = (SUSPENSION, self.deadline + SUSPENSION),
            Blow::Starve => self.deadline += STARVATION,
        }
        if blow == Blow::Kill {
            self.signal_all(libc::SIGKILL);
            self.ran.status = libc::SIGKILL;
        }
    }

    /// Any thread that stops stays so until then.
    pub(super) fn paused_until(&self) -> Option<Instant> {
        let (blow, since) = self.blow?;
        let age = since.elapsed();
        match blow {
            Blow::Suspend => (age < SUSPENSION).then_some(since + SUSPENSION),
            Blow::Starve if age < STARVATION => {
                let slice = since + SLICE * (age.as_millis() / SLICE.as_millis()) as u32;
                (slice.elapsed() > SLICE / 10).then_some(slice + SLICE)
            }
            _ => None,
        }
    }

    pub(super) fn go_on_with_blow(&mut self, now: Instant) {
        if self.blow.is_some_and(|(blow, since)| blow == Blow::Battery && now > since + GRACE) && !self.is_over {
            (self.ran.status, self.is_over) = (libc::SIGKILL, true);
        }
        let Some((until, (blow, _))) = self.paused_until().zip(self.blow) else { return };
        for (thread, state) in self.threads.iter_mut().filter(|(_, state)| state.held_until.is_none()) {
            // A suspend breaks into a wait, as this does. A busy processor leaves it alone.
            if blow == Blow::Suspend || process::is_busy(thread.as_raw()) {
                state.held_until = Some(until);
                trace::interrupt(*thread);
            }
        }
    }
}
