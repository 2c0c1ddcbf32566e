//! Runs batches on one variant, and replaces its processes as they end.

use super::batch::{Batch, Ending, Incident, Options, Outcome, Results};
use super::process::Process;
use super::regions::Regions;
use super::rewinding::Rewinding;
use super::watchdog::{SETUP_LIMIT, Verdict, Watchdog};
use super::{Launch, Sandbox};
use crate::abi::{self, Comparison, Request, SlotResult, Span, batch, ending, notice, phase, request, setup, traits};
use crate::model::{Mode, Variant};
use crate::sys::Stop;
use crate::sys::shared::{SharedMemory, append};
use anyhow::{Result, anyhow, bail, ensure};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A harness gets a new process after this many runs or bytes, so that all that a process has run can be replayed.
const MAX_HISTORY_RUNS: usize = 1 << 17;
const MAX_HISTORY_BYTES: usize = 16 << 20;
const MAX_FAILED_STARTS: usize = 3;
const CRASH_SIGNALS: [i32; 6] = [libc::SIGILL, libc::SIGTRAP, libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGSEGV];

pub struct Executor {
    launch: Arc<Launch>,
    variant: Variant,
    stop: Stop,
    process: Option<Process>,
    shared: SharedMemory,
    regions: Regions,
    pub(super) rewinding: Rewinding,
    is_ready: bool,
    setup: u32,
    traits: u32,
    /// [`batch`] flags that the target's behaviour has called for.
    habits: u32,
    /// The next batch needs a new runner.
    runner_is_spent: bool,
    /// What the runner of a harness has run so far.
    history: Batch,
    slots: Vec<SlotResult>,
}

impl Executor {
    pub(super) fn new(launch: Arc<Launch>, variant: Variant, stop: Stop) -> Result<Self> {
        let setup = flag(launch.reads_standard_input(), setup::STANDARD_INPUT) | flag(launch.sandbox == Sandbox::Landlock, setup::REDIRECT) | flag(launch.mode == Some(Mode::Exec), setup::FORK_EARLY);
        Ok(Self {
            rewinding: Rewinding::new(launch.mode),
            launch,
            variant,
            stop,
            process: None,
            shared: SharedMemory::new()?,
            regions: Regions::default(),
            is_ready: false,
            setup,
            traits: 0,
            habits: 0,
            runner_is_spent: false,
            history: Batch::default(),
            slots: Vec::new(),
        })
    }

    /// Whether the target has one of the [`traits`].
    pub fn has(&self, traits: u32) -> bool {
        self.traits & traits != 0
    }

    pub fn mode(&self) -> Mode {
        match self.rewinding.reason() {
            _ if self.has(traits::HARNESS) => Mode::Harness,
            _ if self.forks_early() => Mode::Exec,
            Some(_) => Mode::Fork,
            None => Mode::Rewind,
        }
    }

    fn forks_early(&self) -> bool {
        self.setup & setup::FORK_EARLY != 0
    }

    pub fn total_edges(&self) -> usize {
        self.regions.edges()
    }

    /// Every edge's number is below this.
    pub fn edge_limit(&self) -> usize {
        self.regions.end()
    }

    pub fn set_ceilings(&self, first_edge: usize, ceilings: &[u8]) {
        self.shared.ceilings.write(first_edge, ceilings);
    }

    pub fn set_hints(&self, hints: &[Comparison]) {
        let hints = &hints[..hints.len().min(abi::MAX_HINTS)];
        self.shared.hints.write(0, hints);
        self.shared.header.hint_count.store(hints.len() as u32, Relaxed);
    }

    /// For a harness that needs a file from one call to the next.
    pub fn keep_files(&mut self) {
        self.habits = batch::KEEP_FILES;
    }

    pub(super) fn learn_habits_from(&mut self, other: &Self) {
        self.habits = self.habits.max(other.habits);
    }

    pub(super) fn end_runner(&mut self) {
        self.runner_is_spent = true;
    }

    pub(super) fn shut_down(&mut self) {
        (self.process, self.is_ready) = (None, false);
    }

    pub(super) fn warm_up(&mut self) -> Result<()> {
        self.setup |= setup::WARM_UP;
        self.spawn()
    }

    /// For each object loaded from outside the build: the target's name for it, and the engine's.
    pub(super) fn take_new_plugins(&mut self) -> Vec<(PathBuf, PathBuf)> {
        let Some(process) = &self.process else { return Vec::new() };
        let outside = self.regions.take_new_paths().filter(|path| !path.starts_with(self.launch.build.folder()));
        outside.map(|path| (path.clone(), process.reach(&path))).collect()
    }

    /// Starts the fork server without waiting for it.
    pub(super) fn spawn(&mut self) -> Result<()> {
        self.shut_down();
        let header = &self.shared.header;
        header.runtime_version.store(0, Relaxed);
        header.engine_version.store(abi::VERSION, Relaxed);
        self.regions.publish(&self.shared);
        self.prepare_turn(0, 0, &Options::default());
        header.phase.store(phase::STARTING, Relaxed);
        self.shared.hand_over();
        self.process = Some(Process::spawn(&self.launch, self.variant, &self.shared)?);
        Ok(())
    }

    /// Starts the fork server if need be, and waits until it is ready.
    pub(super) fn start(&mut self) -> Result<()> {
        while !self.is_ready {
            if self.process.is_none() {
                self.spawn()?;
            }
            let verdict = self.await_turn(0, &Options::default())?;
            let version = self.shared.header.runtime_version.load(Relaxed);
            if version != 0 && version != abi::VERSION {
                bail!("{} was built by another version of Squall: rebuild it", self.launch.spec.origin.display());
            }
            if !matches!(verdict, Verdict::Done) {
                return Err(self.start_error());
            }
            self.traits = self.shared.header.traits.load(Relaxed);
            self.check_edges()?;
            if self.has(traits::THREADS_IN_SETUP) && !self.forks_early() {
                self.setup |= setup::FORK_EARLY;
                self.rewinding.stop("it starts threads before `main`");
                self.shut_down();
            } else {
                self.is_ready = true;
                self.history.clear();
            }
        }
        Ok(())
    }

    fn start_error(&mut self) -> anyhow::Error {
        let who = if self.variant == Variant::Fast { "" } else { "the sanitizer twin of " };
        let status = self.process.as_mut().and_then(Process::exit_status);
        let output = self.process.as_mut().map(Process::take_output).unwrap_or_default();
        let report = if output.is_empty() { self.report() } else { String::from_utf8_lossy(&output).into() };
        let how = match status {
            Some(signal @ 129..) => format!("it was killed by signal {}", signal - 128),
            Some(status) => format!("it exited with status {status}"),
            None => format!("its set-up failed, or took over {}", humantime::format_duration(SETUP_LIMIT)),
        };
        self.shut_down();
        anyhow!("{who}{} cannot start: {how} before its first input\n{}", self.launch.spec.origin.display(), report.trim_end())
    }

    fn check_edges(&mut self) -> Result<()> {
        self.regions.update(&self.shared);
        let is_full = self.regions.end() > abi::MAX_EDGES / 2 || self.regions.len() == abi::MAX_REGIONS;
        let refused = self.shared.header.notices.load(Relaxed) & notice::TOO_MANY_EDGES != 0;
        ensure!(
            !refused || self.is_ready && !is_full,
            "the target has over {} edges, or over {} instrumented libraries",
            abi::MAX_EDGES,
            abi::MAX_REGIONS
        );
        Ok(())
    }

    /// Sets every field that the target reads, in case it has written over one.
    fn prepare_turn(&self, slots: usize, flags: u32, options: &Options) {
        let (header, limits) = (&self.shared.header, &self.launch.spec.limits);
        for (field, value) in [
            (&header.setup, self.setup),
            (&header.max_len, limits.max_len as u32),
            (&header.batch, flags),
            (&header.end, slots as u32),
            (&header.phase, phase::IDLE),
            (&header.watch_below, options.watch.below as u32),
            (&header.watch_count, options.watch.hits.len().min(abi::MAX_WATCHED) as u32),
        ] {
            field.store(value, Relaxed);
        }
        for field in [&header.next, &header.notices, &header.fault, &header.report_len, &header.hit_count, &header.mutants_len, &header.comparison_count] {
            field.store(0, Relaxed);
        }
        header.memory_limit.store(self.memory_limit(), Relaxed);
        header.watched.iter().zip(options.watch.hits).for_each(|(field, hit)| field.store(hit.0, Relaxed));
    }

    /// The twin's limit only protects the machine: exhaustion is judged on the fast variant.
    fn memory_limit(&self) -> u64 {
        let limit = self.launch.spec.limits.memory;
        if self.variant == Variant::Fast { limit } else { limit.saturating_mul(2).saturating_add(1 << 30) }
    }

    fn await_turn(&mut self, slots: usize, options: &Options) -> Result<Verdict> {
        let memory_limit = self.memory_limit();
        let Some(process) = &mut self.process else { return Ok(Verdict::Lost) };
        let verdict = Watchdog { shared: &self.shared, process, stop: &self.stop, options, memory_limit, slots }.wait();
        Ok(verdict.inspect_err(|_| self.shut_down())?)
    }

    /// LeakSanitizer's report on a process that has run no input.
    pub fn leaks_of_setup(&mut self) -> Result<String> {
        self.start()?;
        self.prepare_turn(0, batch::FRESH | batch::CHECK_LEAKS, &Options::default());
        self.shared.hand_over();
        if !matches!(self.await_turn(0, &Options::default())?, Verdict::Done) {
            self.shut_down();
        }
        self.end_runner();
        Ok(self.report())
    }

    pub fn run_inputs<'a>(&mut self, inputs: impl IntoIterator<Item = &'a [u8]>, options: &Options) -> Result<Results> {
        let mut results = Results::default();
        self.run(&mut inputs.into_iter().collect(), options, &mut results)?;
        Ok(results)
    }

    pub fn run(&mut self, batch: &mut Batch, options: &Options, results: &mut Results) -> Result<()> {
        results.clear();
        if self.history.len() > MAX_HISTORY_RUNS || self.history.byte_len() > MAX_HISTORY_BYTES {
            // Where a new runner would repeat the target's set-up, the old one goes on without its history.
            self.runner_is_spent |= !self.forks_early();
            self.history.clear();
        }
        self.runner_is_spent |= options.fresh || options.examine;
        let mut careful = flag(options.examine, batch::CAPTURE | batch::WEIGH);
        let mut failed_starts = 0;
        while results.outcomes.len() < batch.len() {
            match self.take_turn(batch, options, careful, results)? {
                Turn::Ran => failed_starts = 0,
                Turn::OverMemory => careful |= batch::WEIGH,
                Turn::FailedToStart(error) if failed_starts == MAX_FAILED_STARTS => return Err(error),
                Turn::FailedToStart(_) => (failed_starts, careful) = (failed_starts + 1, careful | batch::CAPTURE),
            }
            let timed_out = results.outcomes.last().is_some_and(|outcome| outcome.ending == Ending::TimedOut);
            if options.optional && (timed_out || self.stop.is_requested()) {
                break;
            }
        }
        self.runner_is_spent |= careful & batch::CAPTURE != 0 || options.check_leaks || options.keep_files;
        Ok(())
    }

    /// Hands the target the slots that have no outcome yet, and reads what it did with them.
    fn take_turn(&mut self, batch: &mut Batch, options: &Options, careful: u32, results: &mut Results) -> Result<Turn> {
        match self.start() {
            Err(error) if !error.is::<crate::sys::Stopped>() => return Ok(Turn::FailedToStart(error)),
            started => started?,
        }
        let first = results.outcomes.len();
        let requests = &batch.requests[first..batch.len().min(first + abi::MAX_SLOTS)];
        let count = requests.len();
        let fresh = std::mem::take(&mut self.runner_is_spent);
        if fresh {
            self.history.clear();
            self.regions.publish(&self.shared);
        }
        let files = match self.habits {
            _ if options.keep_files => batch::KEEP_FILES,
            0 if options.fresh || options.examine => batch::TIDY,
            habits => habits,
        };
        let rewinds = self.mode() == Mode::Rewind && !(options.fresh || options.examine || options.check_read);
        let flags = careful
            | flag(rewinds, batch::REWIND)
            | files
            | flag(fresh, batch::FRESH)
            | flag(options.log_comparisons, batch::LOG_COMPARISONS)
            | flag(options.check_leaks && first + count == batch.len(), batch::CHECK_LEAKS)
            | flag(options.check_read, batch::CHECK_READ);
        self.shared.inputs.write(0, &batch.bytes);
        self.shared.requests.write(0, requests);
        self.prepare_turn(count, flags, options);
        if let Some(process) = self.process.as_mut().filter(|_| fresh && options.examine) {
            process.take_output();
        }
        self.shared.hand_over();
        let verdict = self.await_turn(count, options)?;

        self.check_edges()?;
        let header = &self.shared.header;
        let (done, notices) = (header.next.load(Relaxed) as usize, header.notices.load(Relaxed));
        self.slots.clear();
        append(&self.shared.results, 0..done.min(count), &mut self.slots);
        if done == 0 && options.optional && self.stop.is_requested() {
            self.shut_down();
            return Ok(Turn::Ran);
        }
        let lost = matches!(verdict, Verdict::Lost) || done == 0 || done > count || header.phase.load(Relaxed) != phase::IDLE;
        if lost {
            self.slots.truncate(if done < count { done } else { 0 });
            self.slots.push(SlotResult { ending: ending::SIGNALLED, code: libc::SIGKILL as u8, ..SlotResult::default() });
        } else if self.slots[0].ending == ending::SETUP_FAILED {
            return Ok(Turn::FailedToStart(self.start_error()));
        } else if notices & notice::OVER_MEMORY != 0 {
            self.runner_is_spent = true;
            if careful & batch::WEIGH == 0 {
                return Ok(Turn::OverMemory);
            }
        }
        // A runner that was killed on its way to a slot has not run it.
        self.slots.pop_if(|slot| slot.ending == ending::SETUP_FAILED);
        if notices & notice::LEFT_FILES != 0 && self.habits == 0 {
            self.habits = batch::TIDY;
        }
        self.read_outcomes(batch, &verdict, lost || notices & notice::PROCESS_ENDED != 0, results);
        if rewinds {
            let ran = results.outcomes[first..].iter().filter(|outcome| outcome.uneventful);
            let escaped = ran.clone().filter(|outcome| outcome.was_forked).count();
            self.rewinding.count((ran.count() - escaped) as u32, escaped as u32, self.shared.header.escape.load(Relaxed));
        }
        if options.log_comparisons {
            append(&self.shared.comparisons, 0..self.shared.header.comparison_count.load(Relaxed) as usize, &mut results.comparisons);
        }
        if let Some(process) = self.process.as_mut().filter(|_| options.examine) {
            results.output.extend(process.take_output());
        }
        if lost {
            self.shut_down();
        }
        Ok(Turn::Ran)
    }

    fn read_outcomes(&mut self, batch: &mut Batch, verdict: &Verdict, process_ended: bool, results: &mut Results) {
        let (first, first_hit) = (results.outcomes.len(), results.hits.len() as u32);
        let hit_count = (self.shared.header.hit_count.load(Relaxed) as usize).min(abi::HITS_PER_TURN + self.regions.end());
        append(&self.shared.hits, 0..hit_count, &mut results.hits);
        let is_harness = self.has(traits::HARNESS);
        let mut report = self.report();
        for (index, slot) in self.slots.iter().enumerate() {
            let is_last = index + 1 == self.slots.len();
            let ending = match (ending_of(slot), verdict) {
                (Ending::Crashed(signal), _) => Ending::Crashed(signal),
                (_, Verdict::Stopped { slot, ending }) if *slot == index => *ending,
                (ending, _) => ending,
            };
            if batch.requests[first + index].flags & (request::MUTATE | request::CROSS_OVER) != 0 {
                let len = (slot.mutant.len as usize).min(self.launch.spec.limits.max_len);
                let start = batch.bytes.len();
                append(&self.shared.mutants, Span { len: len as u32, ..slot.mutant }.range(), &mut batch.bytes);
                let (input, flags) = (Span::new(start, batch.bytes.len() - start), batch.requests[first + index].flags & request::SEND_HITS);
                batch.requests[first + index] = Request { input, flags, ..Request::default() };
            }
            let ordinary = match ending {
                Ending::Returned | Ending::Rejected => true,
                Ending::Exited(_) => !is_harness,
                _ => false,
            };
            let uneventful = ordinary && (!is_last || report.is_empty());
            if !uneventful {
                let history = if process_ended && is_last { std::mem::take(&mut self.history) } else { Batch::default() };
                let report = if is_last { std::mem::take(&mut report) } else { String::new() };
                results.incidents.push(Incident { slot: first + index, report, history });
            }
            if is_harness && ordinary {
                self.history.push(batch.input(first + index));
            }
            self.runner_is_spent |= !ordinary;
            let was_forked = !is_harness && slot.flags & abi::result::REWOUND == 0;
            let hits = Span { start: slot.hits.start.saturating_add(first_hit), ..slot.hits };
            results.outcomes.push(Outcome { ending, uneventful, was_forked, flags: slot.flags, cost: slot.cost, pattern: slot.pattern, hits });
        }
    }

    fn report(&self) -> String {
        let mut report = Vec::new();
        append(&self.shared.report, 0..self.shared.header.report_len.load(Relaxed) as usize, &mut report);
        String::from_utf8_lossy(&report).into()
    }
}

enum Turn {
    Ran,
    /// Some run went over the memory limit, so they have to run again, each weighed.
    OverMemory,
    FailedToStart(anyhow::Error),
}

fn flag(condition: bool, flag: u32) -> u32 {
    if condition { flag } else { 0 }
}

#[inline]
fn ending_of(slot: &SlotResult) -> Ending {
    match slot.ending {
        ending::RETURNED => Ending::Returned,
        ending::REJECTED => Ending::Rejected,
        ending::EXITED => Ending::Exited(slot.code),
        ending::SIGNALLED if CRASH_SIGNALS.contains(&slot.code.into()) => Ending::Crashed(slot.code),
        ending::OVER_MEMORY => Ending::OverMemory,
        ending::MUTATOR_FAILED => Ending::MutatorFailed,
        _ => Ending::Killed(slot.code),
    }
}
