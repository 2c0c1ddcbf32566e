//! What a worker's scheduler, feedback and stages all share. Whatever only one stage needs belongs to that stage.

use super::corpus::{self, Entry, Form, LibaflState, Parent};
use super::coverage::Coverage;
use super::mutators::tokens::Vocabulary;
use super::time_shares::TimeShares;
use crate::abi::Comparison;
use crate::abi::faults::Fault;
use crate::model::Case;
use libafl::corpus::{CorpusId, HasCurrentCorpusId, HasTestcase, InMemoryCorpus, Testcase};
use libafl::stages::StageId;
use libafl::state::*;
use libafl::{Error, HasMetadata, HasNamedMetadata};
use libafl_bolts::rands::StdRand;
use libafl_bolts::serdeany::{NamedSerdeAnyMap, SerdeAnyMap};
use std::cell::{Ref, RefMut};
use std::rc::Rc;
use std::time::Duration;

pub struct State {
    pub libafl: LibaflState,
    /// One for each case in LibAFL's corpus, in the same order.
    pub entries: Vec<Entry>,
    pub coverage: Coverage,
    pub vocabulary: Vocabulary,
    pub effort: Effort,
    pub time_shares: TimeShares,
    pub turn: Turn,
    /// A stage has cases waiting that have never been tried, and that should run before the campaign ends.
    pub has_untried_work: bool,
}

/// The entry that the scheduler has chosen, and what the stages so far have learned about it for the later ones.
#[derive(Default)]
pub struct Turn {
    pub parent: Rc<Parent>,
    /// The parent's comparisons, if they have been logged in this turn.
    pub comparisons: Option<Rc<[Comparison]>>,
    /// The parent's faults as they fired, which is the form in which the twin can find them.
    pub fired: Vec<Fault>,
    /// Another worker trims this entry and logs its comparisons, so this worker only mutates it.
    pub is_analysed_elsewhere: bool,
    /// A stage has used up the turn, so the remaining stages are skipped and the entry is not charged for it.
    pub is_preempted: bool,
}

/// How much the fast variant has run, in [`cost`](super::cost).
#[derive(Default)]
pub struct Effort {
    pub batches: u64,
    cost: u64,
    cost_at_last_edge: u64,
    /// The sum of each batch's cost times the staleness after it. It pays for work that can wait for a plateau.
    pub stale_cost: f64,
}

impl Effort {
    pub fn note_batch(&mut self, cost: u64) {
        (self.cost, self.batches) = (self.cost + cost, self.batches + 1);
        self.stale_cost += cost as f64 * self.staleness();
    }

    pub fn note_new_edge(&mut self) {
        self.cost_at_last_edge = self.cost;
    }

    /// This is 0 while new edges are coming, and reaches 1 when the later half of all effort has brought none.
    pub fn staleness(&self) -> f64 {
        (2.0 * (self.cost - self.cost_at_last_edge) as f64 / self.cost.max(1) as f64).min(1.0)
    }
}

impl State {
    pub fn parent(&self, index: usize, form: Form) -> Rc<Parent> {
        let (entry, case) = (&self.entries[index], corpus::case(&self.libafl, index));
        let (input, focus) = match form {
            Form::AsFound => (case.input.clone(), entry.changed.clone()),
            Form::Shortest => (entry.shortest.to_vec(), entry.changed_in_shortest.clone()),
        };
        Rc::new(Parent { index, input, focus, faults: case.faults.iter().map(crate::fault::encode).collect() })
    }

    /// The entry whose turn it is.
    pub fn entry(&self) -> &Entry {
        &self.entries[self.turn.parent.index]
    }
}

/// Implements LibAFL's traits for a state by passing each call on to LibAFL's own.
macro_rules! delegate {
    ($($trait:path { $(type $type:ident = $value:ty;)* $(fn $name:ident(&$($mut:ident)? $(, $argument:ident: $kind:ty)*) $(-> $result:ty)?;)* })*) => {$(
        impl $trait for State {
            $(type $type = $value;)*
            $(#[inline] fn $name(self: &$($mut)? Self $(, $argument: $kind)*) $(-> $result)? {
                <LibaflState as $trait>::$name(&$($mut)? self.libafl $(, $argument)*)
            })*
        }
    )*};
}

delegate! {
    HasCorpus<Case> {
        type Corpus = InMemoryCorpus<Case>;
        fn corpus(&) -> &Self::Corpus;
        fn corpus_mut(&mut) -> &mut Self::Corpus;
    }
    HasSolutions<Case> {
        type Solutions = InMemoryCorpus<Case>;
        fn solutions(&) -> &Self::Solutions;
        fn solutions_mut(&mut) -> &mut Self::Solutions;
    }
    HasRand {
        type Rand = StdRand;
        fn rand(&) -> &StdRand;
        fn rand_mut(&mut) -> &mut StdRand;
    }
    HasMetadata {
        fn metadata_map(&) -> &SerdeAnyMap;
        fn metadata_map_mut(&mut) -> &mut SerdeAnyMap;
    }
    HasNamedMetadata {
        fn named_metadata_map(&) -> &NamedSerdeAnyMap;
        fn named_metadata_map_mut(&mut) -> &mut NamedSerdeAnyMap;
    }
    HasMaxSize {
        fn max_size(&) -> usize;
        fn set_max_size(&mut, size: usize);
    }
    HasExecutions {
        fn executions(&) -> &u64;
        fn executions_mut(&mut) -> &mut u64;
    }
    HasImported {
        fn imported(&) -> &usize;
        fn imported_mut(&mut) -> &mut usize;
    }
    HasLastFoundTime {
        fn last_found_time(&) -> &Duration;
        fn last_found_time_mut(&mut) -> &mut Duration;
    }
    HasLastReportTime {
        fn last_report_time(&) -> &Option<Duration>;
        fn last_report_time_mut(&mut) -> &mut Option<Duration>;
    }
    HasTestcase<Case> {
        fn testcase(&, id: CorpusId) -> Result<Ref<'_, Testcase<Case>>, Error>;
        fn testcase_mut(&, id: CorpusId) -> Result<RefMut<'_, Testcase<Case>>, Error>;
    }
    HasCurrentCorpusId {
        fn set_corpus_id(&mut, id: CorpusId) -> Result<(), Error>;
        fn clear_corpus_id(&mut) -> Result<(), Error>;
        fn current_corpus_id(&) -> Result<Option<CorpusId>, Error>;
    }
    HasCurrentStageId {
        fn set_current_stage_id(&mut, id: StageId) -> Result<(), Error>;
        fn clear_stage_id(&mut) -> Result<(), Error>;
        fn current_stage_id(&) -> Result<Option<StageId>, Error>;
    }
    Stoppable {
        fn stop_requested(&) -> bool;
        fn request_stop(&mut);
        fn discard_stop_request(&mut);
    }
}
