//! Waits for the target's turn to end, and stops a run that takes too long or too much memory.
//!
//! A run is charged its own time: the processor time that it gets, and the time that it spends blocked. Time spent
//! waiting for a core, or on a suspended machine, is not its fault.

use super::process::Process;
use super::session::Peer;
use super::{Delivered, Detail, Ending, Options, Until};
use crate::abi::{SAMPLE_SIGNAL, phase, turn};
use crate::sys::process::{self, Activity};
use crate::sys::shared::SharedMemory;
use crate::sys::{Stop, Stopped};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The longest that a target's set-up, or anything else outside a run, may take.
pub const SETUP_LIMIT: Duration = Duration::from_secs(120);
/// The fork server has stalled if it spends this long between runs.
const IDLE_LIMIT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(10);
/// Between two looks at a program on a terminal.
const SHORTEST_PAUSE: Duration = Duration::from_micros(40);
/// In one tick. A run that prints this much may be waiting for room in the pipe.
const MUCH_OUTPUT: usize = 32 << 10;
/// A tick that takes longer than this was held up.
const LONGEST_TICK: Duration = Duration::from_millis(50);
/// While its memory grows this fast for each tick, a run that is being examined is on its way to the memory limit.
const FAST_GROWTH: u64 = 128 << 10;
/// It gets at most this much longer to get there.
const MAX_EXCUSED: Duration = Duration::from_secs(10);
/// Enough that the frames they all share are the loop that does not end.
const SAMPLES: usize = 24;

pub enum Verdict {
    /// The target gave the turn back.
    Done,
    /// It did, after the watchdog stopped the run in this slot.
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
    /// The run is a conversation over real sockets.
    pub talks: bool,
}

/// The time charged to what the target has been doing since the last tick.
#[derive(Default)]
struct Charge {
    slot_and_phase: Option<(u32, u32)>,
    time: Duration,
    /// Set-up, which a rewound run may go back to for its checkpoint.
    starting: Duration,
    excused: Duration,
    is_sampled: bool,
    is_printing: bool,
    /// A program that takes keys has not hung, so its timeout counts from the last that it was given.
    typed_at: Duration,
    last: Option<Activity>,
}

impl Watchdog<'_> {
    pub fn wait(mut self) -> Result<Verdict, Stopped> {
        let header = &self.shared.header;
        let mut verdict = Verdict::Done;
        let mut charge = Charge::default();
        loop {
            let start = Instant::now();
            match self.tick(&mut verdict, &mut charge) {
                turn::ENGINE => return Ok(verdict),
                turn::TARGET => self.stop.check()?,
                _ => return Ok(Verdict::Lost),
            }
            if self.options.until == Until::Interrupted && self.stop.is_requested() {
                header.end.store(0, Relaxed);
            }
            charge.is_printing |= self.process.collect_output() > MUCH_OUTPUT;
            if self.process.exit_status().is_some() {
                return Ok(Verdict::Lost);
            }
            let (slot, phase) = (header.next.load(Relaxed), header.phase.load(Relaxed));
            if slot > self.slots as u32 {
                return Ok(Verdict::Lost);
            }
            // Only a step forward is progress, since a wild write could take the batch back for ever.
            if Some((slot, phase)) > charge.slot_and_phase {
                charge = Charge { slot_and_phase: Some((slot, phase)), ..Charge::default() };
                continue;
            }
            if self.peer().is_some_and(|peer| peer.is_delayed()) {
                continue;
            }
            let in_run = matches!(phase, phase::RUNNING | phase::MUTATING) && matches!(verdict, Verdict::Done);
            let runner = self.process.runner();
            let activity = runner.or(self.process.server()).map(Activity::of).unwrap_or_default();
            charge.add(activity, start.elapsed(), phase == phase::STARTING, self.options.detail == Detail::Evidence);
            match runner.filter(|_| in_run) {
                Some(runner) => {
                    // By the time that it is stopped, a slow run may be in the kernel, on its way out.
                    if self.options.detail == Detail::Evidence
                        && activity.runnable
                        && charge.time + charge.excused > self.options.timeout / 4
                        && !std::mem::replace(&mut charge.is_sampled, true)
                    {
                        process::signal(runner, SAMPLE_SIGNAL);
                    }
                    let ending = match activity.resident_bytes > self.memory_limit {
                        true => Ending::OverMemory,
                        false if charge.time <= charge.typed_at + self.options.timeout => continue,
                        // After a fault in its set-up, a server may do without this port.
                        false if !activity.runnable && self.peer().is_some_and(|peer| !peer.has_connected()) => {
                            Ending::Returned
                        }
                        false => Ending::TimedOut,
                    };
                    self.end_run(runner, activity.runnable);
                    (verdict, charge.time) = (Verdict::Stopped { slot: slot as usize, ending }, Duration::ZERO);
                }
                None => {
                    let limit =
                        if matches!(phase, phase::STARTING | phase::CHECKING_LEAKS) { SETUP_LIMIT } else { IDLE_LIMIT };
                    if charge.time > limit || charge.starting > SETUP_LIMIT {
                        return Ok(Verdict::Lost);
                    }
                }
            }
        }
    }

    /// Waits for the turn, and keeps up with a run that prints much. It types on a terminal or talks on a socket, and ends
    /// a run that has had all of its input or all of its time.
    fn tick(&mut self, verdict: &mut Verdict, charge: &mut Charge) -> u32 {
        let (start, mut pause, mut runner) = (Instant::now(), SHORTEST_PAUSE, None);
        let is_fed = self.talks || self.process.terminal.is_some();
        while (is_fed || charge.is_printing) && start.elapsed() < TICK {
            let turn = self.shared.await_turn(pause);
            if turn != turn::TARGET {
                return turn;
            }
            pause = if self.process.collect_output() > 0 { SHORTEST_PAUSE } else { (pause * 2).min(TICK / 10) };
            if is_fed && self.shared.header.phase.load(Relaxed) == phase::RUNNING && matches!(verdict, Verdict::Done) {
                runner = runner.or_else(|| self.process.runner());
                match runner.map(|runner| (runner, self.feed(runner))) {
                    Some((_, Delivered::Part)) if charge.time <= self.options.timeout => {
                        (pause, charge.typed_at) = (SHORTEST_PAUSE, charge.time)
                    }
                    // One that has just ended looks as if it waited.
                    Some((runner, Delivered::Part | Delivered::All)) if self.process.runner() == Some(runner) => {
                        process::signal(runner, libc::SIGKILL);
                        (*verdict, pause) = (Verdict::Stopped { slot: 0, ending: Ending::Returned }, TICK);
                    }
                    _ => {}
                }
            }
        }
        self.shared.await_turn(TICK.saturating_sub(start.elapsed()))
    }

    fn peer(&mut self) -> Option<&mut Peer> {
        self.process.peer.as_mut().filter(|_| self.talks)
    }

    fn feed(&mut self, runner: i32) -> Delivered {
        let shared = self.shared;
        let Some(peer) = self.peer() else {
            return self.process.terminal.as_mut().map_or(Delivered::Nothing, |terminal| terminal.step(runner));
        };
        // The set-up's comparisons would leave the conversation's no room.
        if !peer.has_spoken() {
            shared.header.comparison_count.store(0, Relaxed);
        }
        peer.step(runner, |transition| shared.counters.set(transition, 1))
    }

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

impl Charge {
    fn add(&mut self, now: Activity, elapsed: Duration, is_starting: bool, excuse_growth: bool) {
        let Some(last) = self.last.replace(now) else { return };
        let time = match now.runnable || last.runnable {
            // The kernel counts processor time in ticks as long as ours, so one of ours may see two of them.
            true => now.cpu.saturating_sub(last.cpu).min(elapsed + TICK),
            false => elapsed.min(LONGEST_TICK),
        };
        let is_growing = now.resident_bytes > last.resident_bytes + FAST_GROWTH;
        let account = match () {
            _ if is_starting => &mut self.starting,
            _ if excuse_growth && is_growing && self.excused < MAX_EXCUSED => &mut self.excused,
            _ => &mut self.time,
        };
        *account += time;
    }
}
