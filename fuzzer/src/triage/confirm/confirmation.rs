//! Collects the oracles' judgements on one case.

use crate::exec::Ending;
use crate::exec::stress::LoadMeasurement;
use crate::model::{Evidence, Fault, Remark, Variant, Verdict};
use crate::triage::observe::Injection;
use crate::triage::oracles::Failure;
use crate::triage::rules;
use std::collections::HashSet;

/// What a case has shown.
pub struct Confirmation {
    pub bugs: Vec<Evidence>,
    pub remark: Option<Remark>,
    /// All of the case's faults fired, and no oracle was kept from judging it.
    pub is_tested: bool,
    /// The case's faults that fired.
    pub fired: Vec<Fault>,
    pub ending: Ending,
    /// What the target printed for an input.
    pub output: Vec<u8>,
    /// The fast variant, if that is enough to show the bugs.
    pub cheapest: Variant,
    pub notes: Vec<String>,
    pub crash_states: u64,
    pub load: Option<LoadMeasurement>,
}

impl Confirmation {
    pub(super) fn untested() -> Self {
        Self {
            bugs: Vec::new(),
            remark: None,
            is_tested: false,
            fired: Vec::new(),
            ending: Ending::Exited(0),
            output: Vec::new(),
            cheapest: Variant::Fast,
            notes: Vec::new(),
            crash_states: 0,
            load: None,
        }
    }

    pub(super) fn keys(&self) -> HashSet<String> {
        self.bugs.iter().map(|bug| bug.diagnosis.key.clone()).collect()
    }

    /// A run gets one remark: that it still waits, or else that it stopped, or else that its output differs.
    pub(super) fn add_remark(&mut self, remark: Remark) {
        let rank = |remark: &Remark| (remark.verdict == Verdict::Waits, remark.verdict == Verdict::Stops);
        if self.remark.as_ref().is_none_or(|earlier| rank(&remark) > rank(earlier)) {
            self.remark = Some(remark);
        }
    }

    /// Adds a failure, and returns whether it is a bug. A failure that also shows without the faults is
    /// reported without them. Otherwise the faults either excuse it, or become its story.
    pub(super) fn add_failure(
        &mut self,
        Failure { mut evidence, excuse, may_not_need_faults }: Failure,
        injection: Option<&Injection>,
        bugs_without_faults: Option<&[Evidence]>,
    ) -> bool {
        let has_its_key = |other: &&Evidence| other.diagnosis.key == evidence.diagnosis.key;
        if self.bugs.iter().any(|other| has_its_key(&other)) {
            return true;
        }
        let same = bugs_without_faults.filter(|_| may_not_need_faults).and_then(|bugs| bugs.iter().find(has_its_key));
        match (same, injection, excuse) {
            (Some(same), ..) => evidence = same.clone(),
            (None, Some(injection), Some((verdict, what))) => {
                self.add_remark(injection.remark(verdict, evidence.diagnosis.key, &what));
                return false;
            }
            (None, Some(injection), None) => injection.tell(&mut evidence.diagnosis),
            (None, None, _) => {}
        }
        if !rules::is_incidental(evidence.diagnosis.kind) {
            self.remark = None;
        }
        self.bugs.push(evidence);
        true
    }
}
