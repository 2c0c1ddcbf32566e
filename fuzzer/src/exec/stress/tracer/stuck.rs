//! Finds out why a run has not ended in time.

use super::run::Run;
use crate::sys::{process, trace, waiting};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;

/// Once the time is up, the threads are watched for this many ticks.
const LOOKS: u32 = 24;
/// After that, the stack of the thread to blame is read at this many ticks.
const SAMPLES: u32 = 6;

pub struct Stuck {
    /// The command was running, and not blocked.
    pub spins: bool,
    /// The command would go on by itself, or waits for something that another program has to give it.
    pub is_excused: bool,
    /// Its stacks, in the form of the runtime's reports.
    pub samples: String,
}

#[derive(Default)]
pub struct StuckWatch {
    ticks: u32,
    /// At how many ticks any thread was running.
    busy_ticks: u32,
    /// At how many ticks each thread was running.
    busy: FxHashMap<Pid, u32>,
    has_timed_wait: bool,
    culprit: Option<Pid>,
}

impl StuckWatch {
    /// Call this at each tick after the deadline. It ends the run once it has seen enough.
    pub(super) fn on_tick(&mut self, run: &mut Run) {
        self.ticks += 1;
        if self.ticks < LOOKS {
            self.look(run);
        } else if self.ticks == LOOKS {
            run.log.stuck = Some(self.conclude(run));
        } else if self.ticks <= LOOKS + SAMPLES {
            self.culprit.into_iter().for_each(trace::interrupt);
        } else {
            run.is_over = true;
        }
    }

    fn look(&mut self, run: &Run) {
        let mut is_any_busy = false;
        for (&thread, state) in &run.tasks.threads {
            if !state.is_held && process::is_busy(thread.as_raw()) {
                *self.busy.entry(thread).or_default() += 1;
                is_any_busy = true;
            } else {
                self.has_timed_wait = self.has_timed_wait || state.is_held || waiting::has_a_limit(thread);
            }
        }
        self.busy_ticks += u32::from(is_any_busy);
    }

    fn conclude(&mut self, Run { tasks, faulted, may_wait_for_peer, .. }: &Run) -> Stuck {
        let (spins, faulted) = (self.busy_ticks >= LOOKS * 3 / 4, faulted.unwrap_or(tasks.root));
        let often_busy = tasks.threads.keys().filter(|thread| self.busy.get(thread) > Some(&(LOOKS / 4)));
        let busiest = often_busy.max_by_key(|thread| self.busy[thread]).copied();
        let is_alive = tasks.processes.contains_key(&faulted);
        self.culprit = Some(busiest.filter(|_| spins).unwrap_or(if is_alive { faulted } else { tasks.root }));
        // A server whose client has given up is right to wait for the next client.
        let depends_on_others = !is_alive || *may_wait_for_peer;
        Stuck { spins, is_excused: !spins && (self.has_timed_wait || depends_on_others), samples: String::new() }
    }

    /// Call this when a thread reports that it has been interrupted.
    pub(super) fn take_sample(&self, run: &mut Run, thread: Pid) {
        if let Some(stuck) = run.log.stuck.as_mut().filter(|_| self.culprit == Some(thread)) {
            stuck.samples += &run.environment.sites.stacks.sample(thread);
        }
    }
}
