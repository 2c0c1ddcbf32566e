//! Remembers a worker's disagreements with the reference, and keeps their number within bounds.

use crate::exec::Pair;
use crate::model::Kind;
use crate::triage::minimize::{MINIMIZING_TIME, mismatch::minimize};
use crate::triage::oracles::mismatch::{Disagreement, shape};
use crate::triage::recorder::Recorder;
use anyhow::Result;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;

/// An input with this many kinds of bytes has them for a reason, so an input that has them all is taken to show the same
/// disagreement.
const TELLING_KINDS: usize = 3;
/// Two programs that print in different styles disagree in countless ways. These limit the findings of one class, and
/// of all classes together.
const MAX_OF_A_CLASS: usize = 16;
const MAX_FINDINGS: usize = 200;
const MAX_SEEN: usize = 1 << 20;

#[derive(Default)]
pub struct Mismatches {
    /// The finding that each signature has turned out to be, if any.
    seen: FxHashMap<u64, Option<String>>,
    classes: FxHashSet<String>,
    /// How many runs have gone into minimising, which may have half of all runs.
    minimizing: u64,
}

impl Mismatches {
    /// Compares the answers to an input. If they disagree in a way that is worth confirming, returns the signature and the
    /// input to confirm.
    pub fn admit(&mut self, recorder: &Recorder, pair: &mut Pair, input: &[u8]) -> Result<Option<(u64, Vec<u8>)>> {
        let Some(answers) = pair.ask(input, false)? else {
            recorder.note("the reference crashed or took too long on some input, which is therefore not compared");
            return Ok(None);
        };
        let Some(found) = Disagreement::of(answers, input) else { return Ok(None) };
        let edges = found.answers.each_ref().map(|answer| &answer.edges);
        let signature = FxBuildHasher.hash_one((&found.class, (!found.has_reason).then(|| (edges, shape(input)))));
        if let Some(id) = self.seen.get(&signature) {
            id.iter().for_each(|id| recorder.findings().seen(id));
            return Ok(None);
        }
        let is_first_of_class = self.classes.len() < MAX_FINDINGS && self.classes.insert(found.class.clone());
        if !is_first_of_class && 2 * self.minimizing > pair.runs || self.seen.len() >= MAX_SEEN {
            return Ok(None);
        }
        // Without a reason, the key comes from the smallest input.
        let before = pair.runs;
        let input = if found.has_reason { input.into() } else { minimize(pair, input, MINIMIZING_TIME)? };
        self.minimizing += pair.runs - before;
        Ok(self.is_new(recorder, signature, &found, &input).then_some((signature, input)))
    }

    /// Notes which finding an admitted disagreement has become.
    pub fn learn(&mut self, signature: u64, id: Option<String>) {
        self.seen.insert(signature, id);
    }

    /// Whether no finding explains a disagreement, and there is room for one more.
    fn is_new(&mut self, recorder: &Recorder, signature: u64, found: &Disagreement, input: &[u8]) -> bool {
        let (mut findings, start, key) = (recorder.findings(), format!("mismatch {};", found.class), found.key(input));
        let all = Vec::from_iter(
            findings.all().filter(|finding| finding.is_live() && finding.diagnosis.kind == Kind::Mismatch),
        );
        let of_its_class = Vec::from_iter(
            all.iter().filter_map(|finding| Some((&finding.id, finding.diagnosis.key.strip_prefix(&start)?))),
        );
        let shape = &key[start.len()..];
        let explains = |(_, other): &&(_, &str)| {
            *other == shape || other.len() >= TELLING_KINDS && other.chars().all(|kind| shape.contains(kind))
        };
        let id = of_its_class.iter().find(explains).map(|(id, _)| id.to_string());
        match &id {
            Some(id) => findings.seen(id),
            None if all.len() < MAX_FINDINGS && of_its_class.len() < MAX_OF_A_CLASS => return true,
            None => recorder.note(format!(
                "there are more mismatches of {} than are listed. Fix these, or make both programs print alike",
                found.class
            )),
        }
        self.learn(signature, id);
        false
    }
}
