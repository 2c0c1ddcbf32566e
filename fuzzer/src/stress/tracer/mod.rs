//! Runs the command once under ptrace, with all of its threads and children. A seccomp filter stops them at only the calls
//! that this run needs to see.

mod blows;
pub mod calls;
pub mod files;
mod inject;
mod network;
mod stuck;
pub mod survey;

pub use blows::SUSPENSION;
pub use stuck::Stuck;

use super::power::Record;
use super::sites::{Site, Sites};
use super::workspace::{Identity, Workspace};
use crate::abi::FATAL_SIGNALS;
use crate::abi::faults::{Function, World};
use crate::model::{Blow, Fault, Stress, Trial};
use crate::sys::process;
use crate::sys::trace::{self, Event};
use anyhow::{Context, Result};
use nix::sys::ptrace;
use nix::unistd::Pid;
use rustc_hash::{FxHashMap, FxHashSet};
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};
use survey::Survey;

const TICK: Duration = Duration::from_millis(4);
/// The time for which a slow link holds threads back does not count against the timeout, up to this.
const MAX_HELD: Duration = Duration::from_secs(600);

/// What stays the same from run to run.
pub struct Scene {
    pub workspace: Workspace,
    pub sites: Sites,
    /// The inodes of standard input, output and error, each with its device.
    pub streams: [(u64, u64); 3],
    /// The words in the arguments that may be the names of files.
    pub named: FxHashSet<String>,
}

pub struct Order<'a> {
    pub stress: &'a Stress,
    pub fault: Option<&'a Fault>,
    pub surveys: bool,
    pub timeout: Duration,
}

/// What a run did.
#[derive(Default)]
pub struct Ran {
    /// The command's wait status.
    pub status: i32,
    /// Without the time that it was suspended.
    pub time: Duration,
    pub stuck: Option<Stuck>,
    pub fired: Option<(Fault, Rc<Site>)>,
    /// The program that a blow fell at.
    pub struck: Option<Rc<str>>,
    pub has_used_network: bool,
    /// A report for each process that a fault of its own ended, with whether that was the command itself.
    pub crashes: Vec<(String, bool)>,
    /// The same for the last such signal that a handler took.
    pub handled_crash: Option<String>,
    pub has_broken_pipe: bool,
    /// The programs that closed a descriptor that they did not have, with a report if they had closed it already.
    pub bad_closes: Vec<(Rc<str>, Option<String>)>,
    /// Of the data's own files.
    pub read: FxHashSet<std::path::PathBuf>,
    /// Those that it emptied to write them anew.
    pub overwritten: FxHashSet<std::path::PathBuf>,
    /// A failed sync or close has said that their data never reached the disk.
    pub unsaved: FxHashSet<Identity>,
    pub is_output_unsaved: bool,
    pub survey: Option<Survey>,
    pub record: Option<Record>,
}

struct Process {
    /// How many were started before it.
    number: u32,
    program: Rc<str>,
    calls: u32,
    crash: Option<(i32, String)>,
    closed: FxHashSet<i32>,
    /// The descriptors that it has written to, each with its inode.
    written: FxHashMap<i32, u64>,
}

struct Thread {
    process: Pid,
    /// It is to stop again when its call returns.
    pending: Option<inject::Pending>,
    /// It is stopped, and waits for the tracer.
    is_held: bool,
    held_until: Option<Instant>,
}

struct Tracer<'a> {
    scene: &'a mut Scene,
    order: &'a Order<'a>,
    ran: Ran,
    root: Pid,
    processes: FxHashMap<Pid, Process>,
    threads: FxHashMap<Pid, Thread>,
    births: u32,
    /// How often the preloaded library has asked, other than on the way to the fault.
    asked: u32,
    deadline: Instant,
    plan: Option<inject::Planned>,
    world: World,
    /// The process that got the fault.
    faulted: Option<Pid>,
    /// Files with data that has not been synced.
    dirty: FxHashSet<Identity>,
    network: network::Network,
    blow: Option<(Blow, Instant)>,
    suspended: Duration,
    held: Duration,
    watch: Option<stuck::Watch>,
    is_over: bool,
}

impl Order<'_> {
    fn stops(&self) -> Vec<i64> {
        use calls::*;
        let function = self.fault.and_then(|fault| Function::named(&fault.call));
        let all = vec![PLAIN, CHANGING, READING, NETWORKING, SPAWNING, MAPPING];
        let is_on_disk =
            self.fault.is_some_and(|fault| ["ENOSPC", "EDQUOT", "EIO", "EACCES", "EROFS"].contains(&&*fault.result));
        let groups = match (&self.stress.trial, function) {
            _ if self.surveys => [all, vec![ASKING]].concat(),
            (Trial::Crowd(_), _) => Vec::new(),
            (Trial::Power(_), _) => vec![PLAIN, CHANGING, MAPPING],
            (Trial::Blow { .. } | Trial::Link(_), _) => all,
            (_, None) => vec![PLAIN],
            (_, Some(function)) if function.allocates() || function == Function::GetAddrInfo => vec![PLAIN, ASKING],
            (_, Some(Function::Mmap)) => vec![PLAIN, MAPPING],
            (_, Some(Function::Fork)) => vec![PLAIN, SPAWNING],
            (_, Some(Function::Read | Function::Pread | Function::Readv | Function::Preadv)) if is_on_disk => {
                vec![PLAIN, READING]
            }
            _ if is_on_disk => vec![PLAIN, CHANGING],
            _ => all,
        };
        groups.concat()
    }
}

/// When the command ends, so does all that it has started.
pub fn run(scene: &mut Scene, mut command: Command, order: &Order) -> Result<Ran> {
    let filter = crate::exec::sandbox::stopping_at(&order.stops())?;
    trace::trace_with_filter(&mut command, filter);
    let start = Instant::now();
    let root = Pid::from_raw(command.spawn().context("cannot start the command")?.id() as i32);
    let ran = Ran {
        survey: order.surveys.then(Survey::default),
        record: matches!(order.stress.trial, Trial::Power(_)).then(|| Record::new(&scene.workspace)),
        ..Ran::default()
    };
    let (processes, threads, world, dirty, network) = Default::default();
    let mut tracer = Tracer {
        plan: order.fault.and_then(inject::Planned::of),
        deadline: start + order.timeout,
        suspended: Duration::ZERO,
        held: Duration::ZERO,
        births: 0,
        asked: 0,
        faulted: None,
        blow: None,
        watch: None,
        is_over: false,
        scene,
        order,
        ran,
        root,
        processes,
        threads,
        world,
        dirty,
        network,
    };
    trace::tick_every(TICK)?;
    let followed = tracer.follow(start);
    tracer.ran.time = start.elapsed().saturating_sub(tracer.suspended);
    trace::tick_every(Duration::ZERO)?;
    tracer.end_all();
    followed.context("cannot trace the command")?;
    Ok(tracer.ran)
}

fn program_of(thread: Pid) -> Rc<str> {
    std::fs::read_link(format!("/proc/{thread}/exe"))
        .unwrap_or_default()
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

impl Tracer<'_> {
    fn follow(&mut self, mut ticked: Instant) -> nix::Result<()> {
        while !self.is_over {
            if let Some((thread, event)) = trace::next() {
                self.take(thread, event)?;
            }
            if let now = Instant::now()
                && now - ticked >= TICK / 2
            {
                self.tick(now)?;
                ticked = now;
            }
        }
        Ok(())
    }

    /// A new thread may report before its parent does.
    fn meet(&mut self, thread: Pid) {
        if self.threads.contains_key(&thread) {
            return;
        }
        let is_own = |process: &&Pid| std::path::Path::new(&format!("/proc/{process}/task/{thread}")).exists();
        let process = self.processes.keys().find(is_own).copied().unwrap_or(thread);
        self.threads.insert(thread, Thread { process, pending: None, is_held: false, held_until: None });
        if process == thread {
            let (closed, written) = Default::default();
            let born =
                Process { number: self.births, program: program_of(thread), calls: 0, crash: None, closed, written };
            self.processes.insert(thread, born);
            self.births += 1;
        }
    }

    fn process(&mut self, thread: Pid) -> &mut Process {
        self.processes.get_mut(&self.threads[&thread].process).expect("a process outlives its threads")
    }

    fn take(&mut self, thread: Pid, event: Event) -> nix::Result<()> {
        if let Event::Ended(status, _) = event {
            self.note_end(thread, status);
            return Ok(());
        }
        let is_first = self.births == 0;
        self.meet(thread);
        let mut delivered = 0;
        match event {
            Event::Signal(libc::SIGTRAP) if is_first => {
                trace::follow_children(thread)?;
                self.note_program(thread);
            }
            Event::Signal(signal) => {
                delivered = signal;
                self.note_signal(thread, signal);
            }
            Event::Other(libc::PTRACE_EVENT_SECCOMP) => self.enter(thread)?,
            Event::Call => self.leave(thread)?,
            Event::Other(libc::PTRACE_EVENT_EXEC) => {
                self.threads.retain(|other, Thread { process, .. }| *other == thread || *process != thread);
                self.note_program(thread);
            }
            Event::Stop => self.take_sample(thread),
            Event::Other(_) => {
                let child = ptrace::getevent(thread).map(|child| Pid::from_raw(child as i32));
                // One that has come and gone already must not be met again.
                child.into_iter().filter(|child| process::is_alive(child.as_raw())).for_each(|child| self.meet(child));
            }
            Event::Ended(..) => {}
        }
        let (paused, state) = (self.paused_until(), self.threads.get_mut(&thread).expect("it has been met"));
        state.held_until = state.held_until.max(paused);
        state.is_held = state.held_until.is_some() && delivered == 0;
        if !state.is_held {
            trace::resume(thread, delivered, state.pending.is_some())?;
        }
        Ok(())
    }

    /// Keeps a thread that has stopped at a call from making it yet.
    fn hold(&mut self, thread: Pid, time: Duration) {
        self.held += time;
        self.deadline += if self.held < MAX_HELD { time } else { Duration::ZERO };
        self.threads.get_mut(&thread).into_iter().for_each(|state| state.held_until = Some(Instant::now() + time));
    }

    fn tick(&mut self, now: Instant) -> nix::Result<()> {
        for (thread, state) in &mut self.threads {
            if state.held_until.take_if(|until| *until <= now).is_some() && std::mem::take(&mut state.is_held) {
                trace::resume(*thread, 0, state.pending.is_some())?;
            }
        }
        self.go_on_with_blow(now);
        if now > self.deadline {
            self.watch_stuck();
        }
        Ok(())
    }

    fn note_program(&mut self, thread: Pid) {
        self.scene.sites.stacks.forget(thread);
        let process = self.process(thread);
        (process.program, process.crash) = (program_of(thread), None);
        process.closed.clear();
        self.ran.survey.iter_mut().for_each(|survey| survey.programs.extend([program_of(thread)]));
    }

    fn note_signal(&mut self, thread: Pid, signal: i32) {
        let Some((_, name)) = FATAL_SIGNALS.iter().find(|(fatal, _)| *fatal == signal) else { return };
        // A handler may raise the signal again, from a stack that says less.
        let is_raised = trace::fault_address(thread).is_none();
        if !is_raised || self.process(thread).crash.as_ref().is_none_or(|(earlier, _)| *earlier != signal) {
            let report = self.scene.sites.stacks.describe(thread, name);
            self.process(thread).crash = Some((signal, report));
        }
    }

    fn note_end(&mut self, thread: Pid, status: i32) {
        self.scene.sites.stacks.forget(thread);
        self.threads.remove(&thread);
        let Some(process) = self.processes.remove(&thread) else { return };
        self.threads.retain(|_, state| state.process != thread);
        let signal = libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status));
        self.ran.has_broken_pipe |= signal == Some(libc::SIGPIPE);
        match process.crash {
            Some((fatal, report)) if signal == Some(fatal) => self.ran.crashes.push((report, thread == self.root)),
            Some((_, report)) if status != 0 => self.ran.handled_crash = Some(report),
            _ => {}
        }
        if thread == self.root {
            (self.ran.status, self.ran.stuck, self.is_over) = (status, None, true);
        }
    }

    fn signal_all(&self, signal: i32) {
        self.processes.keys().for_each(|pid| process::signal(pid.as_raw(), signal));
    }

    fn end_all(&mut self) {
        self.signal_all(libc::SIGKILL);
        self.threads.keys().for_each(|thread| self.scene.sites.stacks.forget(*thread));
        while let Some((thread, event)) = trace::next() {
            if !matches!(event, Event::Ended(..)) {
                process::signal(thread.as_raw(), libc::SIGKILL);
            }
        }
    }
}
