//! Data that a fault has cost without the program saying so, found by comparing the run with runs without faults.

use super::{Context, Failure, Judgement, Oracle};
use crate::abi::faults::{FileNote, file};
use crate::abi::request;
use crate::exec::stress::{CommandRun, file_note};
use crate::exec::{Ending, Target};
use crate::fault::loss::{self, Behaviour, Difference};
use crate::model::{Case, Diagnosis, Evidence, Kind, ProcessFault, Stress, Trial, Verdict};
use crate::triage::diagnosis::Diagnoser;
use crate::triage::observe::command::{self, Baseline, stress_of, with_script};
use crate::triage::observe::faults::without_faults;
use crate::triage::observe::input::{self, Comparison};
use crate::triage::observe::{Injection, Observation, Runs};
use anyhow::Result;
use std::collections::HashSet;

pub struct DataLoss;

impl Oracle for DataLoss {
    fn judge(&mut self, observation: &Observation, context: &mut Context) -> Result<Vec<Judgement>> {
        let (Some(injection), case) = (&observation.injection, &observation.case) else { return Ok(Vec::new()) };
        let Context { target, diagnoser, .. } = context;
        let judge = |difference, evidence: &dyn Fn(Diagnosis) -> Evidence| match difference {
            Difference::Loss(what) => Failure::attributed(evidence(diagnose(diagnoser, injection, what))).into(),
            Difference::Other(what) => {
                Judgement::Remark { verdict: Verdict::Differs, key: format!("differs {}", injection.name), what }
            }
        };
        Ok(Vec::from_iter(match &observation.runs {
            Runs::Input(runs) if let Some(comparison) = runs.comparison(target, case)? => {
                let evidence =
                    |diagnosis| Evidence { log: String::new(), ..comparison.run.evidence(diagnoser, diagnosis, case) };
                in_input(target, case, comparison)?.map(|difference| judge(difference, &evidence))
            }
            Runs::Faulted(run, baseline) => {
                let stress = stress_of(case)?;
                let evidence = |mut diagnosis: Diagnosis| {
                    let program = run.log.fired.as_ref().map_or("", |(_, site)| &site.context[0]);
                    diagnosis.key = with_script(&format!("{} {program}", diagnosis.key), stress);
                    observation.command_evidence(run, diagnosis, String::new())
                };
                in_command(target, case, stress, run, baseline)?.map(|difference| judge(difference, &evidence))
            }
            _ => None,
        }))
    }
}

fn diagnose(diagnoser: &Diagnoser, Injection { calls, name, .. }: &Injection, what: String) -> Diagnosis {
    if let Some((fault, place)) = calls.last() {
        return diagnoser.diagnose_loss(what, fault, place);
    }
    let (key, title) = (format!("data-loss {name}"), format!("data-loss after {name}"));
    diagnoser.diagnose_without_report(Kind::DataLoss, "data-loss", key, title, what, &[])
}

fn in_input(target: &mut Target, case: &Case, comparison: &Comparison) -> Result<Option<Difference>> {
    let Comparison { run, faulted, plain } = comparison;
    // A whole program "returns" when Squall has ended it, and it had then not finished with its files.
    if !loss::may_differ(&faulted.trace, &plain.trace) || !case.earlier.is_empty() || run.ending == Ending::Returned {
        return Ok(None);
    }
    let (_, varied) = input::behaviour_of(target, &without_faults(case), request::VARY)?;
    Ok(faulted.difference([plain, &varied], &case.faults, &target.launch.spec.arguments))
}

/// The user's check decides first, and then the comparison with the baseline.
fn in_command(
    target: &mut Target,
    case: &Case,
    stress: &Stress,
    run: &CommandRun,
    baseline: &Baseline,
) -> Result<Option<Difference>> {
    let has_succeeded = run.behaviour.has_succeeded && !stress.trial.cuts_off();
    if (has_succeeded || !baseline.checks_only_the_end)
        && let Some(complaint) = target.fast.data_copy()?.check(stress, &run.output)?
    {
        return Ok(Some(Difference::Loss(format!("the check {complaint}"))));
    }
    let (files, printed) = (files_that_matter(run, baseline), run.behaviour.printed.clone());
    let (faulted, plain) = (Behaviour { has_succeeded, files, printed, ..run.behaviour }, &baseline.run.behaviour);
    // After the other trials, a program may be right to give another result. It still must not destroy its input.
    let owes_the_same_result =
        matches!(stress.trial, Trial::Calls | Trial::ProcessFault { fault: ProcessFault::KillChild, .. });
    let compare = |varied: &Option<Behaviour>| {
        let references = [plain, varied.as_ref().unwrap_or(plain)];
        Some(match faulted.difference(references, &case.faults, &run.named)? {
            Difference::Loss(what)
                if !owes_the_same_result && faulted.destruction(references, &case.faults).is_none() =>
            {
                Difference::Other(what)
            }
            difference => difference,
        })
    };
    let mut varied = baseline.varied.lock().unwrap();
    if compare(&varied).is_none() {
        return Ok(None);
    }
    // What differs may vary by itself, as a time stamp does. A run without faults that comes after this run shows that.
    *varied = Some(command::run_plain(target, stress)?.behaviour.with_variation_of(varied.take(), plain));
    Ok(compare(&varied))
}

/// Leaves out each destroyed file that the command never reads, and also destroys without faults. Such a file is no
/// input, so it counts only if something else was to take its place.
fn files_that_matter(run: &CommandRun, baseline: &Baseline) -> Vec<FileNote> {
    let read = baseline.run.log.read.iter().chain(&run.log.read);
    let read = HashSet::<_>::from_iter(read.map(|path| file_note(path, Default::default(), 0).name));
    let matters = |note: &&FileNote| {
        let mut usual = baseline.run.behaviour.files.iter().filter(|other| other.name == note.name);
        let is_replaced = usual.clone().any(|other| other.fate == file::LEFT && other.contents != note.contents);
        note.fate != file::DESTROYED || read.contains(&note.name) || is_replaced || usual.next().is_none()
    };
    run.behaviour.files.iter().filter(matters).copied().collect()
}
