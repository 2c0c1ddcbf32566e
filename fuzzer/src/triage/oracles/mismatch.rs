//! Disagreements between a target and its reference: what counts as a disagreement, and which disagreements are the
//! same.
//!
//! A disagreement has no stack to be grouped by. If the side that fails says why, its words are used. Otherwise the key
//! has the kinds of bytes that are left in the smallest input.

use super::{Context, Failure, Judgement, Oracle};
use crate::exec::{Pair, Response};
use crate::model::{Case, Diagnosis, Evidence};
use crate::triage::diagnosis::Diagnoser;
use crate::triage::observe::Observation;
use crate::triage::rules::{FEW_TRIES, PLAIN_BYTE};
use anyhow::Result;
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

const MAX_WORDS: usize = 8;
/// Words that introduce a position in the input. They are left out of a reason, because a message may or may not give a
/// position.
const PLACES: [&str; 8] = ["at", "near", "line", "column", "col", "char", "position", "offset"];
const MAX_QUOTED: usize = 60;

pub struct Mismatch;

impl Oracle for Mismatch {
    fn judge(&mut self, observation: &Observation, context: &mut Context) -> Result<Vec<Judgement>> {
        let Context { target, diagnoser, goal } = context;
        if !goal.asks_reference {
            return Ok(Vec::new());
        }
        let Some(pair) = target.pair()? else { return Ok(Vec::new()) };
        Ok(match confirm(pair, diagnoser, &observation.case.input, goal.wanted)? {
            Agreement::Disagree(bug) => vec![Failure::attributed(*bug).into()],
            Agreement::Unknown if goal.wanted.is_some() => vec![Judgement::Untested],
            _ => Vec::new(),
        })
    }
}

pub struct Disagreement {
    /// The target's answer, and the reference's.
    pub answers: [Response; 2],
    /// Such as `status 0 against 1: invalid token`.
    pub class: String,
    /// The side that fails says why.
    pub has_reason: bool,
}

fn letters(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_ascii_alphabetic()).filter(|part| !part.is_empty())
}

/// The last line of a complaint, without whatever depends on the input: quotations, numbers, paths, and words that
/// occur in the input.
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

/// The kinds of bytes in an input. Each punctuation mark is a kind of its own.
pub fn shape(input: &[u8]) -> String {
    let kind = |byte: &u8| match *byte {
        b'0'..=b'9' => '9',
        b'a'..=b'z' | b'A'..=b'Z' => 'a',
        b' ' | b'\t' | b'\r' | b'\n' => 's',
        0 => '0',
        ..0x20 | 0x7f => 'c',
        0x80.. => 'h',
        mark => mark.into(),
    };
    BTreeSet::from_iter(input.iter().filter(|&&byte| byte != PLAIN_BYTE).map(kind)).into_iter().collect()
}

fn quote(bytes: &[u8]) -> String {
    let more = if bytes.len() > MAX_QUOTED { "..." } else { "" };
    format!("`{}`{more}", bytes[..bytes.len().min(MAX_QUOTED)].escape_ascii().to_string().replace("\\\"", "\""))
}

impl Disagreement {
    /// Returns None if the answers agree. If both programs fail with the same status, what they have printed does not
    /// count.
    pub fn of(answers: [Response; 2], input: &[u8]) -> Option<Self> {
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
            // Both reject the input, and only differ in how they say so.
            _ => "both fail".into(),
        };
        let class = format!("status {} against {}: {reason}", own.status, other.status).trim_end_matches(": ").into();
        Some(Self { answers, class, has_reason: !reason.is_empty() })
    }

    pub fn key(&self, input: &[u8]) -> String {
        format!("mismatch {};{}", self.class, if self.has_reason { String::new() } else { shape(input) })
    }

    fn evidence(&self, diagnoser: &Diagnoser, input: &[u8]) -> Evidence {
        let [own, other] = &self.answers;
        let same = own.output.iter().zip(&other.output).take_while(|(own, other)| own == other).count();
        let start = same.saturating_sub(MAX_QUOTED / 4);
        let tell = |answer: &Response| match answer.status {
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
        let whole = |name, answer: &Response| {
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

pub fn compare(pair: &mut Pair, input: &[u8], fresh: bool) -> Result<Option<Disagreement>> {
    Ok(pair.ask(input, fresh)?.and_then(|answers| Disagreement::of(answers, input)))
}

pub enum Agreement {
    Agree,
    Disagree(Box<Evidence>),
    /// One of the programs gives no answer, or does not always give the same answer.
    Unknown,
}

/// Asks both programs several times, in new processes. A disagreement of the `wanted` finding's class gets that
/// finding's key.
pub fn confirm(pair: &mut Pair, diagnoser: &Diagnoser, input: &[u8], wanted: Option<&Diagnosis>) -> Result<Agreement> {
    let Some(answers) = pair.ask(input, true)? else { return Ok(Agreement::Unknown) };
    let Some(first) = Disagreement::of(answers, input) else { return Ok(Agreement::Agree) };
    for _ in 1..FEW_TRIES {
        let is_same = |again: Disagreement| {
            let mut sides = again.answers.iter().zip(&first.answers);
            again.class == first.class
                && (first.class != "output" || sides.all(|(now, before)| now.output == before.output))
        };
        if !compare(pair, input, true)?.is_some_and(is_same) {
            return Ok(Agreement::Unknown);
        }
    }
    let mut evidence = first.evidence(diagnoser, input);
    if let Some(wanted) = wanted.filter(|wanted| wanted.key.starts_with(&format!("mismatch {};", first.class))) {
        evidence.diagnosis.key.clone_from(&wanted.key);
    }
    Ok(Agreement::Disagree(Box::new(evidence)))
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
