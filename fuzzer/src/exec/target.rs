//! The builds of one target, each behind an executor.

use super::{
    Advice, Batch, Capability, Ending, Executor, Launch, Options, Outcome, Pair, Probe, Results, Until, fork_server,
};
use crate::model::{Diagnosis, Mode, Variant};
use crate::symbols::stack::is_library;
use crate::sys::Stop;
use anyhow::Result;
use std::collections::BTreeSet;
use std::sync::Arc;

/// This many new processes have to agree with each other before rewinding is blamed for a difference.
const AUDIT_FORKS: usize = 12;

/// Both variants of one program, each in a sandbox of its own.
pub struct Target {
    pub fast: Box<dyn Executor>,
    pub twin: Box<dyn Executor>,
    pub launch: Arc<Launch>,
    stop: Stop,
    is_for_faults: bool,
    /// The reference and the further builds are started when they are first needed.
    pair: Option<Pair>,
    also: Vec<Target>,
}

impl Target {
    pub(super) fn new(fast: Box<dyn Executor>, twin: Box<dyn Executor>, launch: Arc<Launch>, stop: &Stop) -> Self {
        Self { fast, twin, launch, stop: stop.clone(), is_for_faults: false, pair: None, also: Vec::new() }
    }

    /// Fails with the target's own message if either variant cannot start.
    pub fn start(launch: Arc<Launch>, stop: &Stop) -> Result<Self> {
        let [fast, twin] = fork_server::start_both(&launch, stop)?;
        Ok(Self::new(fast, twin, launch, stop))
    }

    /// Starts a target for the search over faults. Fails if faults cannot be injected into it.
    pub fn start_for_faults(launch: Arc<Launch>, stop: &Stop) -> Result<Self> {
        let [fast, twin] = fork_server::start_both_for_faults(&launch, stop)?;
        Ok(Self { is_for_faults: true, ..Self::new(fast, twin, launch, stop) })
    }

    /// Starts only the fast variant, for counting edges.
    pub fn start_fast(launch: Arc<Launch>, stop: &Stop) -> Result<Box<dyn Executor>> {
        fork_server::start_one(&launch, Variant::Fast, stop)
    }

    pub fn start_twin(launch: Arc<Launch>, stop: &Stop) -> Result<Box<dyn Executor>> {
        fork_server::start_one(&launch, Variant::Twin, stop)
    }

    /// The target together with its reference, or None if it has no reference.
    pub fn pair(&mut self) -> Result<Option<&mut Pair>> {
        if let (None, Some(reference)) = (&self.pair, &self.launch.reference) {
            self.pair = Some(Pair::start(&self.launch, reference, &self.stop)?);
        }
        Ok(self.pair.as_mut())
    }

    /// The target's further builds.
    pub fn also(&mut self) -> Result<&mut [Target]> {
        for launch in &self.launch.also[self.also.len()..] {
            self.also.push(Self::start(launch.clone(), &self.stop)?);
        }
        Ok(&mut self.also)
    }

    /// The build in which a bug shows. Returns None if that is a further build which the target no longer has.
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

    /// Whether the target was started for the search over faults.
    pub fn is_for_faults(&self) -> bool {
        self.is_for_faults
    }

    pub fn mode(&self) -> Mode {
        self.fast.mode()
    }

    /// Compares an input's rewound run with its runs in new processes, and stops rewinding if the new processes agree
    /// with each other and not with the rewound run.
    pub fn audit_rewinding(&mut self, input: &[u8]) -> Result<()> {
        // A session cannot be compared, because a new process has real sockets, which give other edges and another end.
        if !self.fast.has(Capability::AutomaticRewinding) || self.launch.spec.feed.endpoint.is_some() {
            return Ok(());
        }
        let timeout = self.launch.spec.limits.timeout();
        let mut run = |fresh, times| -> Result<Results> {
            let (mut batch, mut results) = (Batch::from_iter(std::iter::repeat_n(input, times)), Results::default());
            (0..times).for_each(|slot| batch.want_hits(slot));
            self.fast.run(&mut batch, &Options::within(timeout).fresh_if(fresh), &mut results).map(|()| results)
        };
        // How often a loop turns may depend on an address, so only the sets of edges are compared.
        let summaries = |results: &Results| {
            let in_time = results.outcomes.iter().filter(|outcome| outcome.ending != Ending::TimedOut);
            Vec::from_iter(in_time.map(|outcome| (outcome.ending, outcome.pattern)))
        };
        let (rewound, fresh) = (run(false, 2)?, run(true, 1)?);
        let runs = [summaries(&rewound), summaries(&fresh)].concat();
        if runs.iter().all(|other| *other == runs[0]) {
            return Ok(());
        }
        // Edges that vary by chance must not be blamed on rewinding.
        let forked = summaries(&run(true, AUDIT_FORKS)?);
        if forked.len() == AUDIT_FORKS && forked.iter().all(|other| Some(other) == runs.last()) {
            let place = self.first_difference(&rewound, &fresh).map(|place| format!(", first in {place}"));
            let reason =
                format!("an input took other edges when rewound than in a new process{}", place.unwrap_or_default());
            for executor in [&mut self.fast, &mut self.twin] {
                executor.advise(Advice::StopRewinding(reason.clone()));
            }
        }
        Ok(())
    }

    /// Where in the target's own source the rewound runs began to differ from the fresh run, if its build can tell.
    fn first_difference(&self, rewound: &Results, fresh: &Results) -> Option<String> {
        let edges = |results: &Results, slot| BTreeSet::from_iter(results.hits(slot).iter().map(|hit| hit.edge()));
        let different = (0..rewound.outcomes.len()).flat_map(|slot| &edges(rewound, slot) ^ &edges(fresh, 0));
        let index = self.fast.edge_index();
        let symbols = index.locate(index.earliest(&different.collect())?, &mut self.launch.build.symbolizer())?;
        let frame = &symbols.iter().find(|symbol| !is_library(symbol)).or(symbols.first())?.frame;
        Some(format!("{} at {}", frame.name(), frame.short_place()?))
    }

    /// Whether a whole program ends without reading any of these inputs. A file system may not record reads, so the
    /// edges also have to show that the inputs made no difference. Returns false if the executor cannot tell.
    pub fn ignores_inputs(&mut self, inputs: &[&[u8]]) -> Result<bool> {
        if self.fast.has(Capability::Persistent)
            || !self.fast.has(Capability::ReadCheck)
            || !self.launch.spec.feed.is_plain()
        {
            return Ok(false);
        }
        let options =
            Options::within(self.launch.spec.limits.timeout()).probe(Probe::InputRead).until(Until::Interrupted);
        let outcomes = self.fast.run_inputs(inputs.iter().copied(), &options)?.outcomes;
        let is_ignored = |outcome: &Outcome| !outcome.read_input() && outcome.pattern == outcomes[0].pattern;
        Ok(!outcomes.is_empty() && outcomes.iter().all(is_ignored))
    }

    /// Tells the twin what the fast variant has shown. Returns whether the twin has new plug-ins to load.
    pub fn brief_twin(&mut self) -> Result<bool> {
        fork_server::brief_twin(&self.launch, &mut *self.fast, &mut *self.twin)
    }
}
