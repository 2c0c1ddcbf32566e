//! Follows the script of a session, and takes the next step whenever the target waits for input.

use super::sockets::{SocketEvent, Sockets};
use super::transcript::Transcript;
use crate::abi::session::{Script, Step};
use crate::exec::Delivered;
use crate::model::Endpoint;
use crate::sys::process::Activity;
use crate::sys::waiting::{self, Threads, Waiter};
use anyhow::{Context, Result};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// If no thread that waits for input has woken this long after a step, the target has ignored the step.
const IGNORED_AFTER: Duration = Duration::from_millis(20);
/// A target may ignore its socket until a timer runs out. A recorded run waits this long for the timer at each step.
const MAX_DELAY: Duration = Duration::from_secs(3);
/// Once a run has lasted this long, it waits for no more timers.
const MAX_DELAYED_RUN: Duration = Duration::from_secs(15);
/// A program that has run for this long, and has never waited, may be polling its socket.
const POLLING: Duration = Duration::from_millis(50);

pub struct Peer {
    endpoint: Endpoint,
    sockets: Sockets,
    run: Run,
}

struct Run {
    input: Vec<u8>,
    script: Script,
    began: Instant,
    transcript: Transcript,
    threads: Threads,
    /// The target has listened, or has called.
    has_connected: bool,
    is_over: bool,
    has_hung_up: bool,
    /// The run waits for the target's timers.
    is_patient: bool,
    is_delayed: bool,
    /// The target has blocked for input at least once, so it is not one that polls.
    has_waited: bool,
    /// When the last step was taken, and the threads that were waiting then. One of them should wake for the step.
    last_step: Option<(Instant, Vec<Waiter>)>,
    /// The target's processor time at the last step.
    stepped_at: Duration,
}

impl Run {
    fn new(endpoint: &Endpoint, input: &[u8], is_recorded: bool) -> Self {
        Self {
            input: input.into(),
            began: Instant::now(),
            script: Script::new(endpoint.is_client, endpoint.is_datagram()),
            transcript: Transcript::new(is_recorded),
            threads: Threads::default(),
            has_connected: false,
            is_over: false,
            has_hung_up: false,
            is_patient: is_recorded,
            is_delayed: false,
            has_waited: false,
            last_step: None,
            stepped_at: Duration::ZERO,
        }
    }
}

impl Peer {
    /// `insider` is any process in the target's network namespace. `folder` is the target's working folder.
    pub fn new(endpoint: &Endpoint, insider: i32, folder: PathBuf) -> Result<Self> {
        let sockets =
            Sockets::new(endpoint, insider, folder).context("cannot make a socket in the target's network")?;
        Ok(Self { sockets, run: Run::new(endpoint, &[], false), endpoint: endpoint.clone() })
    }

    pub fn begin(&mut self, input: &[u8], is_recorded: bool) {
        self.sockets.reset();
        self.run = Run::new(&self.endpoint, input, is_recorded);
    }

    pub fn has_connected(&self) -> bool {
        self.run.has_connected
    }

    pub fn has_hung_up(&self) -> bool {
        self.run.has_hung_up
    }

    /// Whether the target is ignoring its socket until a timer runs out. That time does not count towards a hang.
    pub fn is_delayed(&self) -> bool {
        self.run.is_delayed
    }

    pub fn has_spoken(&self) -> bool {
        self.run.last_step.is_some()
    }

    /// Call this once the run has ended. It also frees the port for the next run.
    pub fn take_transcript(&mut self) -> String {
        self.listen();
        self.sockets.reset();
        self.run.transcript.take()
    }

    /// Reads all that the target has sent. Returns whether there was anything, since reading may have unblocked the target.
    fn listen(&mut self) -> bool {
        let (run, mut has_news) = (&mut self.run, false);
        while let Some(heard) = self.sockets.hear().filter(|_| !run.is_over) {
            match heard {
                SocketEvent::Call => {
                    run.transcript.note("the target connects");
                    run.is_over |= !run.script.note_connected();
                }
                SocketEvent::Room => {}
                SocketEvent::Bytes(bytes) => {
                    run.transcript.add('<', bytes);
                    run.is_over |= !run.script.hear(bytes, bytes.len());
                }
                SocketEvent::End => {
                    run.transcript.note("the connection ends");
                    run.script.note_closed();
                }
            }
            (run.has_connected, has_news) = (true, true);
        }
        has_news
    }

    /// Takes the script's next step if the target is ready for it. `mark` gets the transition between the last two replies.
    pub fn step(&mut self, program: i32, mark: impl FnOnce(usize)) -> Delivered {
        let waiters = loop {
            let waiters = self.run.threads.waiting_for_input(program);
            if !self.listen() {
                break waiters;
            }
        };
        let run = &mut self.run;
        if run.is_over {
            return Delivered::All;
        }
        let ignored_for = |now: &Vec<Waiter>| {
            let (when, before) = run.last_step.as_ref().filter(|_| !run.script.is_closed())?;
            now.iter().all(|waiter| before.contains(waiter)).then(|| when.elapsed())
        };
        let ignored = waiters.as_ref().and_then(ignored_for);
        let has_timer =
            || waiters.iter().flatten().any(|(thread, _)| waiting::has_a_limit(nix::unistd::Pid::from_raw(*thread)));
        run.is_delayed = run.is_patient
            && ignored.is_some_and(|time| time < MAX_DELAY)
            && run.began.elapsed() < MAX_DELAYED_RUN
            && has_timer();
        let waits = waiters.is_some() && !run.is_delayed && ignored.is_none_or(|time| time > IGNORED_AFTER);
        let polls =
            || !run.has_waited && run.began.elapsed() > POLLING && Activity::of(program).cpu > run.stepped_at + POLLING;
        if !waits && !polls() || self.endpoint.is_client && !run.has_connected {
            return Delivered::Nothing;
        }
        let (mut script, mut transition) = (run.script, None);
        let step = script.step(&run.input, |made| transition = Some(made));
        let is_taken = match step {
            Step::Connect => self.sockets.connect() && script.note_connected(),
            Step::Send(message) => self.sockets.send(message),
            Step::HangUp => self.sockets.hang_up(),
            // A program that polls looks like a program that hangs, until it closes the connection.
            Step::End if !waits && !script.is_closed() && !script.is_datagram => return Delivered::Nothing,
            Step::End => false,
        };
        if !is_taken && !run.has_connected {
            return Delivered::Nothing;
        }
        if let Some(transition) = transition {
            mark(transition);
        }
        match step {
            _ if !is_taken => return Delivered::All,
            Step::Send(message) => run.transcript.add('>', message),
            Step::Connect if run.has_connected => run.transcript.note("a new connection"),
            Step::HangUp if !script.is_closed() => run.transcript.note("Squall hangs up"),
            _ => {}
        }
        (run.script, run.has_connected, run.has_waited) = (script, true, run.has_waited || waits);
        run.has_hung_up |= step == Step::HangUp;
        run.last_step = Some((Instant::now(), waiters.unwrap_or_default()));
        if !run.has_waited {
            run.stepped_at = Activity::of(program).cpu;
        }
        Delivered::Part
    }
}
