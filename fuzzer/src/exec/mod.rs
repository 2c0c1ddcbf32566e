//! A target runs cases and returns outcomes, whichever mode is behind it.

mod batch;
pub mod debuggee;
mod executor;
pub mod external;
mod install;
mod launch;
mod output;
mod pair;
pub mod peer;
mod placement;
mod process;
mod regions;
mod rewinding;
pub mod sandbox;
mod sites;
pub mod terminal;
pub mod unwind;
mod watchdog;

pub use batch::{Batch, Ending, Incident, MAX_BATCH_BYTES, MAX_SETTLING_RUNS, Options, Outcome, Results, Watch};
pub use executor::Executor;
pub use install::{Build, install};
pub use launch::{Launch, sanitizer_environment};
pub use pair::{Answer, Pair};
pub use placement::{Layout, names_input_file, temporary_entry, with_input_file};
pub use sandbox::Sandbox;

use crate::abi::{WARM_UP_INPUT, traits};
use crate::model::{Diagnosis, Mode, Variant};
use crate::sys::Stop;
use anyhow::{Result, ensure};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A harness's first call may take this long, if it then turns out to have been its set-up.
const FIRST_CALL_LIMIT: Duration = Duration::from_secs(10);
const SLOW_FIRST_CALL: Duration = Duration::from_millis(100);
/// New processes that have to agree before rewinding is blamed for a difference.
const AUDIT_FORKS: usize = 12;

/// Both variants of one program, each in a sandbox of its own.
pub struct Target {
    pub fast: Executor,
    pub twin: Executor,
    pub launch: Arc<Launch>,
    stop: Stop,
    /// These start when they are first needed.
    pair: Option<Pair>,
    also: Vec<Target>,
}

impl Target {
    /// Fails with the target's own message if either variant cannot start.
    pub fn start(launch: Arc<Launch>, stop: &Stop) -> Result<Self> {
        let executor = |variant| Executor::new(launch.clone(), variant, stop.clone());
        let mut target = Self {
            fast: executor(Variant::Fast)?,
            twin: executor(Variant::Twin)?,
            launch,
            stop: stop.clone(),
            pair: None,
            also: Vec::new(),
        };
        target.twin.spawn()?;
        target.fast.start()?;
        if target.mode() == Mode::Harness {
            target.warm_up_if_needed()?;
        }
        target.fast.check_that_it_talks()?;
        target.brief_twin()?;
        target.twin.start()?;
        Ok(target)
    }

    /// For the search over faults. What a harness sets up on its first call is done before the search uses a process,
    /// since a fault finds its call in the twin only if a new process makes the same calls as an old one.
    pub fn start_for_faults(launch: Arc<Launch>, stop: &Stop) -> Result<Self> {
        let mut target = Self::start(launch, stop)?;
        ensure!(
            target.fast.has(traits::FAULTS),
            "faults cannot be injected into {}, because it is linked statically or was built by an older Squall. Rebuild it, \
             without -static",
            target.launch.spec.origin.display()
        );
        if target.mode() == Mode::Harness {
            let options = Options { fresh: true, ..Options::within(target.launch.spec.limits.timeout()) };
            let mut is_harmless = |variant| -> Result<bool> {
                let executor = target.variant(variant);
                Ok(executor.run_inputs([WARM_UP_INPUT], &options)?.incidents.is_empty() && !executor.has_left_files())
            };
            if is_harmless(Variant::Fast)? && is_harmless(Variant::Twin)? {
                (target.fast.warms_runners, target.twin.warms_runners) = (true, true);
            }
        }
        (target.fast.is_for_faults, target.twin.is_for_faults) = (true, true);
        Ok(target)
    }

    /// Only the fast variant, for counting edges.
    pub fn start_fast(launch: Arc<Launch>, stop: &Stop) -> Result<Executor> {
        let mut fast = Executor::new(launch, Variant::Fast, stop.clone())?;
        fast.start().map(|()| fast)
    }

    pub fn start_twin(launch: Arc<Launch>, stop: &Stop) -> Result<Executor> {
        let mut twin = Executor::new(launch, Variant::Twin, stop.clone())?;
        twin.start().map(|()| twin)
    }

    /// None unless it has a reference.
    pub fn pair(&mut self) -> Result<Option<&mut Pair>> {
        if let (None, Some(reference)) = (&self.pair, &self.launch.reference) {
            self.pair = Some(Pair::start(&self.launch, reference, &self.stop)?);
        }
        Ok(self.pair.as_mut())
    }

    /// Its further builds.
    pub fn also(&mut self) -> Result<&mut [Target]> {
        for launch in &self.launch.also[self.also.len()..] {
            self.also.push(Self::start(launch.clone(), &self.stop)?);
        }
        Ok(&mut self.also)
    }

    /// The build that has to show a bug, unless that is a further build which it does not have.
    pub fn showing(&mut self, bug: &Diagnosis) -> Result<Option<&mut Self>> {
        match &bug.build {
            Some(name) if !self.launch.is_further => {
                Ok(self.also()?.iter_mut().find(|other| other.launch.spec.name() == *name))
            }
            _ => Ok(Some(self)),
        }
    }

    pub fn variant(&mut self, variant: Variant) -> &mut Executor {
        if variant == Variant::Fast { &mut self.fast } else { &mut self.twin }
    }

    pub fn is_for_faults(&self) -> bool {
        self.fast.is_for_faults
    }

    pub fn mode(&self) -> Mode {
        self.fast.mode()
    }

    /// Why a whole program is not rewound.
    pub fn mode_reason(&self) -> Option<&str> {
        self.fast.rewinding.reason().filter(|_| self.mode() != Mode::Harness)
    }

    /// Compares an input's rewound run with its runs in new processes, and stops rewinding if they agree with each
    /// other and not with it.
    pub fn audit_rewinding(&mut self, input: &[u8]) -> Result<()> {
        // A new process has real sockets, with other edges and another end.
        if self.mode() != Mode::Rewind || self.fast.rewinding.is_forced() || self.launch.spec.feed.endpoint.is_some() {
            return Ok(());
        }
        let timeout = self.launch.spec.limits.timeout();
        // How often a loop turns may depend on an address, so only the sets of edges are compared.
        let mut run = |fresh, times| -> Result<Vec<_>> {
            let results = self
                .fast
                .run_inputs(std::iter::repeat_n(input, times), &Options { fresh, ..Options::within(timeout) })?;
            let in_time = results.outcomes.iter().filter(|outcome| outcome.ending != Ending::TimedOut);
            Ok(in_time.map(|outcome| (outcome.ending, outcome.pattern)).collect())
        };
        let mut runs = run(false, 2)?;
        runs.extend(run(true, 1)?);
        if runs.iter().all(|other| *other == runs[0]) {
            return Ok(());
        }
        // Edges that vary by chance must not decide it.
        let forked = run(true, AUDIT_FORKS)?;
        if forked.len() == AUDIT_FORKS && forked.iter().all(|other| Some(other) == runs.last()) {
            for executor in [&mut self.fast, &mut self.twin] {
                executor.rewinding.stop("an input took other edges when rewound than in a new process");
            }
        }
        Ok(())
    }

    /// Some harnesses set themselves up on their first call. That call is made once, before the fork server starts.
    fn warm_up_if_needed(&mut self) -> Result<()> {
        let timeout = FIRST_CALL_LIMIT.max(self.launch.spec.limits.timeout());
        let mut time = || -> Result<Option<Duration>> {
            let start = Instant::now();
            let results = self.fast.run_inputs([WARM_UP_INPUT], &Options::within(timeout))?;
            Ok(results.incidents.is_empty().then(|| start.elapsed()))
        };
        if let Some(first) = time()?.filter(|&first| first > SLOW_FIRST_CALL)
            && time()?.is_some_and(|second| second < first / 10)
        {
            self.twin.warm_up()?;
            self.fast.warm_up()?;
            self.fast.start()?;
        }
        self.fast.end_runner();
        Ok(())
    }

    /// Tells the twin what the fast variant has shown: that it leaves files, and which plug-ins it loads. Those are
    /// copied into the build, so that the twin loads their twins. Returns whether there were any.
    pub fn brief_twin(&mut self) -> Result<bool> {
        self.twin.learn_habits_from(&self.fast);
        if self.launch.is_foreign() {
            return Ok(false);
        }
        let mut has_new = false;
        for (name, path) in self.fast.take_new_plugins() {
            if self.launch.build.add_plugin(&name, &path)? {
                self.twin.shut_down();
                has_new = true;
            }
        }
        Ok(has_new)
    }
}
