//! One variant of a target: its fork server, and what is known of its behaviour.

mod traces;
mod turns;

use super::batch::{Batch, Ending, Results};
use super::process::Process;
use super::regions::Regions;
use super::rewinding::Rewinding;
use super::sites::Sites;
use super::watchdog::{SETUP_LIMIT, Verdict, Watchdog};
use super::{Advice, Capability, Detail, Discoveries, EdgeMap, Executor, Launch, Options, Probe};
use crate::abi::{self, Comparison, SlotResult, batch, notice, phase, setup, traits};
use crate::fault::Place;
use crate::model::{BuildKind, Fault, Mode, Variant};
use crate::sys::Stop;
use crate::sys::shared::{SharedMemory, append};
use anyhow::{Result, anyhow, bail, ensure};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub struct ForkServer {
    launch: Arc<Launch>,
    variant: Variant,
    stop: Stop,
    process: Option<Process>,
    shared: SharedMemory,
    regions: Regions,
    rewinding: Rewinding,
    /// For a program that Squall did not build: see [`batch::ANEW`].
    starts_anew: bool,
    sites: Sites,
    /// Its runner is ready for faults even for a batch without any, since changing that takes a new one.
    pub(super) is_for_faults: bool,
    /// See [`batch::WARM`]. A case that asks for a new process still gets a cold one.
    pub(super) warms_runners: bool,
    /// Its runner is ready for faults, and so many of its runs have left descriptors open.
    is_armed: bool,
    left_open: usize,
    is_ready: bool,
    setup: u32,
    traits: u32,
    /// [`batch`] flags that the target's behaviour has called for.
    habits: u32,
    /// The next batch needs a new runner.
    runner_is_spent: bool,
    /// The next case has escaped the runtime's stand-in for the peer, and whether this turn's is on real sockets.
    needs_sockets: bool,
    is_on_sockets: bool,
    /// The runner's output is being kept.
    is_capturing: bool,
    /// What the runner of a harness has run so far.
    history: Batch,
    slots: Vec<SlotResult>,
}

impl ForkServer {
    pub(super) fn new(launch: Arc<Launch>, variant: Variant, stop: Stop) -> Result<Self> {
        launch.check_endpoint()?;
        let setup = launch.setup();
        let has_transitions = launch.spec.feed.endpoint.is_some() && variant == Variant::Fast && !launch.is_foreign();
        let mut rewinding = Rewinding::new(launch.mode);
        if launch.spec.feed.terminal {
            rewinding.stop("it runs on a terminal");
        }
        Ok(Self {
            rewinding,
            sites: Sites::new(launch.clone(), variant),
            is_for_faults: false,
            warms_runners: false,
            is_armed: false,
            left_open: 0,
            launch,
            variant,
            stop,
            process: None,
            shared: SharedMemory::new()?,
            regions: if has_transitions { Regions::for_conversations() } else { Regions::default() },
            needs_sockets: false,
            is_on_sockets: false,
            starts_anew: false,
            is_ready: false,
            setup,
            traits: 0,
            habits: 0,
            runner_is_spent: false,
            is_capturing: false,
            history: Batch::default(),
            slots: Vec::new(),
        })
    }

    /// Whether the target has one of the [`traits`].
    fn has_trait(&self, traits: u32) -> bool {
        self.traits & traits != 0
    }

    fn forks_early(&self) -> bool {
        self.setup & setup::FORK_EARLY != 0
    }

    pub(super) fn shut_down(&mut self) {
        (self.process, self.is_ready) = (None, false);
    }

    pub(super) fn warm_up(&mut self) -> Result<()> {
        self.setup |= setup::WARM_UP;
        self.spawn()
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
            self.check_feed()?;
            if self.has_trait(traits::THREADS_IN_SETUP) && !self.forks_early() {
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
        anyhow!(
            "{who}{} cannot start: {how} before its first input\n{}",
            self.launch.spec.origin.display(),
            report.trim_end()
        )
    }

    fn check_feed(&self) -> Result<()> {
        let (spec, origin) = (&self.launch.spec, self.launch.spec.origin.display());
        let is_harness = self.has_trait(traits::HARNESS) || spec.kind == BuildKind::LibFuzzer;
        ensure!(
            spec.feed.is_plain() || !is_harness,
            "@@@, --env, --terminal, --serve and --connect are for whole programs, and {origin} is a harness"
        );
        ensure!(
            spec.feed.is_plain()
                || self.has_trait(if spec.feed.endpoint.is_some() { traits::SESSIONS } else { traits::FEEDS }),
            "{origin} was built by an older Squall, which cannot give it its input in that way: rebuild it"
        );
        Ok(())
    }

    /// Fails unless a target that is to talk listens, or calls.
    pub(super) fn check_that_it_talks(&mut self) -> Result<()> {
        let Some(endpoint) = self.launch.spec.feed.endpoint.clone() else { return Ok(()) };
        let timeout = self.launch.spec.limits.timeout();
        let results =
            (self as &mut dyn Executor).run_inputs([&[][..]], &Options::within(timeout).detail(Detail::Evidence))?;
        // A server that goes into the background may be reached just before its first process exits.
        let has_left =
            !endpoint.is_client && results.outcomes[0].ending == Ending::Exited(0) && !endpoint.is_datagram();
        if self
            .process
            .as_ref()
            .and_then(|process| process.peer.as_ref())
            .is_none_or(|peer| peer.has_connected() && (!has_left || peer.has_hung_up()))
        {
            return Ok(());
        }
        let what =
            format!("{} {}", if endpoint.is_client { "call 127.0.0.1 on" } else { "listen on" }, endpoint.address);
        let why = match results.outcomes[0].ending {
            Ending::Exited(0) if !endpoint.is_client => {
                "it exited. A server has to be told to stay in the foreground".into()
            }
            Ending::Exited(status) if !endpoint.is_client && nix::unistd::geteuid().is_root() => {
                format!(
                    "it exited with status {status}. If it tries to give up being root, run Squall as an ordinary user"
                )
            }
            Ending::Exited(status) => format!("it exited with status {status}"),
            Ending::Returned | Ending::TimedOut => {
                format!("it had not after {timeout:?}. Check the address, or give a longer --timeout")
            }
            _ => format!("it crashed\n{}", results.report(0)),
        };
        let (origin, output) = (self.launch.spec.origin.display(), String::from_utf8_lossy(&results.output));
        bail!("{origin} does not {what}: {why}\n{}", output.trim_end())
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
        let (below, hits, sites) = match options.probe {
            Probe::Watch { below, hits } => (below, hits, &[][..]),
            Probe::Comparisons(sites) => (0, &[][..], sites),
            _ => Default::default(),
        };
        for (field, value) in [
            (&header.setup, self.setup),
            (&header.max_len, limits.max_len as u32),
            (&header.batch, flags),
            (&header.end, slots as u32),
            (&header.phase, phase::IDLE),
            (&header.watch_below, below as u32),
            (&header.watch_count, (hits.len() + sites.len()).min(abi::MAX_WATCHED) as u32),
        ] {
            field.store(value, Relaxed);
        }
        for field in [
            &header.next,
            &header.notices,
            &header.fault,
            &header.report_len,
            &header.hit_count,
            &header.mutated_len,
            &header.comparison_count,
        ] {
            field.store(0, Relaxed);
        }
        header.memory_limit.store(self.memory_limit(), Relaxed);
        header.files_hash.store(0, Relaxed);
        let watched = hits.iter().map(|hit| &hit.0).chain(sites);
        header.watched.iter().zip(watched).for_each(|(field, value)| field.store(*value, Relaxed));
    }

    /// The twin's limit only protects the machine: exhaustion is judged on the fast variant.
    fn memory_limit(&self) -> u64 {
        let limit = self.launch.spec.limits.memory;
        if self.variant == Variant::Fast { limit } else { limit.saturating_mul(2).saturating_add(1 << 30) }
    }

    fn await_turn(&mut self, slots: usize, options: &Options) -> Result<Verdict> {
        let memory_limit = self.memory_limit();
        let Some(process) = &mut self.process else { return Ok(Verdict::Lost) };
        let verdict = Watchdog {
            shared: &self.shared,
            process,
            stop: &self.stop,
            options,
            memory_limit,
            slots,
            talks: self.is_on_sockets && slots > 0,
        }
        .wait();
        Ok(verdict.inspect_err(|_| self.shut_down())?)
    }

    fn report(&self) -> String {
        let mut report = Vec::new();
        append(&self.shared.report, 0..self.shared.header.report_len.load(Relaxed) as usize, &mut report);
        String::from_utf8_lossy(&report).into()
    }
}

impl Executor for ForkServer {
    fn has(&self, capability: Capability) -> bool {
        let is_external = self.launch.is_foreign();
        match capability {
            Capability::Coverage => !self.launch.is_blind(),
            Capability::ComparisonLog | Capability::ReadCheck | Capability::AllocationCount => !is_external,
            Capability::LeakCheck => {
                (self.has_trait(traits::HARNESS) || is_external) && self.has_trait(traits::LEAK_SANITIZER)
            }
            Capability::Sanitizer => self.has_trait(traits::SANITIZER) || self.launch.has_own_sanitizer(),
            Capability::SeparateBuild => !is_external && self.variant == Variant::Twin,
            Capability::Faults => self.has_trait(traits::FAULTS),
            Capability::Persistent => self.has_trait(traits::HARNESS),
            Capability::ProcessReuse => {
                matches!(self.mode(), Mode::Harness | Mode::Rewind) || self.launch.spec.kind == BuildKind::LibFuzzer
            }
            Capability::AutomaticRewinding => self.mode() == Mode::Rewind && !self.rewinding.is_forced(),
            Capability::UnaskedFork => is_external && !self.starts_anew,
            Capability::CustomMutator => self.has_trait(traits::CUSTOM_MUTATOR),
            Capability::CustomCrossover => self.has_trait(traits::CUSTOM_CROSSOVER),
        }
    }

    fn run(&mut self, batch: &mut Batch, options: &Options, results: &mut Results) -> Result<()> {
        self.run_in_turns(batch, options, results)
    }

    fn mode(&self) -> Mode {
        match self.rewinding.reason() {
            _ if self.has_trait(traits::HARNESS) => Mode::Harness,
            _ if self.launch.is_foreign() && !self.launch.is_blind() => Mode::Fork,
            _ if self.forks_early() => Mode::Exec,
            Some(_) => Mode::Fork,
            None => Mode::Rewind,
        }
    }

    fn mode_reason(&self) -> Option<&str> {
        self.rewinding.reason().filter(|_| self.mode() != Mode::Harness)
    }

    fn advise(&mut self, advice: Advice) {
        match advice {
            Advice::EndProcess => self.runner_is_spent = true,
            Advice::Reload => self.shut_down(),
            Advice::CleanFiles => self.habits = self.habits.max(batch::TIDY),
            Advice::KeepFiles => self.habits = batch::KEEP_FILES,
            Advice::StrayCrash => self.rewinding.note_stray_crash(),
            Advice::StopRewinding(reason) => self.rewinding.stop(reason),
            Advice::RestartEachRun(starts_anew) => self.starts_anew = starts_anew,
        }
    }

    fn take_discoveries(&mut self) -> Discoveries {
        let file_handling = match self.habits {
            batch::TIDY => Some(Advice::CleanFiles),
            batch::KEEP_FILES => Some(Advice::KeepFiles),
            _ => None,
        };
        let mut plugins = Vec::new();
        if let Some(process) = self.process.as_ref().filter(|_| !self.launch.is_foreign()) {
            let outside = self.regions.take_new_paths().filter(|path| !path.starts_with(self.launch.build.folder()));
            plugins.extend(outside.map(|path| (path.clone(), process.reach(&path))));
        }
        Discoveries { file_handling, plugins }
    }

    fn has_left_files(&self) -> bool {
        self.habits == batch::TIDY
    }

    fn scratch_file(&mut self, name: &str) -> Result<std::fs::File> {
        self.start()?;
        let path =
            self.process.as_ref().map(|process| process.reach(&PathBuf::from("..").join(name))).unwrap_or_default();
        Ok(std::fs::File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(path)?)
    }

    fn edge_map(&self) -> EdgeMap {
        EdgeMap { first: self.regions.first_edge, limit: self.regions.end(), total: self.regions.edges() }
    }

    fn set_maximum_counts(&mut self, first_edge: usize, counts: &[u8]) {
        self.shared.max_counts.write(first_edge, counts);
    }

    fn set_hints(&mut self, hints: &[Comparison]) {
        let hints = &hints[..hints.len().min(abi::MAX_HINTS)];
        self.shared.hints.write(0, hints);
        self.shared.header.hint_count.store(hints.len() as u32, Relaxed);
    }

    fn leaks_of_setup(&mut self) -> Result<String> {
        self.start()?;
        self.prepare_turn(0, batch::FRESH | batch::CHECK_LEAKS, &Options::default());
        self.shared.hand_over();
        if !matches!(self.await_turn(0, &Options::default())?, Verdict::Done) {
            self.shut_down();
        }
        self.runner_is_spent = true;
        Ok(self.report())
    }

    fn fault_place(&self, fault: &abi::faults::Fault) -> Option<Place> {
        self.sites.place(fault)
    }

    fn describe_fault(&self, fault: &abi::faults::Fault) -> Option<Fault> {
        self.sites.describe(fault)
    }

    fn fault_sites(&self) -> Vec<[u64; 2]> {
        self.sites.all()
    }
}

fn flag(condition: bool, flag: u32) -> u32 {
    if condition { flag } else { 0 }
}
