//! The life of the server: starting it, checking what it announces, and replacing it when it is lost.

use super::process::Process;
use super::protocol::Channel;
use super::regions::Regions;
use super::watchdog::{Handback, SETUP_LIMIT, Watchdog};
use crate::abi::{self, setup, traits};
use crate::exec::backend::{self, Backend};
use crate::exec::{Capability, Launch, Options};
use crate::model::{Mode, Variant};
use crate::sys::Stop;
use anyhow::{Context, Result, anyhow, ensure};
use std::path::PathBuf;
use std::sync::Arc;

pub struct Server {
    pub launch: Arc<Launch>,
    pub variant: Variant,
    pub stop: Stop,
    backend: Box<dyn Backend>,
    /// This is declared before the channel so that the target has ended by the time that the memory is unmapped.
    process: Option<Process>,
    pub channel: Channel,
    /// The process has finished its set-up, and is waiting for a turn.
    is_ready: bool,
    /// The [`traits`] flags that the last process announced.
    traits: u32,
}

impl Server {
    pub fn new(launch: Arc<Launch>, variant: Variant, stop: Stop) -> Result<Self> {
        let backend = backend::choose(&launch, variant);
        let counts_transitions =
            launch.spec.feed.endpoint.is_some() && variant == Variant::Fast && backend.has(Capability::Coverage, 0);
        let regions = if counts_transitions { Regions::for_sessions() } else { Regions::default() };
        let channel = Channel::new(&launch, variant, regions)?;
        Ok(Self { launch, variant, stop, backend, process: None, channel, is_ready: false, traits: 0 })
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.backend.has(capability, self.traits)
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Whether each runner is forked before the target's set-up, and so has to repeat it.
    pub fn forks_early(&self) -> bool {
        self.channel.setup & setup::FORK_EARLY != 0
    }

    /// How runs are kept apart. Returns None if the client may choose between rewinding and forking.
    pub fn fixed_mode(&self) -> Option<Mode> {
        if self.has(Capability::Persistent) {
            return Some(Mode::Harness);
        }
        self.backend.fixed_mode().or(self.forks_early().then_some(Mode::Exec))
    }

    pub fn process(&mut self) -> Result<&mut Process> {
        self.process.as_mut().context("the target is not running")
    }

    pub fn shut_down(&mut self) {
        (self.process, self.is_ready) = (None, false);
    }

    /// Starts a new process without waiting for it.
    pub fn spawn(&mut self) -> Result<()> {
        self.shut_down();
        self.channel.prepare_start();
        self.process = Some(Process::spawn(&self.launch, self.variant, &*self.backend, &self.channel.shared)?);
        Ok(())
    }

    /// Starts a new process that calls its harness once before it forks any runner.
    pub fn spawn_warm(&mut self) -> Result<()> {
        self.channel.setup |= setup::WARM_UP;
        self.spawn()
    }

    /// Starts a process unless one has been spawned, and waits until it is ready.
    pub fn start(&mut self) -> Result<()> {
        while !self.is_ready {
            if self.process.is_none() {
                self.spawn()?;
            }
            let handback = self.await_turn(0, &Options::default())?;
            let (version, traits) = self.channel.greeting();
            ensure!(
                version == 0 || version == abi::VERSION,
                "{} was built by another version of Squall: rebuild it",
                self.launch.spec.origin.display()
            );
            if !matches!(handback, Handback::Done) {
                return Err(self.start_error());
            }
            self.traits = traits;
            self.channel.update_regions(false)?;
            self.check_feed()?;
            // A fork would lose the threads, so the runners have to be forked before the set-up starts them.
            if traits & traits::THREADS_IN_SETUP != 0 && !self.forks_early() {
                self.channel.setup |= setup::FORK_EARLY;
                self.shut_down();
            } else {
                self.is_ready = true;
            }
        }
        Ok(())
    }

    /// Shuts down a process whose set-up has failed, and explains the failure in the target's own words.
    pub fn start_error(&mut self) -> anyhow::Error {
        let who = if self.variant == Variant::Fast { "" } else { "the sanitizer twin of " };
        let status = self.process.as_mut().and_then(Process::exit_status);
        let output = self.process.as_mut().map(Process::take_output).unwrap_or_default();
        let report = if output.is_empty() { self.channel.report() } else { String::from_utf8_lossy(&output).into() };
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
        let is_harness = self.has(Capability::Persistent) || self.launch.properties().has_own_driver;
        ensure!(
            self.launch.spec.feed.is_plain() || !is_harness,
            "@@@, --env, --terminal, --serve and --connect are for whole programs, and {} is a harness",
            self.launch.spec.origin.display()
        );
        Ok(())
    }

    /// Hands over the first `slots` requests in the channel, with these [`batch`](abi::batch) flags, and waits until the
    /// turn has ended.
    pub fn take_turn(&mut self, slots: usize, flags: u32, options: &Options) -> Result<Handback> {
        self.channel.begin_turn(slots, flags, options.probe);
        self.await_turn(slots, options)
    }

    fn await_turn(&mut self, slots: usize, options: &Options) -> Result<Handback> {
        let Some(process) = &mut self.process else { return Ok(Handback::Lost) };
        let Channel { shared, memory_limit, .. } = &self.channel;
        let handback =
            Watchdog { shared, process, stop: &self.stop, options, memory_limit: *memory_limit, slots }.wait();
        Ok(handback.inspect_err(|_| self.shut_down())?)
    }

    /// Lists the objects that the target has loaded from outside its build since the last call. Each comes with the
    /// target's path for it, and then the engine's.
    pub fn take_new_plugins(&mut self) -> Vec<(PathBuf, PathBuf)> {
        let Some(process) = &self.process else { return Vec::new() };
        let new = self.channel.regions.take_new_paths();
        let outside = new.filter(|path| !path.starts_with(self.launch.build.folder()));
        outside.map(|path| (path.clone(), process.reach(&path))).collect()
    }
}
