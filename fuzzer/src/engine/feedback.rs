//! Decides which cases join the corpus, and tells the other workers and the store about them.

use super::corpus::{Entry, difference};
use super::coverage::Feature;
use super::exchange::Exchange;
use super::origin::Origin;
use super::state::State;
use crate::abi::Hit;
use crate::model::Case;
use libafl::Error;
use libafl::corpus::Testcase;
use libafl::executors::ExitKind;
use libafl::feedbacks::{Feedback, StateInitializer};
use libafl::observers::Observer;
use libafl_bolts::Named;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// A seed that crashes or is rejected can still be a start, so such seeds are kept until the corpus has this many entries.
const MAX_FAILED_SEEDS: usize = 64;
/// A piece of up to this many bytes that led to a new edge becomes a token.
const MAX_LEARNED_TOKEN: usize = 16;

/// What the feedback is told about one case.
pub struct RunSummary {
    pub origin: Origin,
    /// The run ended without an incident, and the harness did not reject the input.
    pub is_accepted: bool,
    pub novelty: Novelty,
    pub cost: u64,
    /// How long a run of the case takes. It is zero if the case was not timed.
    pub time: Duration,
}

pub enum Novelty {
    None,
    /// The edges of a run that was new, and of two further runs of its case.
    Checked(Vec<Hit>, [Vec<Hit>; 2]),
    /// The edges of a run that was new. The target is slow and has been steady, so the case did not run again.
    Trusted(Vec<Hit>),
}

/// Carries a [`RunSummary`] to the feedback in the way that LibAFL expects.
#[derive(Default, Serialize, Deserialize)]
pub struct RunObserver {
    #[serde(skip)]
    pub summary: Option<RunSummary>,
}

pub type Observers = (RunObserver, ());

impl Named for RunObserver {
    fn name(&self) -> &Cow<'static, str> {
        &Cow::Borrowed("run")
    }
}

impl Observer<Case, State> for RunObserver {}

pub struct CoverageFeedback {
    exchange: Arc<Exchange>,
    worker: usize,
    /// Without coverage no mutation is ever kept, so the seeds are all that there is to mutate.
    has_coverage: bool,
    /// Those of the case that was judged last.
    features: Vec<Feature>,
}

impl CoverageFeedback {
    pub fn new(exchange: Arc<Exchange>, worker: usize, has_coverage: bool) -> Self {
        Self { exchange, worker, has_coverage, features: Vec::new() }
    }

    fn keeps_without_features(&self, summary: &RunSummary, state: &State) -> bool {
        match summary.origin {
            Origin::Mutation(_) | Origin::Rerun(_) => false,
            Origin::FallbackSeed => true,
            Origin::Seed if !summary.is_accepted && state.entries.len() < MAX_FAILED_SEEDS => true,
            _ => !self.has_coverage,
        }
    }

    fn publish(&self, case: &Case, entry: &Entry, origin: &Origin) {
        let is_only_start = !self.has_coverage && matches!(origin, Origin::Seed | Origin::Corpus | Origin::Suggested);
        if (!entry.features.is_empty() || is_only_start) && !origin.is_other_worker() {
            let is_saved = matches!(origin, Origin::Corpus | Origin::Backlog);
            self.exchange.publish(self.worker, case, is_saved);
        }
    }
}

impl Named for CoverageFeedback {
    fn name(&self) -> &Cow<'static, str> {
        &Cow::Borrowed("coverage")
    }
}

impl StateInitializer<State> for CoverageFeedback {}

impl<EM> Feedback<EM, Case, Observers, State> for CoverageFeedback {
    fn is_interesting(
        &mut self,
        state: &mut State,
        _: &mut EM,
        _: &Case,
        (RunObserver { summary }, ()): &Observers,
        _: &ExitKind,
    ) -> Result<bool, Error> {
        let Some(summary) = summary else { return Ok(false) };
        self.features = match &summary.novelty {
            Novelty::None => Vec::new(),
            Novelty::Checked(first, [second, third]) => state.coverage.admit_checked(first, [second, third]),
            Novelty::Trusted(hits) => state.coverage.admit(hits, [hits; 2]),
        };
        Ok(!self.features.is_empty() || self.keeps_without_features(summary, state))
    }

    fn append_metadata(
        &mut self,
        state: &mut State,
        _: &mut EM,
        (RunObserver { summary }, ()): &Observers,
        testcase: &mut Testcase<Case>,
    ) -> Result<(), Error> {
        let (Some(RunSummary { origin, cost, time, .. }), Some(case)) = (summary, testcase.input()) else {
            return Err(Error::illegal_state("a case has to run before it joins the corpus"));
        };
        let changed = origin.parent().map_or(0..case.input.len(), |parent| difference(&parent.input, &case.input));
        let input = Rc::<[u8]>::from(&case.input[..]);
        state.vocabulary.inputs.push(input.clone());
        let entry = Entry::new(input, std::mem::take(&mut self.features), changed.clone(), *cost, *time);
        if entry.has_new_edge() {
            note_new_edge(state, origin, &case.input, changed);
        }
        state.vocabulary.records.examine(&case.input, origin.parent().is_none());
        self.publish(case, &entry, origin);
        state.entries.push(entry);
        Ok(())
    }
}

/// Rewards the parent of an input with a new edge, and learns the piece of the input that `changed`.
fn note_new_edge(state: &mut State, origin: &Origin, input: &[u8], changed: Range<usize>) {
    state.effort.note_new_edge();
    state.time_shares.note_new_edge();
    if let Some(parent) = origin.parent() {
        state.entries[parent.index].finds += 1;
        if (2..=MAX_LEARNED_TOKEN).contains(&changed.len()) {
            state.vocabulary.learned.add(&input[changed]);
        }
    }
}
