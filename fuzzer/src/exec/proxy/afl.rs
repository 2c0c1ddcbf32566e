//! Runs a program that AFL++ has instrumented through its own fork server, and reads its counters as the runtime would.

use super::afl_protocol::Pipes;
use super::input::read_slot;
use super::scratch::Scratch;
use super::{Config, InputFiles};
use crate::abi::{self, HITS_PER_TURN, Hit, Region, Shared, SlotResult, Span, ending, phase, request, result};
use crate::sys::counters::Counters;
use crate::sys::segment::Segment;
use crate::sys::trace::{self, Event};
use crate::sys::{elf, process};
use anyhow::{Context, Result};
use nix::sys::ptrace;
use nix::unistd::Pid;
use std::process::Stdio;
use std::sync::atomic::Ordering::Relaxed;

const MAX_COUNTERS: usize = 8 << 20;
/// The longest input that AFL++'s runtime expects in shared memory.
const MAX_INPUT: usize = 1 << 20;
/// Strings that AFL++'s compiler leaves in a program, each with the variable that turns the marked feature on.
const FEATURE_MARKS: [(&str, &str); 2] =
    [("##SIG_AFL_PERSISTENT##", "__AFL_PERSISTENT"), ("##SIG_AFL_DEFER_FORKSRV##", "__AFL_DEFER_FORKSRV")];

/// In persistent mode the fork server's child stops itself after each input. A tracer hears of the stop before the parent
/// does. So the proxy traces the child and resumes it without waking the fork server, which halves the context switches.
#[derive(Clone, Copy)]
enum PersistentChild {
    None,
    /// The fork server has reported that the child stopped. It is not traced yet.
    Stopped(Pid),
    Traced(Pid),
    /// The child has ended, and the fork server has yet to be told.
    Ended,
}

/// The fork server's process. Dropping this kills its whole group.
struct Group(std::process::Child);

impl Drop for Group {
    fn drop(&mut self) {
        process::signal(-(self.0.id() as i32), libc::SIGKILL);
        // The tracer's loop may have collected the process already.
        let _ = self.0.wait();
    }
}

pub struct AflServer {
    group: Group,
    pipes: Pipes,
    child: PersistentChild,
    counters: Counters,
    /// If the program takes its input from shared memory, this holds the input's length and then the input.
    shared_input: Option<Segment>,
}

/// Whether a program is a harness with AFL++'s `main`, which takes inputs from shared memory only if it has no arguments.
pub fn has_driver(program: &[u8]) -> bool {
    ["afl", "AFL"].iter().any(|name| contains(program, &format!("This binary is built for {name}++")))
}

fn contains(program: &[u8], text: &str) -> bool {
    memchr::memmem::find(program, text.as_bytes()).is_some()
}

impl AflServer {
    /// Starts the program's fork server, and tells the engine how many edges it has.
    pub fn start(config: &mut Config, shared: &Shared) -> Result<Self> {
        let (contents, mut program) = (elf::map(&config.program.program)?, config.program.clone());
        if has_driver(&contents) {
            program.arguments.truncate(1);
        }
        let mut command = config.command(program, &[], "abort_on_error=1:detect_leaks=0:malloc_context_size=0")?;
        let (counters, input) = (Segment::new(MAX_COUNTERS)?, Segment::new(4 + MAX_INPUT)?);
        let mut pipes = Pipes::new(&mut command)?;
        let numbers =
            [("__AFL_SHM_ID", counters.id()), ("__AFL_SHM_FUZZ_ID", input.id()), ("AFL_MAP_SIZE", MAX_COUNTERS as i32)];
        let features = FEATURE_MARKS.into_iter().filter(|(mark, _)| contains(&contents, mark));
        command
            .envs(features.map(|(_, name)| (name, "1")))
            .envs(numbers.map(|(name, value)| (name, value.to_string())));
        let group = Group(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        drop(command);

        let greeting = pipes.greet().context("its AFL++ fork server does not start")?;
        let counters = Counters::new(counters, greeting.edges)?;
        shared.regions.set(0, Region { edges: Span::new(0, greeting.edges), path: [0; _] });
        shared.header.region_count.store(1, Relaxed);
        let shared_input = greeting.shares_input.then_some(input);
        Ok(Self { group, pipes, child: PersistentChild::None, counters, shared_input })
    }

    /// Runs the turn's slots until one fails. Returns false if the fork server has ended, as it does when the watchdog
    /// stops a run.
    pub fn run_turn(&mut self, shared: &Shared, files: &mut InputFiles, scratch: &Scratch) -> Result<bool> {
        let (header, mut input) = (&shared.header, Vec::new());
        header.phase.store(phase::RUNNING, Relaxed);
        for slot in (0..abi::MAX_SLOTS).take_while(|&slot| slot < header.end.load(Relaxed) as usize) {
            read_slot(shared, slot, &mut input);
            match &mut self.shared_input {
                Some(segment) => {
                    let input = &input[..input.len().min(MAX_INPUT)];
                    segment.write(0, &(input.len() as u32).to_le_bytes());
                    segment.write(4, input);
                }
                None => files.write(&input)?,
            }
            let status = self.run().context("cannot resume the target")?;
            let (ending, code, flags) = match status {
                Some(status) if libc::WIFSTOPPED(status) => (ending::EXITED, 0, result::REWOUND),
                Some(status) if libc::WIFSIGNALED(status) => (ending::SIGNALLED, libc::WTERMSIG(status), 0),
                Some(status) => (ending::EXITED, libc::WEXITSTATUS(status), 0),
                None => (ending::SIGNALLED, libc::SIGKILL, 0),
            };
            // A persistent child may need its files for its next input.
            if flags == 0 {
                scratch.clean();
            }
            let wants_hits = shared.requests.get(slot).unwrap_or_default().flags & request::SEND_HITS != 0;
            let counted = self.read_counters(shared, wants_hits || ending == ending::SIGNALLED, input.len());
            shared.results.set(slot, SlotResult { ending, code: code as u8, flags: counted.flags | flags, ..counted });
            header.next.store(slot as u32 + 1, Relaxed);
            if ending == ending::SIGNALLED || header.hit_count.load(Relaxed) as usize >= HITS_PER_TURN {
                return Ok(status.is_some());
            }
        }
        Ok(true)
    }

    /// Runs the input that is in place. Returns the wait status, or None if the fork server has ended.
    fn run(&mut self) -> nix::Result<Option<i32>> {
        match self.child {
            PersistentChild::Traced(child) => {
                trace::resume(child, 0, false)?;
                self.await_traced(child)
            }
            // Where the system forbids tracing, the fork server resumes its child itself.
            PersistentChild::Stopped(child) if ptrace::seize(child, ptrace::Options::empty()).is_ok() => {
                process::signal(child.as_raw(), libc::SIGCONT);
                self.await_traced(child)
            }
            last => Ok(self.pipes.run(matches!(last, PersistentChild::Ended)).ok().map(|(child, status)| {
                self.child = match libc::WIFSTOPPED(status) {
                    true => PersistentChild::Stopped(Pid::from_raw(child)),
                    false => PersistentChild::None,
                };
                status
            })),
        }
    }

    /// Waits until a traced child has stopped itself or has ended, and returns as [`AflServer::run`] does.
    fn await_traced(&mut self, child: Pid) -> nix::Result<Option<i32>> {
        while let Some((pid, event)) = trace::next().filter(|(pid, _)| pid.as_raw() != self.group.0.id() as i32) {
            match event {
                _ if pid != child => {}
                Event::Ended(status, _) => {
                    self.child = PersistentChild::Ended;
                    return Ok(Some(status));
                }
                Event::Stop => {
                    self.child = PersistentChild::Traced(child);
                    return Ok(Some(libc::W_STOPCODE(libc::SIGSTOP)));
                }
                Event::Signal(signal) => trace::resume(child, signal, false)?,
                _ => trace::resume(child, 0, false)?,
            }
        }
        Ok(None)
    }

    /// Reads and clears the counters, and returns the part of a result that comes from them.
    fn read_counters(&mut self, shared: &Shared, wants_hits: bool, input_len: usize) -> SlotResult {
        let header = &shared.header;
        let mut watched =
            header.watched.iter().take(header.watch_count.load(Relaxed) as usize).map(|hit| Hit(hit.load(Relaxed)));
        let is_kept = input_len < header.watch_below.load(Relaxed) as usize
            && watched.all(|hit| self.counters.get(hit.edge()) >= hit.count());
        let start = header.hit_count.load(Relaxed) as usize;
        let mut end = start;
        let summary = self.counters.take(shared, wants_hits || is_kept, |hit| {
            shared.hits.set(end, hit);
            end += 1;
        });
        header.hit_count.store(end as u32, Relaxed);
        SlotResult {
            flags: if summary.new { result::NEW } else { 0 } | if is_kept { result::KEPT_WATCHED } else { 0 },
            cost: summary.cost,
            pattern: summary.pattern(),
            hits: Span::new(start, end - start),
            ..SlotResult::default()
        }
    }
}
