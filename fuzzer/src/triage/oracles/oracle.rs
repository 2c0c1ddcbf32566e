//! The interface between the confirmer and each oracle.

use crate::exec::Target;
use crate::model::{Diagnosis, Evidence, Verdict};
use crate::triage::diagnosis::Diagnoser;
use crate::triage::observe::Observation;
use anyhow::Result;

pub trait Oracle: Send {
    /// Returns nothing for runs that this oracle has no opinion on. An oracle may make further runs of its own, such as a
    /// run without the faults. It does not repeat a failure, tell its story or record it: the confirmer and the recorder
    /// do that for every oracle.
    fn judge(&mut self, observation: &Observation, context: &mut Context) -> Result<Vec<Judgement>>;
}

pub struct Context<'a> {
    pub target: &'a mut Target,
    pub diagnoser: &'a Diagnoser,
    pub goal: Goal<'a>,
}

/// What the caller wants from confirming a case. The default is whatever the target itself shows.
#[derive(Clone, Copy, Default)]
pub struct Goal<'a> {
    /// The bug that the case is expected to show.
    pub wanted: Option<&'a Diagnosis>,
    /// The keys of bugs that have been confirmed already, so that one run is enough to show them.
    pub known: &'a [String],
    /// Several workers share the case's crash states. This worker has the first number, out of as many as the second.
    pub share: Option<(usize, usize)>,
    /// Whether to compare the target's answer with its reference's.
    pub asks_reference: bool,
}

pub enum Judgement {
    Failure(Box<Failure>),
    /// Something that a fault led to, which is listed and is no finding. `key` identifies it, and `what` puts it in words.
    Remark {
        verdict: Verdict,
        key: String,
        what: String,
    },
    /// The oracle should have judged this case, and could not.
    Untested,
    /// Something that the user should know about how the case was judged.
    Note(String),
    /// The oracle has judged this many states of the disk.
    CrashStates(u64),
}

pub struct Failure {
    pub evidence: Evidence,
    /// If a fault has caused this failure, it is only listed, with this verdict and these words.
    pub excuse: Option<(Verdict, String)>,
    /// The oracle has not compared the run with a run without faults, so the failure may have nothing to do with them.
    pub may_not_need_faults: bool,
}

impl Failure {
    /// A failure that the oracle has seen in a run, and has not compared with any other run.
    pub fn seen(evidence: Evidence) -> Self {
        Self { evidence, excuse: None, may_not_need_faults: true }
    }

    /// A failure that the case's faults are known to have caused, if it has any.
    pub fn attributed(evidence: Evidence) -> Self {
        Self { may_not_need_faults: false, ..Self::seen(evidence) }
    }
}

impl From<Failure> for Judgement {
    fn from(failure: Failure) -> Self {
        Self::Failure(Box::new(failure))
    }
}
