//! Waits for the target's turn to end, and stops a run that takes too long or too much memory.

use super::clock::{Clock, TICK};
use super::process::Process;
use crate::abi::{SAMPLE_SIGNAL, phase, turn};
use crate::exec::{Delivered, Detail, Ending, Options, Until};
use crate::sys::process::{self, Activity};
use crate::sys::shared::SharedMemory;
use crate::sys::{Stop, Stopped};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The longest that a target's set-up, or anything else outside a run, may take.
pub const SETUP_LIMIT: Duration = Duration::from_secs(120);
/// The fork server has stalled if it spends this long between runs.
const IDLE_LIMIT: Duration = Duration::from_secs(5);
/// The shortest wait between two looks at a program that is being given its input, or that prints much.
const SHORTEST_PAUSE: Duration = Duration::from_micros(40);
/// A run that prints this many bytes in one tick may be waiting for room in the pipe.
const MUCH_OUTPUT: usize = 32 << 10;
/// How many samples are taken of a spinning run's stack. The frames that so many share are the loop that does not end.
const SAMPLES: usize = 24;

/// How the turn came back to the engine.
pub enum Handback {
    /// The target gave the turn back.
    Done,
    /// The target gave the turn back after the watchdog had stopped the run in this slot.
    Stopped { slot: usize, ending: Ending },
    /// The fork server has ended or makes no sense, and has to be replaced.
    Lost,
}

pub struct Watchdog<'a> {
    pub shared: &'a SharedMemory,
    pub process: &'a mut Process,
    pub stop: &'a Stop,
    pub options: &'a Options<'a>,
    pub memory_limit: u64,
    pub slots: usize,
}

/// What the watchdog knows of the phase and slot that the target is in.
#[derive(Default)]
struct Watch {
    slot_and_phase: Option<(u32, u32)>,
    clock: Clock,
    /// The early sample of the stack has been taken.
    is_sampled: bool,
    is_printing: bool,
    /// The time at which the run was last given part of its input. A program that takes input has not hung, so its
    /// timeout counts from then.
    fed_at: Duration,
}

impl Watchdog<'_> {
    pub fn wait(mut self) -> Result<Handback, Stopped> {
        let header = &self.shared.header;
        let mut handback = Handback::Done;
        let mut watch = Watch::default();
        loop {
            let start = Instant::now();
            match self.tick(&mut handback, &mut watch) {
                turn::ENGINE => return Ok(handback),
                turn::TARGET => self.stop.check()?,
                _ => return Ok(Handback::Lost),
            }
            if self.options.until == Until::Interrupted && self.stop.is_requested() {
                header.end.store(0, Relaxed);
            }
            watch.is_printing |= self.process.collect_output() > MUCH_OUTPUT;
            if self.process.exit_status().is_some() {
                return Ok(Handback::Lost);
            }
            let (slot, phase) = (header.next.load(Relaxed), header.phase.load(Relaxed));
            if slot > self.slots as u32 {
                return Ok(Handback::Lost);
            }
            // Only a step forward is progress, since a wild write could take the batch back for ever.
            if Some((slot, phase)) > watch.slot_and_phase {
                watch = Watch { slot_and_phase: Some((slot, phase)), ..Watch::default() };
                continue;
            }
            if self.process.delivery.is_delayed() {
                continue;
            }
            let in_run = matches!(phase, phase::RUNNING | phase::MUTATING) && matches!(handback, Handback::Done);
            let runner = self.process.runner();
            let activity = runner.or(self.process.server()).map(Activity::of).unwrap_or_default();
            watch.clock.add(
                activity,
                start.elapsed(),
                phase == phase::STARTING,
                self.options.detail == Detail::Evidence,
            );
            match runner.filter(|_| in_run) {
                Some(runner) => {
                    // A slow run is sampled early too, because by its timeout it may be in the kernel, on its way out.
                    if self.options.detail == Detail::Evidence
                        && activity.runnable
                        && watch.clock.time + watch.clock.excused > self.options.timeout / 4
                        && !std::mem::replace(&mut watch.is_sampled, true)
                    {
                        process::signal(runner, SAMPLE_SIGNAL);
                    }
                    let ending = match activity.resident_bytes > self.memory_limit {
                        true => Ending::OverMemory,
                        false if watch.clock.time <= watch.fed_at + self.options.timeout => continue,
                        // After a fault in its set-up, a server may carry on without this port. That is no hang.
                        false if !activity.runnable && self.process.delivery.awaits_connection() => Ending::Returned,
                        false => Ending::TimedOut,
                    };
                    self.end_run(runner, activity.runnable);
                    (handback, watch.clock.time) = (Handback::Stopped { slot: slot as usize, ending }, Duration::ZERO);
                }
                None => {
                    let limit =
                        if matches!(phase, phase::STARTING | phase::CHECKING_LEAKS) { SETUP_LIMIT } else { IDLE_LIMIT };
                    if watch.clock.time > limit || watch.clock.starting > SETUP_LIMIT {
                        return Ok(Handback::Lost);
                    }
                }
            }
        }
    }

    /// Waits for up to one tick, and returns whose turn it is. Meanwhile it keeps up with a run that prints much, and
    /// delivers interactive input. It ends an interactive run that has had all of its input or all of its time.
    fn tick(&mut self, handback: &mut Handback, watch: &mut Watch) -> u32 {
        let (start, mut pause, mut runner) = (Instant::now(), SHORTEST_PAUSE, None);
        let is_fed = self.process.delivery.is_interactive();
        while (is_fed || watch.is_printing) && start.elapsed() < TICK {
            let turn = self.shared.await_turn(pause);
            if turn != turn::TARGET {
                return turn;
            }
            pause = if self.process.collect_output() > 0 { SHORTEST_PAUSE } else { (pause * 2).min(TICK / 10) };
            if is_fed && self.shared.header.phase.load(Relaxed) == phase::RUNNING && matches!(handback, Handback::Done)
            {
                runner = runner.or_else(|| self.process.runner());
                match runner.map(|runner| (runner, self.process.delivery.step(runner, self.shared))) {
                    Some((_, Delivered::Part)) if watch.clock.time <= self.options.timeout => {
                        (pause, watch.fed_at) = (SHORTEST_PAUSE, watch.clock.time)
                    }
                    // A runner that has just ended looks as if it were waiting, so this checks that it is still there.
                    Some((runner, Delivered::Part | Delivered::All)) if self.process.runner() == Some(runner) => {
                        process::signal(runner, libc::SIGKILL);
                        (*handback, pause) = (Handback::Stopped { slot: 0, ending: Ending::Returned }, TICK);
                    }
                    _ => {}
                }
            }
        }
        self.shared.await_turn(TICK.saturating_sub(start.elapsed()))
    }

    /// Samples the runner's stack, and then kills it.
    fn end_run(&mut self, runner: i32, is_spinning: bool) {
        let header = &self.shared.header;
        // A sample can end a sleep, so a blocked run gets only one.
        let samples = if self.options.detail == Detail::Evidence && is_spinning { SAMPLES } else { 1 };
        for _ in 0..samples {
            let len = header.report_len.load(Relaxed);
            process::signal(runner, SAMPLE_SIGNAL);
            // A sample ends with an empty line.
            let is_whole = || {
                let end = header.report_len.load(Relaxed) as usize;
                end > len as usize + 1 && [end - 2, end - 1].map(|at| self.shared.report.get(at)) == [Some(b'\n'); 2]
            };
            let arrived =
                (0..500).any(|_| self.shared.await_turn(Duration::from_millis(1)) != turn::TARGET || is_whole());
            if !arrived || header.turn.load(Relaxed) != turn::TARGET || self.stop.check().is_err() {
                break;
            }
        }
        if self.process.runner() == Some(runner) {
            process::signal(runner, libc::SIGKILL);
        }
    }
}
