//! Runs a program that AFL++ has instrumented through its own fork server, and reads its counters as the runtime would.

use crate::abi::{self, HITS_PER_TURN, Hit, Region, Shared, SlotResult, Span, ending, phase, request, result};
use crate::sys::process;
use crate::sys::shared::append;
use crate::sys::trace::{self, Event};
use crate::sys::{counters::Counters, descriptor::pass_as, segment::Segment};
use anyhow::{Context, Result, bail};
use nix::sys::ptrace;
use nix::unistd::Pid;
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::Ordering::Relaxed;

/// The fork server reads its orders from this descriptor, and answers on the next.
const ORDERS: i32 = 198;
const MAX_COUNTERS: usize = 8 << 20;
/// The most that its runtime expects.
const MAX_INPUT: usize = 1 << 20;

/// Since AFL++ 4.20 the greeting is a version, and options follow.
const VERSIONS: std::ops::RangeInclusive<u32> = 0x4146_4c00..=0x4146_4cff;
const HAS_SIZE: u32 = 1;
const SHARES_INPUT: u32 = 2;
const HAS_DICTIONARY: u32 = 0x800;
/// Before that, the greeting held them.
const OLD_OPTIONS: u32 = 0x8000_0001;
const OLD_HAS_SIZE: u32 = 0x4000_0000;
const OLD_SHARES_INPUT: u32 = 0x0100_0000;
const OLD_HAS_DICTIONARY: u32 = 0x1000_0000;

/// In persistent mode the fork server's child stops itself after each input. Its tracer hears of that first, and lets it
/// go on without waking the fork server, which halves the switches between processes.
#[derive(Clone, Copy)]
enum Persistent {
    None,
    Stopped(Pid),
    Traced(Pid),
    /// The fork server has yet to be told.
    Ended,
}

pub struct ForkServer {
    persistent: Persistent,
    process: Child,
    orders: PipeWriter,
    answers: PipeReader,
    counters: Option<Counters>,
    /// Its length, and then the input, if the program takes it from there.
    input: Option<Segment>,
    edges: usize,
}

/// Whether it is a harness with AFL++'s `main`, which takes its inputs from shared memory only if it has no arguments.
pub fn has_driver(program: &[u8]) -> bool {
    ["afl", "AFL"]
        .iter()
        .any(|name| memchr::memmem::find(program, format!("This binary is built for {name}++").as_bytes()).is_some())
}

impl ForkServer {
    pub fn start(mut command: Command, program: &[u8], shared: &Shared) -> Result<Self> {
        let (counters, input) = (Segment::new(MAX_COUNTERS)?, Segment::new(4 + MAX_INPUT)?);
        let ((their_orders, orders), (answers, their_answers)) = (std::io::pipe()?, std::io::pipe()?);
        pass_as(&mut command, their_orders.into(), ORDERS);
        pass_as(&mut command, their_answers.into(), ORDERS + 1);
        for (mark, variable) in
            [("##SIG_AFL_PERSISTENT##", "__AFL_PERSISTENT"), ("##SIG_AFL_DEFER_FORKSRV##", "__AFL_DEFER_FORKSRV")]
        {
            command.envs(memchr::memmem::find(program, mark.as_bytes()).map(|_| (variable, "1")));
        }
        let sizes =
            [("__AFL_SHM_ID", counters.id()), ("__AFL_SHM_FUZZ_ID", input.id()), ("AFL_MAP_SIZE", MAX_COUNTERS as i32)];
        let process = command
            .envs(sizes.map(|(name, value)| (name, value.to_string())))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        drop(command);
        let mut server = Self {
            persistent: Persistent::None,
            process,
            orders,
            answers,
            counters: None,
            input: None,
            edges: 1 << 16,
        };
        server.input = server.greet().context("its AFL++ fork server does not start")?.then_some(input);
        server.counters = Some(Counters::new(counters, server.edges)?);
        shared.regions.set(0, Region { edges: Span::new(0, server.edges), path: [0; _] });
        shared.header.region_count.store(1, Relaxed);
        Ok(server)
    }

    fn hear(&mut self) -> std::io::Result<u32> {
        let mut word = [0; 4];
        self.answers.read_exact(&mut word).map(|()| u32::from_le_bytes(word))
    }

    fn say(&mut self, word: u32) -> std::io::Result<()> {
        self.orders.write_all(&word.to_le_bytes())
    }

    /// Returns whether the program takes its input from shared memory.
    fn greet(&mut self) -> Result<bool> {
        let greeting = self.hear()?;
        if VERSIONS.contains(&greeting) {
            self.say(!greeting)?;
            let options = self.hear()?;
            if options & HAS_SIZE != 0 {
                self.edges = self.hear()? as usize;
            }
            if options & HAS_DICTIONARY != 0 {
                let len = self.hear()?;
                std::io::copy(&mut (&mut self.answers).take(len.into()), &mut std::io::sink())?;
            }
            if self.hear()? != greeting {
                bail!("it speaks a version of the protocol that Squall does not know");
            }
            return Ok(options & SHARES_INPUT != 0);
        }
        let options = if greeting & OLD_OPTIONS == OLD_OPTIONS { greeting } else { 0 };
        if options & OLD_HAS_SIZE != 0 {
            self.edges = (options as usize & 0x00ff_fffe) / 2 + 1;
        }
        if options & (OLD_SHARES_INPUT | OLD_HAS_DICTIONARY) != 0 {
            self.say(OLD_OPTIONS | options & OLD_SHARES_INPUT)?;
        }
        Ok(options & OLD_SHARES_INPUT != 0)
    }

    /// Runs the input that is in place, and returns the wait status.
    fn run(&mut self) -> std::io::Result<i32> {
        let child = match self.persistent {
            Persistent::Traced(child) => {
                trace::resume(child, 0, false)?;
                child
            }
            Persistent::Stopped(child) if ptrace::seize(child, ptrace::Options::empty()).is_ok() => {
                process::signal(child.as_raw(), libc::SIGCONT);
                child
            }
            _ => {
                self.say(matches!(self.persistent, Persistent::Ended).into())?;
                let (child, status) = (Pid::from_raw(self.hear()? as i32), self.hear()? as i32);
                self.persistent = if libc::WIFSTOPPED(status) { Persistent::Stopped(child) } else { Persistent::None };
                return Ok(status);
            }
        };
        loop {
            match trace::next().ok_or(std::io::ErrorKind::BrokenPipe)? {
                (pid, _) if pid.as_raw() == self.process.id() as i32 => {
                    return Err(std::io::ErrorKind::BrokenPipe.into());
                }
                (pid, _) if pid != child => {}
                (_, Event::Ended(status, _)) => {
                    self.persistent = Persistent::Ended;
                    return Ok(status);
                }
                (_, Event::Stop) => {
                    self.persistent = Persistent::Traced(child);
                    return Ok(libc::W_STOPCODE(libc::SIGSTOP));
                }
                (_, Event::Signal(signal)) => trace::resume(child, signal, false)?,
                _ => trace::resume(child, 0, false)?,
            }
        }
    }

    /// Runs the batch's slots until one fails. `lay_out` puts an input where a program without shared memory reads it,
    /// and `tidy` follows each process. Returns false if the fork server has ended, as it does when a run is stopped.
    pub fn run_batch(
        &mut self,
        shared: &Shared,
        mut lay_out: impl FnMut(&[u8]) -> Result<()>,
        tidy: impl Fn(),
    ) -> Result<bool> {
        let (header, mut input) = (&shared.header, Vec::new());
        header.phase.store(phase::RUNNING, Relaxed);
        for slot in (0..abi::MAX_SLOTS).take_while(|&slot| slot < header.end.load(Relaxed) as usize) {
            let request = shared.requests.get(slot).unwrap_or_default();
            input.clear();
            append(&shared.inputs, request.input.range(), &mut input);
            match &mut self.input {
                Some(segment) => {
                    let input = &input[..input.len().min(MAX_INPUT)];
                    segment.write(0, &(input.len() as u32).to_le_bytes());
                    segment.write(4, input);
                }
                None => lay_out(&input)?,
            }
            let status = self.run();
            let (ending, code, flags) = match status {
                Ok(status) if libc::WIFSTOPPED(status) => (ending::EXITED, 0, result::REWOUND),
                Ok(status) if libc::WIFSIGNALED(status) => (ending::SIGNALLED, libc::WTERMSIG(status), 0),
                Ok(status) => (ending::EXITED, libc::WEXITSTATUS(status), 0),
                Err(_) => (ending::SIGNALLED, libc::SIGKILL, 0),
            };
            if flags == 0 {
                tidy();
            }
            let wants_hits = ending == ending::SIGNALLED || request.flags & request::SEND_HITS != 0;
            let counted =
                self.read_counters(shared, wants_hits, input.len() < header.watch_below.load(Relaxed) as usize);
            shared.results.set(slot, SlotResult { ending, code: code as u8, flags: counted.flags | flags, ..counted });
            header.next.store(slot as u32 + 1, Relaxed);
            if ending == ending::SIGNALLED || header.hit_count.load(Relaxed) as usize >= HITS_PER_TURN {
                return Ok(status.is_ok());
            }
        }
        Ok(true)
    }

    fn read_counters(&mut self, shared: &Shared, wants_hits: bool, is_short: bool) -> SlotResult {
        let (header, Some(counters)) = (&shared.header, &mut self.counters) else { return SlotResult::default() };
        let watched =
            header.watched.iter().take(header.watch_count.load(Relaxed) as usize).map(|hit| Hit(hit.load(Relaxed)));
        let is_kept = is_short && watched.into_iter().all(|hit| counters.get(hit.edge()) >= hit.count());
        let start = header.hit_count.load(Relaxed) as usize;
        let mut end = start;
        let summary = counters.take(shared, wants_hits || is_kept, |hit| {
            shared.hits.set(end, hit);
            end += 1;
        });
        header.hit_count.store(end as u32, Relaxed);
        let flags = if summary.new { result::NEW } else { 0 } | if is_kept { result::KEPT_WATCHED } else { 0 };
        SlotResult {
            flags,
            cost: summary.cost,
            pattern: summary.pattern(),
            hits: Span::new(start, end - start),
            ..SlotResult::default()
        }
    }
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        process::signal(-(self.process.id() as i32), libc::SIGKILL);
        let _ = self.process.wait();
    }
}
