//! Goes through the states that a loss of power could leave, and finds those that are wrong.

use super::invariants::{self, Invariant};
use super::story;
use crate::exec::stress::CommandRun;
use crate::exec::stress::power::{Change, Disk, DiskState, Recording, Snapshot};
use crate::model::{Evidence, Kind, PowerModel, Stress, Trial, name_of};
use crate::triage::diagnosis::grouping::asker;
use crate::triage::observe::command::{stress_of, with_script};
use crate::triage::observe::{Observation, Runs};
use crate::triage::oracles::{Context, Failure, Judgement, Oracle};
use anyhow::{Result, bail};
use rustc_hash::FxHashSet;
use xxhash_rust::xxh3::xxh3_64;

/// The power is cut at no more than this many moments.
const MAX_MOMENTS: usize = 1000;

pub struct PowerLoss;

/// One recorded run, whose states are being judged.
struct Search<'a> {
    observation: &'a Observation,
    stress: &'a Stress,
    run: &'a CommandRun,
    recording: &'a Recording,
    model: PowerModel,
    /// Empty if there is a check.
    invariants: Vec<Invariant>,
    /// The keys of the failures so far.
    keys: FxHashSet<String>,
}

/// What is wrong with a state.
struct Damage {
    key: String,
    what: String,
    /// The operation to blame.
    culprit: usize,
    /// The lost operations that mattered, and the operation that relied on them.
    lost: Vec<usize>,
    before: Option<usize>,
    /// What the check printed.
    printed: Vec<u8>,
}

impl Oracle for PowerLoss {
    fn judge(&mut self, observation: &Observation, context: &mut Context) -> Result<Vec<Judgement>> {
        let Runs::Recorded(run, baseline) = &observation.runs else { return Ok(Vec::new()) };
        let stress = stress_of(&observation.case)?;
        let (Some(recording), &Trial::Power(model)) = (&run.log.recording, &stress.trial) else {
            bail!("the run's file operations were not recorded")
        };
        if let Some(path) = &run.unrecorded {
            let call =
                recording.unseen.first().copied().unwrap_or("a call that Squall does not know, or writes that race");
            let note = format!(
                "power loss is not judged, because {} was changed in a way that is unsupported: {call}",
                path.display()
            );
            return Ok(vec![Judgement::Note(note), Judgement::Untested]);
        }
        let (mut judgements, mut invariants) = (Vec::new(), Vec::new());
        if stress.check.is_none() {
            invariants = invariants::of(recording, &run.log.read);
            judgements.extend(need_for_a_check(recording, &invariants).map(Judgement::Note));
            if invariants.is_empty() && !judgements.is_empty() {
                judgements.push(Judgement::Untested);
                return Ok(judgements);
            }
        }
        let (mut moments, end) = (moments(recording), recording.operations.len());
        if moments.len() < end {
            judgements.push(Judgement::Note(format!("the power was cut at {} of {end} moments", moments.len())));
        }
        moments.retain(|&moment| !baseline.checks_only_the_end || moment == end);
        let mut search = Search { observation, stress, run, recording, model, invariants, keys: FxHashSet::default() };
        let states = search.judge_states(context, &moments, &mut judgements)?;
        judgements.push(Judgement::CrashStates(states));
        Ok(judgements)
    }
}

/// Tells the user what the invariants cannot judge.
fn need_for_a_check(recording: &Recording, invariants: &[Invariant]) -> Option<String> {
    if let [first, others @ ..] = &invariants::updated_in_place(recording)[..] {
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        return Some(format!(
            "the command updates {first}{others} in place, and only a --check can judge that after a power loss"
        ));
    }
    let only_prints = recording.operations.iter().all(|operation| matches!(operation.change, Change::Print(_)));
    (invariants.is_empty() && !only_prints).then(|| {
        "the command replaces no file by rename and deletes no input, so only a --check can judge a power loss".into()
    })
}

/// The numbers of operations after which the power is cut. A long recording is thinned out, most of all within runs of
/// writes to one file.
fn moments(recording: &Recording) -> Vec<usize> {
    let file = |index: usize| recording.operations.get(index).and_then(|operation| operation.change.file());
    let (mut within, mut between): (Vec<_>, Vec<_>) = (1..=recording.operations.len())
        .partition(|&moment| file(moment).is_some() && file(moment) == file(moment - 1));
    let thin = |moments: &mut Vec<usize>, most: usize| {
        *moments = Vec::from_iter(moments.iter().rev().step_by(moments.len().div_ceil(most).max(1)).copied());
    };
    thin(&mut between, MAX_MOMENTS * 3 / 4);
    thin(&mut within, MAX_MOMENTS - between.len());
    between.extend(within);
    between.sort();
    between
}

impl Search<'_> {
    /// Adds a failure for each way in which states are wrong, and returns how many states it has judged. It stops at
    /// the state that shows the wanted bug, and leaves that state in the private copy.
    fn judge_states(&mut self, context: &mut Context, moments: &[usize], found: &mut Vec<Judgement>) -> Result<u64> {
        let Self { recording, stress, .. } = *self;
        // Two states are the same if they hold the same changes. For a check, the same output must have been printed too.
        let mark = |index: usize| match recording.operations[index].change {
            Change::Sync(_) => 0,
            Change::Print(_) if stress.check.is_none() => 0,
            _ => xxh3_64(&index.to_le_bytes()),
        };
        let (disk, (share, shares)) = (Disk::new(recording, self.model), context.goal.share.unwrap_or((0, 1)));
        let (mut seen, mut count) = (FxHashSet::default(), 0);
        for &moment in moments {
            let (all, mut failed_ways) = ((0..moment).map(mark).fold(0, u64::wrapping_add), Vec::new());
            for state in disk.states(moment) {
                let hash = state.lost.iter().fold(all, |hash, &index| hash.wrapping_sub(mark(index)));
                if !seen.insert((hash, state.torn)) || seen.len() % shares != share {
                    continue;
                }
                count += 1;
                let damage = match stress.check {
                    Some(_) => self.by_check(context, &state, &mut failed_ways)?,
                    None => self.by_invariants(&state),
                };
                let Some(damage) = damage.filter(|damage| self.keys.insert(damage.key.clone())) else { continue };
                let evidence = self.evidence(context, &state, damage);
                let is_wanted = context.goal.wanted.is_some_and(|wanted| wanted.key == evidence.diagnosis.key);
                found.push(Failure::attributed(evidence).into());
                if is_wanted {
                    context.target.fast.data_copy()?.rebuild(Snapshot { recording, state: &state })?;
                    return Ok(count);
                }
            }
        }
        Ok(count)
    }

    fn by_invariants(&self, state: &DiskState) -> Option<Damage> {
        let operations = &self.recording.operations;
        let key = |invariant: &Invariant| {
            let operation = &operations[invariant.at];
            let verb = operation.text.split([' ', ',']).next().unwrap_or_default();
            let function = asker(&operation.site.place.stack).map_or("", |symbol| &symbol.frame.function);
            with_script(&format!("power {verb} {} {function}", operation.site.context[0]), self.stress)
        };
        let is_reported = |invariant: &Invariant| self.keys.contains(&key(invariant));
        let (broken, what) = invariants::first_broken(self.recording, &self.invariants, state, is_reported)?;
        let is_on_new_file = |index: &usize| match operations[*index].change {
            Change::Create(_, node) | Change::Rename { node, .. } => node == broken.new,
            ref other => other.file() == Some(broken.new),
        };
        let lost = state.lost.iter().copied().filter(is_on_new_file).filter(|&index| index < broken.at).collect();
        Some(Damage { key: key(broken), what, culprit: broken.at, lost, before: Some(broken.at), printed: Vec::new() })
    }

    /// `failed_ways` has the ways in which the check has failed at this moment, on states that had lost less. A new way has
    /// to happen twice.
    fn by_check(
        &self,
        context: &mut Context,
        state: &DiskState,
        failed_ways: &mut Vec<String>,
    ) -> Result<Option<Damage>> {
        let Self { recording, stress, run, .. } = *self;
        let operations = &recording.operations;
        let printed = operations[..state.moment].iter().rev().find_map(|operation| match operation.change {
            Change::Print(len) => Some(len.min(run.output.len())),
            _ => None,
        });
        let data = context.target.fast.data_copy()?;
        let mut check = || {
            data.rebuild(Snapshot { recording, state })?;
            data.check(stress, &run.output[..printed.unwrap_or(0)])
        };
        let Some(complaint) = check()? else { return Ok(None) };
        let quote = complaint.quote();
        let words = quote.split(|character: char| !character.is_alphabetic()).filter(|word| !word.is_empty());
        let way = format!("{} {}", complaint.how, Vec::from_iter(words.take(2)).join(" "));
        let is_of_name = state.lost.first().is_some_and(|&index| operations[index].change.file().is_none());
        let key = with_script(&format!("power check {way} {}", if is_of_name { "names" } else { "data" }), stress);
        if failed_ways.contains(&way) || !context.goal.known.contains(&key) && check()?.is_none() {
            return Ok(None);
        }
        failed_ways.push(way);
        let relies = |&index: &usize| state.has(index) && !matches!(operations[index].change, Change::Sync(_));
        Ok(Some(Damage {
            key,
            what: format!("the check {complaint}"),
            culprit: state.lost.first().copied().unwrap_or(state.moment - 1),
            lost: state.lost.clone(),
            before: state.lost.last().and_then(|&last| (last..state.moment).find(relies)),
            printed: complaint.printed,
        }))
    }

    fn evidence(&self, context: &Context, state: &DiskState, damage: Damage) -> Evidence {
        let (Damage { key, what, culprit, lost, before, printed }, operations) = (damage, &self.recording.operations);
        let stack = &operations[culprit].site.place.stack;
        let mut diagnosis =
            context.diagnoser.diagnose_without_report(Kind::DataLoss, "power-loss", key, String::new(), what, stack);
        let (last, remedy) = (&operations[state.moment - 1].text, story::remedy(self.recording, &lost, before));
        diagnosis.story = Some(format!("the power went after `{last}`; then {}. {remedy}", diagnosis.message));
        let listing = story::listing(self.recording, state);
        let log = format!("File operations, under the {} model:\n{listing}", name_of(self.model));
        Evidence { output: printed, ..self.observation.command_evidence(self.run, diagnosis, log) }
    }
}
