//! Disagreements between a target and its reference: what counts as one, and which are the same.
//!
//! There is no stack to group by. Where the side that fails says why, its words do. Otherwise the kinds of bytes that are
//! left in the smallest input do.

use super::shrink::{Judge, PLAIN, shrink};
use super::{Confirmer, Diagnoser, MINIMIZING_TIME, Recorder};
use crate::exec::{Answer, Pair, Target};
use crate::model::{Case, Diagnosis, Evidence, Kind};
use anyhow::Result;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

const MAX_WORDS: usize = 8;
/// Words that lead up to a place in the input, which a message may or may not give.
const PLACES: [&str; 8] = ["at", "near", "line", "column", "col", "char", "position", "offset"];
/// A shape with this many kinds is no accident, so one that has them all is taken for the same disagreement.
const TELLING_KINDS: usize = 3;
const MAX_QUOTED: usize = 60;
/// Two programs that print in different styles disagree in countless ways. So there are only so many findings for each
/// class, and in all.
const MAX_OF_A_CLASS: usize = 16;
const MAX_FINDINGS: usize = 200;
const MAX_SEEN: usize = 1 << 20;
/// New processes in which both have to give the same answers.
const CONFIRMATIONS: usize = 3;
/// See [`shrink`]: with a process for each run, and without.
const THOROUGH_BELOW: [usize; 2] = [16, 96];

struct Disagreement {
    answers: [Answer; 2],
    /// Such as `status 0 against 1: invalid token`.
    class: String,
    has_reason: bool,
}

fn letters(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_ascii_alphabetic()).filter(|part| !part.is_empty())
}

/// Without whatever depends on the input: its quoted parts, numbers, paths and own words.
fn reason(complaint: &[u8], input: &[u8]) -> String {
    let (complaint, input) = (String::from_utf8_lossy(complaint), String::from_utf8_lossy(input));
    let line = complaint.lines().rfind(|line| line.contains(char::is_alphabetic)).unwrap_or_default();
    let own: FxHashSet<_> = letters(&input).collect();
    let words = line.split_whitespace().map(|word| word.trim_matches([':', ',', '.', ';', '(', ')']));
    let is_word = |word: &&str| {
        word.replace("n't", "nt").bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_.".contains(&byte))
            && letters(word).any(|part| !own.contains(part))
    };
    words.filter(is_word).filter(|word| !PLACES.contains(word)).take(MAX_WORDS).collect::<Vec<_>>().join(" ")
}

/// The kinds of bytes in an input. Each mark of punctuation is its own.
fn shape(input: &[u8]) -> String {
    let kind = |byte: &u8| match *byte {
        b'0'..=b'9' => '9',
        b'a'..=b'z' | b'A'..=b'Z' => 'a',
        b' ' | b'\t' | b'\r' | b'\n' => 's',
        0 => '0',
        ..0x20 | 0x7f => 'c',
        0x80.. => 'h',
        mark => mark.into(),
    };
    BTreeSet::from_iter(input.iter().filter(|&&byte| byte != PLAIN).map(kind)).into_iter().collect()
}

fn quote(bytes: &[u8]) -> String {
    let more = if bytes.len() > MAX_QUOTED { "..." } else { "" };
    format!("`{}`{more}", bytes[..bytes.len().min(MAX_QUOTED)].escape_ascii().to_string().replace("\\\"", "\""))
}

impl Disagreement {
    /// What two programs print before both fail alike is no answer.
    fn of(answers: [Answer; 2], input: &[u8]) -> Option<Self> {
        let [own, other] = &answers;
        if own.status == other.status {
            return (own.status == 0 && own.output != other.output).then(|| Self {
                answers,
                class: "output".into(),
                has_reason: false,
            });
        }
        let reason = match (own.status, other.status) {
            (0, _) => reason(&other.complaint, input),
            (_, 0) => reason(&own.complaint, input),
            // Both turn the input down. They only have different ways to say so.
            _ => "both fail".into(),
        };
        let class = format!("status {} against {}: {reason}", own.status, other.status).trim_end_matches(": ").into();
        Some(Self { answers, class, has_reason: !reason.is_empty() })
    }

    fn key(&self, input: &[u8]) -> String {
        format!("mismatch {};{}", self.class, if self.has_reason { String::new() } else { shape(input) })
    }

    fn evidence(&self, diagnoser: &Diagnoser, input: &[u8]) -> Evidence {
        let [own, other] = &self.answers;
        let same = own.output.iter().zip(&other.output).take_while(|(own, other)| own == other).count();
        let start = same.saturating_sub(MAX_QUOTED / 4);
        let tell = |answer: &Answer| match answer.status {
            0 if own.status == other.status => format!("prints {}", quote(&answer.output[start..])),
            0 => format!("succeeds and prints {}", quote(&answer.output)),
            status => format!("exits with {status} and says {}", quote(answer.complaint.trim_ascii())),
        };
        let from =
            if own.status == other.status && start > 0 { format!("from byte {start} on, ") } else { String::new() };
        let message = format!("{from}the target {}, but the reference {}", tell(own), tell(other));
        let title = format!(
            "mismatch of {}{}",
            self.class,
            if self.has_reason { String::new() } else { format!(" for {}", quote(input)) }
        );
        let whole = |name, answer: &Answer| {
            let [output, complaint] = [&answer.output, &answer.complaint].map(|bytes| String::from_utf8_lossy(bytes));
            format!(
                "The {name} exits with {}.\nStandard output:\n{output:.4096}\nStandard error:\n{complaint:.4096}\n",
                answer.status
            )
        };
        let diagnosis = diagnoser.diagnose_mismatch(self.key(input), title, message);
        Evidence::of_one_run(diagnosis, Case::of(input), Vec::new(), whole("target", own) + &whole("reference", other))
    }
}

fn compare(pair: &mut Pair, input: &[u8], fresh: bool) -> Result<Option<Disagreement>> {
    Ok(pair.ask(input, fresh)?.and_then(|answers| Disagreement::of(answers, input)))
}

pub(super) enum Verdict {
    Agree,
    Disagree(Box<Evidence>),
    /// One of them gives no answer, or not always the same.
    Unknown,
}

/// A disagreement of the class that is `wanted` is that finding.
pub(super) fn examine(
    pair: &mut Pair,
    diagnoser: &Diagnoser,
    input: &[u8],
    wanted: Option<&Diagnosis>,
) -> Result<Verdict> {
    let Some(answers) = pair.ask(input, true)? else { return Ok(Verdict::Unknown) };
    let Some(first) = Disagreement::of(answers, input) else { return Ok(Verdict::Agree) };
    for _ in 1..CONFIRMATIONS {
        let is_same = |again: Disagreement| {
            let mut sides = again.answers.iter().zip(&first.answers);
            again.class == first.class
                && (first.class != "output" || sides.all(|(now, before)| now.output == before.output))
        };
        if !compare(pair, input, true)?.is_some_and(is_same) {
            return Ok(Verdict::Unknown);
        }
    }
    let mut evidence = first.evidence(diagnoser, input);
    if let Some(wanted) = wanted.filter(|wanted| wanted.key.starts_with(&format!("mismatch {};", first.class))) {
        evidence.diagnosis.key.clone_from(&wanted.key);
    }
    Ok(Verdict::Disagree(Box::new(evidence)))
}

struct Search<'a> {
    pair: &'a mut Pair,
    wanted: Disagreement,
    /// Of the smallest input so far.
    len: usize,
    deadline: Instant,
}

impl Judge for Search<'_> {
    /// Without a reason to keep to, a candidate whose new bytes take new edges could be any other disagreement.
    fn first_failing(&mut self, candidates: &[Vec<u8>]) -> Result<Option<usize>> {
        for (index, candidate) in candidates.iter().enumerate() {
            if self.is_out_of_time() {
                break;
            }
            let stays = |(now, before): (&Answer, &Answer)| {
                now.edges.iter().all(|edge| before.edges.binary_search(edge).is_ok())
            };
            let is_it = |found: Disagreement| {
                found.class == self.wanted.class
                    && (found.has_reason
                        || candidate.len() < self.len
                        || found.answers.iter().zip(&self.wanted.answers).all(stays))
            };
            if compare(self.pair, candidate, false)?.is_some_and(is_it) {
                self.len = candidate.len();
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn is_out_of_time(&self) -> bool {
        Instant::now() > self.deadline
    }
}

/// The smallest input for which they disagree in the same way.
pub(super) fn minimize(pair: &mut Pair, input: &[u8], time: Duration) -> Result<Vec<u8>> {
    let Some(wanted) = compare(pair, input, false)? else { return Ok(input.into()) };
    shrink(
        input.into(),
        THOROUGH_BELOW[usize::from(pair.is_quick())],
        &mut Search { pair, wanted, len: input.len(), deadline: Instant::now() + time },
    )
}

/// What one worker knows of the disagreements so far.
#[derive(Default)]
pub struct Mismatches {
    /// Each class with the edges that it came with, and the finding that it was.
    seen: FxHashMap<u64, Option<String>>,
    classes: FxHashSet<String>,
    /// Runs that went into minimising, which gets half of them.
    minimizing: u64,
}

impl Mismatches {
    /// Compares the answers to one input, and files what is new.
    pub fn sift(
        &mut self,
        recorder: &Recorder,
        confirmer: &mut Confirmer,
        target: &mut Target,
        input: &[u8],
    ) -> Result<()> {
        let Some(pair) = target.pair()? else { return Ok(()) };
        let Some(answers) = pair.ask(input, false)? else {
            recorder.note("the reference crashed or took too long on some input, which is therefore not compared");
            return Ok(());
        };
        let Some(found) = Disagreement::of(answers, input) else { return Ok(()) };
        let edges = found.answers.each_ref().map(|answer| &answer.edges);
        let signature = FxBuildHasher.hash_one((&found.class, (!found.has_reason).then(|| (edges, shape(input)))));
        if let Some(id) = self.seen.get(&signature) {
            id.iter().for_each(|id| recorder.findings().seen(id));
            return Ok(());
        }
        let is_first = self.classes.len() < MAX_FINDINGS && self.classes.insert(found.class.clone());
        if !is_first && 2 * self.minimizing > pair.runs || self.seen.len() >= MAX_SEEN {
            return Ok(());
        }
        let before = pair.runs;
        let input = if found.has_reason { input.into() } else { minimize(pair, input, MINIMIZING_TIME)? };
        self.minimizing += pair.runs - before;
        let id = file(recorder, confirmer, target, &found, &input)?;
        self.seen.insert(signature, id);
        Ok(())
    }
}

fn file(
    recorder: &Recorder,
    confirmer: &mut Confirmer,
    target: &mut Target,
    found: &Disagreement,
    input: &[u8],
) -> Result<Option<String>> {
    let (mut findings, start, key) = (recorder.findings(), format!("mismatch {};", found.class), found.key(input));
    let all =
        Vec::from_iter(findings.all().filter(|finding| finding.is_live() && finding.diagnosis.kind == Kind::Mismatch));
    let of_its_class = Vec::from_iter(
        all.iter().filter_map(|finding| Some((&finding.id, finding.diagnosis.key.strip_prefix(&start)?))),
    );
    let shape = &key[start.len()..];
    let explains = |(_, other): &&(_, &str)| {
        *other == shape || other.len() >= TELLING_KINDS && other.chars().all(|kind| shape.contains(kind))
    };
    if let Some(id) = of_its_class.iter().find(explains).map(|(id, _)| id.to_string()) {
        findings.seen(&id);
        return Ok(Some(id));
    }
    if all.len() >= MAX_FINDINGS || of_its_class.len() >= MAX_OF_A_CLASS {
        recorder.note(format!(
            "there are more mismatches of {} than are listed. Fix these, or make both programs print alike",
            found.class
        ));
        return Ok(None);
    }
    drop(findings);
    match target.pair()?.map(|pair| examine(pair, &confirmer.diagnoser, input, None)).transpose()? {
        Some(Verdict::Disagree(bug)) => recorder.file(target, confirmer, *bug).map(Some),
        _ => {
            recorder.note(
                "the target or the reference does not always give the same answer to one input, so that is no mismatch",
            );
            Ok(None)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_has_nothing_of_the_input() {
        for (complaint, expected) in [
            ("/tmp/x:1:7: invalid token near '\"b gale c'\n", "invalid token"),
            ("']' expected near 'gale'", "expected"),
            ("Traceback:\n  File x\nValueError: Extra data: line 1 column 2 (char 1)\n", "ValueError Extra data"),
            ("can't read gale at 0x1f\n  ^\n", "can't read"),
        ] {
            assert_eq!(reason(complaint.as_bytes(), b"[gale]"), expected);
        }
    }
}
