//! The executor itself, which hands each request to the part that it concerns.

use super::faults::Faults;
use super::rewinding::Rewinding;
use super::runner::{FileHandling, Runner};
use super::server::Server;
use super::watchdog::Handback;
use crate::abi::{self, Comparison, batch};
use crate::exec::{Advice, Batch, Capability, Discoveries, EdgeMap, Executor, Launch, Options, Results};
use crate::fault::Place;
use crate::model::{Fault, Mode, Variant};
use crate::symbols::EdgeIndex;
use crate::sys::Stop;
use anyhow::Result;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

/// Runs one variant of a target.
pub struct ForkServer {
    pub(super) server: Server,
    pub(super) runner: Runner,
    pub(super) faults: Faults,
    pub(super) rewinding: Rewinding,
}

impl ForkServer {
    /// Starts no process yet.
    pub(super) fn new(launch: &Arc<Launch>, variant: Variant, stop: &Stop) -> Result<Self> {
        launch.check_endpoint()?;
        let mut rewinding = Rewinding::new(launch.mode);
        if launch.spec.feed.terminal {
            rewinding.stop("it runs on a terminal");
        }
        Ok(Self {
            server: Server::new(launch.clone(), variant, stop.clone())?,
            runner: Runner::default(),
            faults: Faults::new(launch.clone(), variant),
            rewinding,
        })
    }

    /// Starts the server if need be, and waits until it is ready.
    pub(super) fn start(&mut self) -> Result<()> {
        if !self.server.is_ready() {
            self.server.start()?;
            self.runner.forget_history();
            // If `--mode` asked for the early fork, that is the reason already.
            if self.server.forks_early() {
                self.rewinding.stop("it starts threads before `main`");
            }
        }
        Ok(())
    }
}

impl Executor for ForkServer {
    fn has(&self, capability: Capability) -> bool {
        let is_offered = self.server.has(capability);
        match capability {
            Capability::ProcessReuse => is_offered || matches!(self.mode(), Mode::Harness | Mode::Rewind),
            Capability::AutomaticRewinding => self.mode() == Mode::Rewind && !self.rewinding.is_forced(),
            Capability::UnaskedFork => is_offered && !self.runner.restarts_program,
            _ => is_offered,
        }
    }

    fn run(&mut self, batch: &mut Batch, options: &Options, results: &mut Results) -> Result<()> {
        self.run_in_turns(batch, options, results)
    }

    fn mode(&self) -> Mode {
        self.server.fixed_mode().unwrap_or(if self.rewinding.reason().is_some() { Mode::Fork } else { Mode::Rewind })
    }

    fn mode_reason(&self) -> Option<&str> {
        self.rewinding.reason().filter(|_| self.mode() != Mode::Harness)
    }

    fn advise(&mut self, advice: Advice) {
        match advice {
            Advice::EndProcess => self.runner.retire(),
            Advice::Reload => self.server.shut_down(),
            Advice::CleanFiles => self.runner.handle_files(FileHandling::Clean),
            Advice::KeepFiles => self.runner.handle_files(FileHandling::Keep),
            Advice::StrayCrash => self.rewinding.note_stray_crash(),
            Advice::StopRewinding(reason) => self.rewinding.stop(reason),
            Advice::RestartEachRun(restarts) => self.runner.restarts_program = restarts,
        }
    }

    fn take_discoveries(&mut self) -> Discoveries {
        let file_handling = match self.runner.file_handling() {
            FileHandling::Unknown => None,
            FileHandling::Clean => Some(Advice::CleanFiles),
            FileHandling::Keep => Some(Advice::KeepFiles),
        };
        Discoveries { file_handling, plugins: self.server.take_new_plugins() }
    }

    fn has_left_files(&self) -> bool {
        self.runner.file_handling() == FileHandling::Clean
    }

    fn scratch_file(&mut self, name: &str) -> Result<File> {
        self.start()?;
        let path = self.server.process()?.reach(&Path::new("..").join(name));
        Ok(File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(path)?)
    }

    fn edge_map(&self) -> EdgeMap {
        self.server.channel.regions.edge_map()
    }

    fn edge_index(&self) -> EdgeIndex {
        self.server.channel.regions.edge_index(&self.server.launch.build)
    }

    fn set_maximum_counts(&mut self, first_edge: usize, counts: &[u8]) {
        self.server.channel.shared.max_counts.write(first_edge, counts);
    }

    fn set_hints(&mut self, hints: &[Comparison]) {
        self.server.channel.set_hints(hints);
    }

    fn leaks_of_setup(&mut self) -> Result<String> {
        self.start()?;
        if !matches!(self.server.take_turn(0, batch::FRESH | batch::CHECK_LEAKS, &Options::default())?, Handback::Done)
        {
            self.server.shut_down();
        }
        self.runner.retire();
        Ok(self.server.channel.report())
    }

    fn fault_place(&self, fault: &abi::faults::Fault) -> Option<Place> {
        self.faults.sites.place(fault)
    }

    fn describe_fault(&self, fault: &abi::faults::Fault) -> Option<Fault> {
        self.faults.sites.describe(fault)
    }

    fn fault_sites(&self) -> Vec<[u64; 2]> {
        self.faults.sites.all()
    }
}
