//! The decisions that turn observations into verdicts. Each is made here, for every command.

use crate::exec::{Capability, Ending, Target};
use crate::model::{Case, Diagnosis, Evidence, Excerpt, Finding, Kind, Severity, Trial};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;

/// A hang has to last this many times the timeout, so that an input that is merely close to the limit is not a hang.
pub const HANG_MARGIN: u32 = 2;
/// The sanitizers slow the twin by about this factor.
pub const TWIN_SLOWDOWN: u32 = 5;
/// How often a finding's input is run, to measure how often it fails.
pub const TRIES: u32 = 10;
/// How often a case that may depend on chance is run before Squall believes the result.
pub const FEW_TRIES: u32 = 3;
/// The minimiser turns a byte into this if its value does not matter.
pub const PLAIN_BYTE: u8 = b'0';

/// Whether a failure of this kind keeps a run from reaching its end.
pub fn is_fatal(kind: Kind) -> bool {
    kind < Kind::Leak
}

pub fn any_is_fatal(bugs: &[Evidence]) -> bool {
    bugs.iter().any(|bug| is_fatal(bug.diagnosis.kind))
}

/// Whether a failure of this kind leaves room for others in the same run. Any other kind explains whatever follows it.
pub fn is_incidental(kind: Kind) -> bool {
    matches!(kind, Kind::Leak | Kind::Undefined)
}

/// Whether a failure of this kind is a run that had to be stopped, so that each try of it is slow.
pub fn is_slow(kind: Kind) -> bool {
    matches!(kind, Kind::Hang | Kind::OutOfMemory)
}

/// Whether the program chose to end here. After a fault, such an end is listed and is no finding.
///
/// A failed assertion is not such a choice, and neither is an exception that stands for a programming mistake. A
/// breakpoint is: GLib and others give up with SIGTRAP where C would call `abort`, while the traps that compilers insert
/// raise SIGILL.
pub fn is_deliberate(diagnosis: &Diagnosis) -> bool {
    const MISTAKES: [&str; 6] =
        ["logic_error", "out_of_range", "length_error", "invalid_argument", "_access", "bad_function"];
    let says = |text: &&str| diagnosis.message.contains(text);
    match diagnosis.class() {
        "abort" => diagnosis.severity == Severity::Low,
        "illegal-instruction" => says(&"SIGTRAP"),
        "out-of-memory" => !says(&"used more than"),
        "uncaught-exception" => !MISTAKES.iter().any(says),
        "panic" => ["Os {", "os error"].iter().any(says),
        _ => false,
    }
}

/// How often a case is run before its failure is recorded, with the factor by which the later runs' timeout is raised.
pub fn confirming_tries(bug: &Evidence) -> (u32, u32) {
    match bug.case.stress.as_ref().map(|stress| &stress.trial) {
        // An input is measured when it is minimised. The states of a power loss are computed, and do not vary.
        None | Some(Trial::Power(_)) => (1, 1),
        Some(Trial::Crowd(_)) => (2, 1),
        Some(_) if bug.diagnosis.kind == Kind::Hang => (2, 3),
        Some(_) => (FEW_TRIES, 1),
    }
}

/// Whether a failure is a finding even though one of its confirming tries has passed. Only a crash proves itself, since
/// the other kinds depend on timing or on a comparison of runs. Under a crowd, the crash also has to have a stack.
pub fn counts_if_flaky(bug: &Evidence) -> bool {
    let is_under_load = bug.case.stress.as_ref().is_some_and(|stress| stress.load.is_some());
    bug.diagnosis.kind == Kind::Crash && !(is_under_load && bug.diagnosis.frames.is_empty())
}

/// How often a replay confirms a case before it accepts that the case passes.
pub fn replay_tries(case: &Case, finding: Option<&Finding>) -> u32 {
    match finding {
        // One run of a command can take seconds.
        _ if case.stress.is_some() => 1,
        Some(_) => TRIES,
        None => FEW_TRIES,
    }
}

/// Whether this build has what it takes to show a bug. Nothing is known about how a stressed command was built.
pub fn can_show(target: &Target, case: &Case, bug: &Diagnosis) -> bool {
    match bug.kind {
        Kind::Mismatch => target.launch.reference.is_some(),
        _ => !bug.needs_sanitizer() || target.twin.has(Capability::Sanitizer) || case.stress.is_some(),
    }
}

/// Which of the bugs that a finding's case shows now is that finding. `is_relocated` tells that the case's faults have
/// been moved to other calls, because their own calls were not found.
pub fn position_of(finding: &Finding, bugs: &[Evidence], is_relocated: bool) -> Option<usize> {
    let old = &finding.diagnosis;
    let is_alike = |Evidence { diagnosis: new, case, .. }: &Evidence| match case.stress {
        None => has_moved(old, new),
        Some(_) if case.faults.is_empty() => false,
        // A command may have no symbols, and a rebuild then changes the name of every place in it.
        Some(_) => old.title == new.title && !old.frames.is_empty() || is_relocated && old.class() == new.class(),
    };
    bugs.iter().position(|bug| bug.diagnosis.key == old.key).or_else(|| bugs.iter().position(is_alike))
}

/// Whether two diagnoses differ only as an edit would make them differ that has moved a line within its function.
fn has_moved(old: &Diagnosis, new: &Diagnosis) -> bool {
    let words = |excerpt: &Excerpt| -> HashSet<String> {
        let line = excerpt.own_line().unwrap_or_default();
        line.split(|character: char| !character.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .map(String::from)
            .collect()
    };
    // The edit may have been an attempt at a fix, so most of the line's words are enough.
    let same_lines = old
        .source
        .iter()
        .zip(&new.source)
        .map(|(old, new)| (words(old), words(new)))
        .all(|(old, new)| old.intersection(&new).count() * 2 >= old.union(&new).count());
    let causes = [old, new].map(|diagnosis| diagnosis.cause.as_ref().map(|frame| &frame.function));
    old.title == new.title && same_lines && (causes[0] == causes[1] || old.cwe.is_none())
}

/// What came of running a case again.
#[derive(Serialize, Deserialize)]
pub struct Replayed {
    /// The finding whose case it is, if that finding showed.
    pub same: Option<Evidence>,
    pub others: Vec<Evidence>,
    pub ending: Ending,
    pub output: Vec<u8>,
    /// The target read the input, every fault in the case happened, and every program that the bug needs was there.
    /// Without that, a bug that did not show may still be there.
    pub is_tested: bool,
    pub has_ignored_input: bool,
}

/// What a replay says about a finding.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Recheck {
    /// The finding showed in every try.
    Same,
    /// The finding showed in some tries, or it did not show now but has never shown every time.
    Flaky,
    NotTested,
    /// Other bugs showed in its place.
    Different,
    Fixed,
}

impl Replayed {
    pub fn verdict(&self, finding: &Finding) -> Recheck {
        match &self.same {
            Some(bug) if bug.is_reproducible() => Recheck::Same,
            Some(_) => Recheck::Flaky,
            None if !self.is_tested => Recheck::NotTested,
            None if !self.others.is_empty() => Recheck::Different,
            None if !finding.reproducible => Recheck::Flaky,
            None => Recheck::Fixed,
        }
    }

    /// Explains to the user why the finding was not tested.
    pub fn why_untested(&self, finding: &Finding) -> String {
        match self.has_ignored_input {
            true => "the target ended without reading its input. Check its arguments and environment".into(),
            false => finding.diagnosis.why_untested(),
        }
    }

    /// Whether the finding is to be marked as fixed. A finding that does not always fail cannot be shown to be fixed.
    pub fn closes(&self, finding: &Finding) -> bool {
        finding.reproducible && matches!(self.verdict(finding), Recheck::Fixed | Recheck::Different)
    }
}
