//! A mutation score, with the survivors as diffs.

use super::coverage::short;
use super::text::{self, count, number};
use crate::assess::mutants::{Mutant, Tested, Verdict};
use crate::model::Score;
use serde_json::{Value, json};
use std::collections::BTreeMap;

const SHOWN_SURVIVORS: usize = 20;
const SHOWN_FUNCTIONS: usize = 10;

/// States the score in one sentence, followed by what the score leaves out.
pub fn score(score: &Score) -> String {
    let files = Vec::from_iter(score.files_left_out.iter().map(|path| short(path))).join(", ");
    let sentences = [
        Some(share(score)),
        score.proofs_cut_short.then(|| {
            "It may be too low: the time ran out before all survivors were checked for identical code.".into()
        }),
        (!files.is_empty()).then(|| format!("It leaves out what does not compile with mutants: {files}.")),
    ];
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

fn share(score: &Score) -> String {
    let Some(percent) = score.share().percent() else { return "No mutant was tested that counts.".into() };
    let sample = score.interval().map(|[low, high]| {
        format!(
            " That is an estimate from a sample of {} among {}: from {low:.1}% to {high:.1}%, with 95% confidence.",
            number(score.tested),
            number(score.mutants)
        )
    });
    format!(
        "The score is {percent:.1}%: {} of {} were killed.{}",
        number(score.share().covered),
        count(score.share().count as usize, "mutant"),
        sample.unwrap_or_default()
    )
}

pub fn counts(score: &Score) -> [(&'static str, usize); 8] {
    [
        ("killed by a crash", score.killed_by_crash),
        ("killed by a hang", score.killed_by_hang),
        ("killed by the exit status", score.killed_by_status),
        ("killed by the output", score.killed_by_output),
        ("survived", score.survived),
        ("never reached", score.unreached),
        ("equivalent, by identical code", score.proved_equivalent),
        ("equivalent, as marked", score.marked_equivalent),
    ]
}

fn diff(mutant: &Mutant) -> String {
    let side =
        |mark, text: &str| text.lines().map(|line| format!("\n{mark} {:.200}", line.trim_end())).collect::<String>();
    let Mutant { id, file, line, function, inputs, before, after, .. } = mutant;
    format!(
        "{id}  {}:{line} in {function}, reached by {}{}{}",
        short(file),
        count(*inputs, "input"),
        side('-', before),
        side('+', after)
    )
}

pub fn text(tested: &Tested, shows_all: bool) -> String {
    let with = |verdict| tested.mutants.iter().filter(move |mutant| mutant.verdict == verdict);
    let mut sections =
        Vec::from_iter(with(Verdict::Survived).take(if shows_all { usize::MAX } else { SHOWN_SURVIVORS }).map(diff));
    let hidden = tested.score.survived - sections.len();
    sections.extend((hidden > 0).then(|| format!("... and {} more, which --all shows.", number(hidden))));
    let mut unreached = BTreeMap::<_, usize>::new();
    with(Verdict::Unreached).for_each(|mutant| *unreached.entry((&mutant.function, &mutant.file)).or_default() += 1);
    let mut unreached = Vec::from_iter(unreached);
    unreached.sort_by_key(|(_, mutants)| std::cmp::Reverse(*mutants));
    let rows = unreached.iter().take(SHOWN_FUNCTIONS).map(|((function, file), mutants)| {
        vec![format!("  {}", number(*mutants)), format!("{function} in {}", short(file))]
    });
    sections.extend(
        (!unreached.is_empty())
            .then(|| format!("Most of those that no input reaches are in:\n{}", text::table(&Vec::from_iter(rows)))),
    );
    sections.push(text::table(&counts(&tested.score).map(|(name, mutants)| vec![name.into(), number(mutants)])));
    let notes = [
        Some(score(&tested.score)),
        (tested.score.killed_by_output + tested.score.killed_by_status == 0 && tested.score.survived > 0).then(|| {
            "None was killed by output or status. A harness that checks or prints its results notices far more.".into()
        }),
        (tested.unusable > 0).then(|| {
            format!(
                "{} could not judge any, since the original fails or varies there.",
                count(tested.unusable, "input")
            )
        }),
        (!tested.new_inputs.is_empty())
            .then(|| format!("The corpus has {} that killed survivors.", count(tested.new_inputs.len(), "new input"))),
    ];
    sections.push(Vec::from_iter(notes.into_iter().flatten()).join("\n"));
    sections.join("\n\n")
}

pub fn json(tested: &Tested) -> Value {
    json!({
        "score": tested.score.share().percent(),
        "interval": tested.score.interval(),
        "counts": tested.score,
        "new_inputs": tested.new_inputs.len(),
        "unusable_inputs": tested.unusable,
        "mutants": tested.mutants,
    })
}
