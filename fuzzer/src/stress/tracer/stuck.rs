//! Tells why a run has not ended in time.

use super::Tracer;
use crate::sys::{process, trace, waiting};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;

/// Ticks for which the threads are watched, and then for which stacks are taken.
const LOOKS: u32 = 24;
const SAMPLES: u32 = 6;

pub struct Stuck {
    pub spins: bool,
    /// It would go on by itself, or what it waits for is another program's to give.
    pub is_excused: bool,
    pub samples: String,
}

#[derive(Default)]
pub struct Watch {
    ticks: u32,
    busy_ticks: u32,
    busy: FxHashMap<Pid, u32>,
    has_timed_wait: bool,
    culprit: Option<Pid>,
}

impl Tracer<'_> {
    pub(super) fn watch_stuck(&mut self) {
        let watch = self.watch.get_or_insert_default();
        watch.ticks += 1;
        if watch.ticks < LOOKS {
            let (busy, asleep): (Vec<Pid>, Vec<Pid>) = self
                .threads
                .keys()
                .partition(|thread| !self.threads[thread].is_held && process::is_busy(thread.as_raw()));
            watch.busy_ticks += u32::from(!busy.is_empty());
            busy.into_iter().for_each(|thread| *watch.busy.entry(thread).or_default() += 1);
            watch.has_timed_wait |=
                asleep.into_iter().any(|thread| self.threads[&thread].is_held || waiting::has_a_limit(thread));
        } else if watch.ticks == LOOKS {
            let (spins, faulted) = (watch.busy_ticks >= LOOKS * 3 / 4, self.faulted.unwrap_or(self.root));
            let busiest = self
                .threads
                .keys()
                .filter(|thread| watch.busy.get(thread) > Some(&(LOOKS / 4)))
                .max_by_key(|thread| watch.busy[thread]);
            let is_there = self.processes.contains_key(&faulted);
            watch.culprit =
                Some(busiest.copied().filter(|_| spins).unwrap_or(if is_there { faulted } else { self.root }));
            // A server whose client has given up waits for the next, and is right to.
            let depends_on_others = !is_there || self.network.has_server || self.network.may_lose_datagrams;
            let is_excused = !spins && (watch.has_timed_wait || depends_on_others);
            self.ran.stuck = Some(Stuck { spins, is_excused, samples: String::new() });
        } else if watch.ticks <= LOOKS + SAMPLES {
            watch.culprit.into_iter().for_each(trace::interrupt);
        } else {
            self.is_over = true;
        }
    }

    pub(super) fn take_sample(&mut self, thread: Pid) {
        if let Some(stuck) =
            self.ran.stuck.as_mut().filter(|_| self.watch.as_ref().is_some_and(|watch| watch.culprit == Some(thread)))
        {
            stuck.samples += &self.scene.sites.stacks.sample(thread);
        }
    }
}
