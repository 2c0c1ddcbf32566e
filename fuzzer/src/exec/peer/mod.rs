//! Holds a conversation with a target over real sockets. It takes the next step whenever the target waits.

mod line;
mod transcript;

use super::terminal::Typing;
use crate::abi::session::{Script, Step};
use crate::model::Endpoint;
use crate::sys::process::Activity;
use crate::sys::waiting::{self, Threads, Waiter};
use anyhow::{Context, Result};
use line::{Heard, Line};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use transcript::Transcript;

/// If nothing that waits for input has woken this long after a step, nothing was waiting for that.
const UNHEEDED: Duration = Duration::from_millis(20);
/// In a run that is recorded, a program that puts its peer off on a timer gets this long for one step, and so long in all.
const PUT_OFF: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(15)];
/// A program that has run for this long, and has never waited, may be asking its socket again and again.
const POLLING: Duration = Duration::from_millis(50);

pub struct Peer {
    endpoint: Endpoint,
    line: Line,
    run: Run,
}

struct Run {
    input: Vec<u8>,
    script: Script,
    began: Instant,
    transcript: Transcript,
    threads: Threads,
    /// The target has listened, or has called.
    is_met: bool,
    is_over: bool,
    has_hung_up: bool,
    is_patient: bool,
    is_put_off: bool,
    has_waited: bool,
    /// When the last step was taken, and who was waiting then, if one of them should wake for it.
    last_step: Option<(Instant, Vec<Waiter>)>,
    /// The target's processor time then.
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
            is_met: false,
            is_over: false,
            has_hung_up: false,
            is_patient: is_recorded,
            is_put_off: false,
            has_waited: false,
            last_step: None,
            stepped_at: Duration::ZERO,
        }
    }
}

impl Peer {
    /// `neighbour` is a process in the target's network, and `folder` is where the engine finds the target's working folder.
    pub fn new(endpoint: &Endpoint, neighbour: i32, folder: PathBuf) -> Result<Self> {
        let line = Line::new(endpoint, neighbour, folder).context("cannot make a socket in the target's network")?;
        Ok(Self { line, run: Run::new(endpoint, &[], false), endpoint: endpoint.clone() })
    }

    pub fn begin(&mut self, input: &[u8], is_recorded: bool) {
        self.line.reset();
        self.run = Run::new(&self.endpoint, input, is_recorded);
    }

    pub fn is_met(&self) -> bool {
        self.run.is_met
    }

    pub fn has_hung_up(&self) -> bool {
        self.run.has_hung_up
    }

    /// The target is not looking at its socket until a timer runs out, which is no hang.
    pub fn is_put_off(&self) -> bool {
        self.run.is_put_off
    }

    pub fn has_spoken(&self) -> bool {
        self.run.last_step.is_some()
    }

    /// Once the run has ended. The port is then free for the next.
    pub fn take_transcript(&mut self) -> String {
        self.listen();
        self.line.reset();
        self.run.transcript.take()
    }

    /// Returns whether anything came, which may have let the target go on.
    fn listen(&mut self) -> bool {
        let (run, mut has_news) = (&mut self.run, false);
        while let Some(heard) = self.line.hear().filter(|_| !run.is_over) {
            match heard {
                Heard::Call => {
                    run.transcript.note("the target connects");
                    run.is_over |= !run.script.note_connected();
                }
                Heard::Room => {}
                Heard::Bytes(bytes) => {
                    run.transcript.add('<', bytes);
                    run.is_over |= !run.script.hear(bytes, bytes.len());
                }
                Heard::End => {
                    run.transcript.note("the connection ends");
                    run.script.note_closed();
                }
            }
            (run.is_met, has_news) = (true, true);
        }
        has_news
    }

    /// `mark` gets each transition between replies.
    pub fn step(&mut self, program: i32, mark: impl FnOnce(usize)) -> Typing {
        let waiters = loop {
            let waiters = self.run.threads.waiting_for_input(program);
            if !self.listen() {
                break waiters;
            }
        };
        let run = &mut self.run;
        if run.is_over {
            return Typing::Done;
        }
        let unheeded_for = |now: &Vec<Waiter>| {
            let (when, before) = run.last_step.as_ref().filter(|_| !run.script.is_closed())?;
            now.iter().all(|waiter| before.contains(waiter)).then(|| when.elapsed())
        };
        let unheeded = waiters.as_ref().and_then(unheeded_for);
        let has_timer =
            || waiters.iter().flatten().any(|(thread, _)| waiting::has_a_limit(nix::unistd::Pid::from_raw(*thread)));
        run.is_put_off = run.is_patient
            && unheeded.is_some_and(|time| time < PUT_OFF[0])
            && run.began.elapsed() < PUT_OFF[1]
            && has_timer();
        let waits = waiters.is_some() && !run.is_put_off && unheeded.is_none_or(|time| time > UNHEEDED);
        let polls =
            || !run.has_waited && run.began.elapsed() > POLLING && Activity::of(program).cpu > run.stepped_at + POLLING;
        if !waits && !polls() || self.endpoint.is_client && !run.is_met {
            return Typing::Waits;
        }
        let (mut script, mut transition) = (run.script, None);
        let step = script.step(&run.input, |made| transition = Some(made));
        let is_taken = match step {
            Step::Connect => self.line.connect() && script.note_connected(),
            Step::Send(message) => self.line.send(message),
            Step::HangUp => self.line.hang_up(),
            // Only its closing the connection tells a program that polls from one that hangs.
            Step::End if !waits && !script.is_closed() && !script.is_datagram => return Typing::Waits,
            Step::End => false,
        };
        if !is_taken && !run.is_met {
            return Typing::Waits;
        }
        if let Some(transition) = transition {
            mark(transition);
        }
        match step {
            _ if !is_taken => return Typing::Done,
            Step::Send(message) => run.transcript.add('>', message),
            Step::Connect if run.is_met => run.transcript.note("a new connection"),
            Step::HangUp if !script.is_closed() => run.transcript.note("Squall hangs up"),
            _ => {}
        }
        (run.script, run.is_met, run.has_waited) = (script, true, run.has_waited || waits);
        run.has_hung_up |= step == Step::HangUp;
        run.last_step = Some((Instant::now(), waiters.unwrap_or_default()));
        if !run.has_waited {
            run.stepped_at = Activity::of(program).cpu;
        }
        Typing::Typed
    }
}
