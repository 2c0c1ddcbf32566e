//! The builds of one target, each behind an executor.

use super::fork_server::ForkServer;
use super::{Advice, Capability, Ending, Executor, Launch, Options, Pair};
use crate::abi::WARM_UP_INPUT;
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
    pub fast: Box<dyn Executor>,
    pub twin: Box<dyn Executor>,
    pub launch: Arc<Launch>,
    stop: Stop,
    is_for_faults: bool,
    /// These start when they are first needed.
    pair: Option<Pair>,
    also: Vec<Target>,
}

impl Target {
    pub(super) fn new(fast: Box<dyn Executor>, twin: Box<dyn Executor>, launch: Arc<Launch>, stop: &Stop) -> Self {
        Self { fast, twin, launch, stop: stop.clone(), is_for_faults: false, pair: None, also: Vec::new() }
    }

    /// Fails with the target's own message if either variant cannot start.
    pub fn start(launch: Arc<Launch>, stop: &Stop) -> Result<Self> {
        let [fast, twin] = start_both(&launch, stop)?;
        Ok(Self::new(Box::new(fast), Box::new(twin), launch, stop))
    }

    /// For the search over faults. What a harness sets up on its first call is done before the search uses a process,
    /// since a fault finds its call in the twin only if a new process makes the same calls as an old one.
    pub fn start_for_faults(launch: Arc<Launch>, stop: &Stop) -> Result<Self> {
        let [mut fast, mut twin] = start_both(&launch, stop)?;
        ensure!(
            fast.has(Capability::Faults),
            "faults cannot be injected into {}, because it is linked statically. Rebuild it, without -static",
            launch.spec.origin.display()
        );
        if fast.has(Capability::Persistent) {
            let options = Options::within(launch.spec.limits.timeout()).fresh();
            let is_harmless = |executor: &mut dyn Executor| -> Result<bool> {
                Ok(executor.run_inputs([WARM_UP_INPUT], &options)?.incidents.is_empty() && !executor.has_left_files())
            };
            if is_harmless(&mut fast)? && is_harmless(&mut twin)? {
                (fast.warms_runners, twin.warms_runners) = (true, true);
            }
        }
        (fast.is_for_faults, twin.is_for_faults) = (true, true);
        Ok(Self { is_for_faults: true, ..Self::new(Box::new(fast), Box::new(twin), launch, stop) })
    }

    /// Only the fast variant, for counting edges.
    pub fn start_fast(launch: Arc<Launch>, stop: &Stop) -> Result<Box<dyn Executor>> {
        start_one(launch, Variant::Fast, stop)
    }

    pub fn start_twin(launch: Arc<Launch>, stop: &Stop) -> Result<Box<dyn Executor>> {
        start_one(launch, Variant::Twin, stop)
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

    pub fn variant(&mut self, variant: Variant) -> &mut dyn Executor {
        if variant == Variant::Fast { &mut *self.fast } else { &mut *self.twin }
    }

    /// Whether the twin can see errors that the fast variant cannot.
    pub fn has_sanitizer_twin(&self) -> bool {
        self.twin.has(Capability::SeparateBuild) && self.twin.has(Capability::Sanitizer)
    }

    /// Whether it was started for the search over faults.
    pub fn is_for_faults(&self) -> bool {
        self.is_for_faults
    }

    pub fn mode(&self) -> Mode {
        self.fast.mode()
    }

    /// Compares an input's rewound run with its runs in new processes, and stops rewinding if they agree with each
    /// other and not with it.
    pub fn audit_rewinding(&mut self, input: &[u8]) -> Result<()> {
        // A new process has real sockets, with other edges and another end.
        if !self.fast.has(Capability::AutomaticRewinding) || self.launch.spec.feed.endpoint.is_some() {
            return Ok(());
        }
        let timeout = self.launch.spec.limits.timeout();
        // How often a loop turns may depend on an address, so only the sets of edges are compared.
        let mut run = |fresh, times| -> Result<Vec<_>> {
            let results =
                self.fast.run_inputs(std::iter::repeat_n(input, times), &Options::within(timeout).fresh_if(fresh))?;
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
                executor.advise(Advice::StopRewinding("an input took other edges when rewound than in a new process"));
            }
        }
        Ok(())
    }

    /// Tells the twin what the fast variant has shown. Returns whether the twin has new plug-ins to load.
    pub fn brief_twin(&mut self) -> Result<bool> {
        brief_twin(&self.launch, &mut *self.fast, &mut *self.twin)
    }
}

fn start_one(launch: Arc<Launch>, variant: Variant, stop: &Stop) -> Result<Box<dyn Executor>> {
    let mut server = ForkServer::new(launch, variant, stop.clone())?;
    server.start()?;
    Ok(Box::new(server))
}

fn start_both(launch: &Arc<Launch>, stop: &Stop) -> Result<[ForkServer; 2]> {
    let server = |variant| ForkServer::new(launch.clone(), variant, stop.clone());
    let (mut fast, mut twin) = (server(Variant::Fast)?, server(Variant::Twin)?);
    twin.spawn()?;
    fast.start()?;
    if fast.has(Capability::Persistent) {
        if sets_up_on_first_call(launch, &mut fast)? {
            twin.warm_up()?;
            fast.warm_up()?;
            fast.start()?;
        }
        fast.advise(Advice::EndProcess);
    }
    fast.check_that_it_talks()?;
    brief_twin(launch, &mut fast, &mut twin)?;
    twin.start()?;
    Ok([fast, twin])
}

/// Some harnesses set themselves up on their first call. That call is then made once, before the fork server starts.
fn sets_up_on_first_call(launch: &Launch, fast: &mut dyn Executor) -> Result<bool> {
    let timeout = FIRST_CALL_LIMIT.max(launch.spec.limits.timeout());
    let mut time = || -> Result<Option<Duration>> {
        let start = Instant::now();
        let results = fast.run_inputs([WARM_UP_INPUT], &Options::within(timeout))?;
        Ok(results.incidents.is_empty().then(|| start.elapsed()))
    };
    let Some(first) = time()?.filter(|&first| first > SLOW_FIRST_CALL) else { return Ok(false) };
    Ok(time()?.is_some_and(|second| second < first / 10))
}

/// The fast variant shows whether the target leaves files, and which plug-ins it loads. The plug-ins are copied into the
/// build, so that the twin loads their twins. Returns whether there were any.
fn brief_twin(launch: &Launch, fast: &mut dyn Executor, twin: &mut dyn Executor) -> Result<bool> {
    let (discoveries, mut has_new) = (fast.take_discoveries(), false);
    if let Some(advice) = discoveries.file_handling {
        twin.advise(advice);
    }
    for (name, path) in discoveries.plugins {
        if launch.build.add_plugin(&name, &path)? {
            twin.advise(Advice::Reload);
            has_new = true;
        }
    }
    Ok(has_new)
}
