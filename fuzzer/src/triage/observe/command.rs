//! Runs a command under `stress`.

use super::{Injection, Observation, Runs};
use crate::exec::stress::{CommandRun, LONGEST_PLAIN_RUN};
use crate::exec::{Batch, Ending, Options, Probe, Results, Target};
use crate::fault::loss::Behaviour;
use crate::model::{Case, Diagnosis, Fault, Stress, Trial, content_name};
use crate::triage::diagnosis::Diagnoser;
use anyhow::{Context, Result};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);
/// These programs run any script, so their failures are told apart by the whole command too.
const INTERPRETERS: [&str; 11] = ["sh", "bash", "dash", "zsh", "python", "perl", "ruby", "node", "php", "env", "make"];

/// What a command does with one set of values and no fault. Runs with a fault are judged against it.
pub struct Baseline {
    pub values: Vec<(String, String)>,
    pub run: Box<CommandRun>,
    /// Another run without faults. It differs from the first wherever any such run has.
    pub varied: Mutex<Option<Behaviour>>,
    /// The keys of the crashes that happen anyway, in children that the command does not need.
    pub usual_crashes: Vec<String>,
    /// The check fails before the command has run, so it can judge only a run that has succeeded.
    pub checks_only_the_end: bool,
}

impl Baseline {
    /// `run` has had no fault, and has passed.
    pub fn new(target: &mut Target, diagnoser: &Diagnoser, stress: &Stress, run: Box<CommandRun>) -> Result<Self> {
        let data = target.fast.data_copy()?;
        data.restore()?;
        Ok(Self {
            checks_only_the_end: data.check(stress, &[])?.is_some(),
            usual_crashes: crashes(diagnoser, &run).into_iter().map(|(diagnosis, _)| diagnosis.key).collect(),
            values: stress.values.clone(),
            varied: Mutex::default(),
            run,
        })
    }
}

pub fn stress_of(case: &Case) -> Result<&Stress> {
    case.stress.as_deref().context("the case has no command")
}

/// Whether nothing goes wrong in this case of a command.
pub fn is_plain(case: &Case) -> bool {
    case.faults.is_empty() && case.stress.as_ref().is_some_and(|stress| stress.trial == Trial::Calls)
}

/// Every case needs a baseline, except a plain case and a crowd. The timeout is multiplied by `patience`. Returns None
/// if the run never got to the case's fault.
pub fn observe(
    target: &mut Target,
    case: &Case,
    baseline: Option<Arc<Baseline>>,
    patience: u32,
) -> Result<Option<Observation>> {
    let stress = stress_of(case)?;
    let timeout = match (&stress.trial, &baseline) {
        (Trial::Power(_), _) => slowed_timeout(stress),
        (_, Some(baseline)) if !is_plain(case) => timeout(stress, SHORTEST_TIMEOUT + 10 * baseline.run.log.time),
        _ => timeout(stress, LONGEST_PLAIN_RUN),
    };
    let (ending, run) = execute(target, case, Options::within(timeout * patience))?;
    let observation = |runs| Observation { case: case.clone(), injection: None, ending, runs };
    let needed_baseline = || baseline.clone().context("the command has not been run without faults");
    Ok(match stress.trial {
        _ if is_plain(case) => Some(observation(Runs::Plain(run))),
        Trial::Crowd(_) => Some(observation(Runs::Loaded(run))),
        Trial::Power(_) => Some(observation(Runs::Recorded(run, needed_baseline()?))),
        _ => match (Injection::of_trial(&stress.trial, &run.log), &case.faults[..]) {
            (Some(injection), _) => Some(Observation {
                case: Case { faults: injection.faults(), ..case.clone() },
                injection: Some(injection),
                ending,
                runs: Runs::Faulted(run, needed_baseline()?),
            }),
            // The detail is a key made of addresses, which may have moved. Without it, every call is looked at.
            (None, [fault @ Fault { detail: 1.., .. }, ..]) => {
                let case = Case { faults: vec![Fault { detail: 0, ..fault.clone() }], ..case.clone() };
                observe(target, &case, baseline, patience)?
            }
            (None, _) => None,
        },
    })
}

pub fn run_plain(target: &mut Target, stress: &Stress) -> Result<Box<CommandRun>> {
    let options = Options::within(timeout(stress, LONGEST_PLAIN_RUN));
    Ok(execute(target, &stress.case(Trial::Calls, None), options)?.1)
}

/// Runs a command without faults, and lists the places where a fault could be injected.
pub fn survey(target: &mut Target, stress: &Stress) -> Result<Box<CommandRun>> {
    let options = Options::within(slowed_timeout(stress)).probe(Probe::FaultSites);
    Ok(execute(target, &stress.case(Trial::Calls, None), options)?.1)
}

fn execute(target: &mut Target, case: &Case, options: Options) -> Result<(Ending, Box<CommandRun>)> {
    let mut results = Results::default();
    target.fast.run(&mut Batch::of_command(case), &options, &mut results)?;
    let run = results.command.context("this target cannot run a command")?;
    Ok((results.outcomes[0].ending, run))
}

/// The user's timeout or else the default, but never less than the deadline.
fn timeout(stress: &Stress, default: Duration) -> Duration {
    let deadline = Duration::from_millis(stress.deadline_ms.unwrap_or(0));
    stress.timeout_ms.map_or(default, Duration::from_millis).max(deadline)
}

/// For a run in which the tracer reads the stack at nearly every call.
fn slowed_timeout(stress: &Stress) -> Duration {
    timeout(&Stress { timeout_ms: stress.timeout_ms.map(|time| 10 * time), ..stress.clone() }, 10 * LONGEST_PLAIN_RUN)
}

/// The crashes in all of a run's processes, each with its symbolised report.
pub fn crashes(diagnoser: &Diagnoser, CommandRun { log, errors, .. }: &CommandRun) -> Vec<(Diagnosis, String)> {
    let errors = String::from_utf8_lossy(errors);
    // Go handles the signal, and turns it into a panic.
    let in_go = log.handled_crash.as_ref().filter(|_| errors.contains("panic: runtime error: invalid memory address"));
    let by_signal = log.crashes.iter().map(|(report, _)| report).chain(in_go).map(String::as_str);
    let by_sanitizer = Some(&*errors).filter(|errors| errors.contains("Sanitizer"));
    let reports = by_sanitizer.into_iter().chain(by_signal);
    reports.filter_map(|report| diagnoser.diagnose_text(report, errors.as_bytes())).collect()
}

/// Adds a hash of the command to a key, if the command is an interpreter. Its stack does not tell one script from another.
pub fn with_script(key: &str, stress: &Stress) -> String {
    let name = stress.command[0].file_name().unwrap_or_default().to_string_lossy();
    let without_version = name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
    if !INTERPRETERS.contains(&without_version) {
        return key.into();
    }
    let words = Vec::from_iter(stress.command.iter().map(|word| word.0.as_encoded_bytes())).join(&0);
    format!("{key} of {:.8}", content_name(&words))
}
