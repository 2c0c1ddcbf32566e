//! An executor for unit tests. A closure stands for the target, so no compiler and no process is needed.

use super::{
    Advice, Batch, Capability, EdgeMap, Ending, Executor, Incident, Launch, Options, Outcome, Probe, Results, Sandbox,
    Target, Until,
};
use crate::abi::{Comparison, Hit, Span, result};
use crate::model::{Mode, TargetSpec};
use anyhow::Result;
use std::path::Path;
use std::sync::{Arc, Mutex};

const EDGES: usize = 256;

/// What the closure is told about one run.
pub struct FakeRun<'a> {
    pub input: &'a [u8],
    /// What the same process ran before. It is empty unless the executor is [`Capability::Persistent`].
    pub history: &'a Batch,
    /// How many runs this executor has made before this one.
    pub number: usize,
}

/// What the closure says that a run did.
#[derive(Clone)]
pub struct Behaviour {
    pub ending: Ending,
    /// An edge that is listed twice was taken twice.
    pub edges: Vec<usize>,
    pub comparisons: Vec<Comparison>,
    /// In the sanitizers' format.
    pub report: String,
}

impl Behaviour {
    pub fn passes(edges: impl IntoIterator<Item = usize>) -> Self {
        let edges = Vec::from_iter(edges);
        Self { ending: Ending::Returned, edges, comparisons: Vec::new(), report: String::new() }
    }

    pub fn fails(ending: Ending, report: impl Into<String>) -> Self {
        Self { ending, report: report.into(), ..Self::passes([]) }
    }
}

/// What a test can see of a fake executor after it has given it away.
#[derive(Default)]
pub struct Journal {
    pub inputs: Vec<Vec<u8>>,
    pub advice: Vec<Advice>,
}

pub struct FakeExecutor {
    capabilities: Vec<Capability>,
    program: Box<dyn FnMut(FakeRun) -> Behaviour + Send>,
    maximum_counts: Vec<u8>,
    history: Batch,
    pub journal: Arc<Mutex<Journal>>,
}

impl FakeExecutor {
    pub fn new(capabilities: &[Capability], program: impl FnMut(FakeRun) -> Behaviour + Send + 'static) -> Self {
        Self {
            capabilities: capabilities.into(),
            program: Box::new(program),
            maximum_counts: vec![0; EDGES],
            history: Batch::default(),
            journal: Arc::default(),
        }
    }

    /// Makes a target with this as its fast variant. `folder` stands for the folder of builds.
    pub fn with_twin(self, twin: Self, folder: &Path) -> Target {
        let spec = TargetSpec { origin: Path::new("fake").to_path_buf().into(), ..TargetSpec::default() };
        let launch = Arc::new(Launch::new(spec, folder, Sandbox::Namespaces));
        Target::new(Box::new(self), Box::new(twin), launch, &Default::default())
    }

    fn observe(&self, behaviour: &Behaviour, input: &[u8], options: &Options, results: &mut Results) -> Outcome {
        let mut edges = behaviour.edges.clone();
        edges.sort_unstable();
        let hits = Vec::from_iter(edges.chunk_by(usize::eq).map(|same| Hit::new(same[0], same.len() as u8)));
        let is_new = hits.iter().any(|hit| hit.count() > self.maximum_counts[hit.edge()]);
        let reaches =
            |wanted: &Hit| hits.iter().any(|hit| hit.edge() == wanted.edge() && hit.count() >= wanted.count());
        let kept_watched =
            matches!(options.probe, Probe::Watch { below, hits } if input.len() < below && hits.iter().all(reaches));
        let span = if let Probe::Comparisons(_) = options.probe {
            results.comparisons.extend(&behaviour.comparisons);
            Span::new(results.comparisons.len() - behaviour.comparisons.len(), behaviour.comparisons.len())
        } else {
            results.hits.extend(&hits);
            Span::new(results.hits.len() - hits.len(), hits.len())
        };
        edges.dedup();
        Outcome {
            ending: behaviour.ending,
            uneventful: behaviour.ending.is_ordinary(self.has(Capability::Persistent)) && behaviour.report.is_empty(),
            was_forked: false,
            flags: if is_new { result::NEW } else { 0 } | if kept_watched { result::KEPT_WATCHED } else { 0 },
            cost: behaviour.edges.len() as u32,
            pattern: std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, &edges) as u32,
            hits: span,
        }
    }
}

impl Executor for FakeExecutor {
    fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    fn run(&mut self, batch: &mut Batch, options: &Options, results: &mut Results) -> Result<()> {
        results.clear();
        if options.needs_new_process() {
            self.history.clear();
        }
        for (slot, input) in batch.inputs().enumerate() {
            let mut journal = self.journal.lock().unwrap();
            let behaviour = (self.program)(FakeRun { input, history: &self.history, number: journal.inputs.len() });
            journal.inputs.push(input.into());
            let outcome = self.observe(&behaviour, input, options, results);
            results.outcomes.push(outcome);
            if !outcome.uneventful {
                results.incidents.push(Incident {
                    slot,
                    report: behaviour.report,
                    history: std::mem::take(&mut self.history),
                });
                if matches!(options.until, Until::Incident | Until::IncidentInGroup) {
                    break;
                }
            } else if self.has(Capability::Persistent) {
                self.history.push(input);
            }
        }
        Ok(())
    }

    fn mode(&self) -> Mode {
        if self.has(Capability::Persistent) { Mode::Harness } else { Mode::Fork }
    }

    fn advise(&mut self, advice: Advice) {
        self.journal.lock().unwrap().advice.push(advice);
    }

    fn edge_map(&self) -> EdgeMap {
        EdgeMap { first: 0, limit: EDGES, total: EDGES }
    }

    fn set_maximum_counts(&mut self, first_edge: usize, counts: &[u8]) {
        self.maximum_counts[first_edge..][..counts.len()].copy_from_slice(counts);
    }
}
