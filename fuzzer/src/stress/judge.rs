//! Gives the verdict on a case, and makes sure of it.

use super::stage::{LONGEST_PLAIN_RUN, Observed, Stage, ending, first_words, note};
use super::tracer::{Order, SUSPENSION};
use crate::abi::faults::file;
use crate::fault::loss::{Behaviour, Difference};
use crate::model::{
    Blow, Case, Diagnosis, Evidence, Kind, Remark, Reproduction, Stress, Trial, Verdict, Word, content_name,
};
use crate::triage::{Diagnoser, is_deliberate, story};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const TRIES: u32 = 3;
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(1);
/// These run any script, so what goes wrong under them is told apart by the command too.
const INTERPRETERS: [&str; 11] = ["sh", "bash", "dash", "zsh", "python", "perl", "ruby", "node", "php", "env", "make"];

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    /// The fault never happened.
    Unreached,
    Handled,
    Listed(Remark),
    Bug(Box<Evidence>),
}

/// A bug with its log, or else what there is to list.
type Harm = Result<(Diagnosis, String), Option<(Verdict, String)>>;

/// How the command goes with these values and no fault.
pub struct Plain {
    values: Vec<(String, String)>,
    pub observed: Observed,
    /// Another such run, which differs from the first if any has.
    varied: Option<Behaviour>,
    /// The keys of what goes wrong in it anyway, in a child that the command does without.
    usual: Vec<String>,
    /// The check is for a finished run alone, since it fails before one has begun.
    pub checks_only_the_end: bool,
}

pub struct Judge {
    pub stage: Stage,
    pub diagnoser: Diagnoser,
    pub plain: Option<Plain>,
    pub runs: u64,
}

pub fn stress_of(case: &Case) -> &Stress {
    case.stress.as_deref().expect("a rig gets only cases of stress")
}

/// For a bug that has no stack to tell it from another script's.
pub fn with_script(key: &str, stress: &Stress) -> String {
    let name = stress.command[0].file_name().unwrap_or_default().to_string_lossy();
    let words = Vec::from_iter(stress.command.iter().map(|word| word.0.as_encoded_bytes())).join(&0);
    match INTERPRETERS
        .contains(&name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.'))
    {
        true => format!("{key} of {:.8}", content_name(&words)),
        false => key.into(),
    }
}

/// Its name, and what happened in words.
fn cause(stress: &Stress, observed: &Observed) -> Option<(String, String)> {
    let ran = &observed.ran;
    Some(match &stress.trial {
        &Trial::Blow { blow, call, .. } => {
            let program = ran.struck.as_ref()?;
            let what = match blow {
                Blow::Kill => "the command was killed".into(),
                Blow::Battery => "a dying battery sent SIGTERM, and SIGKILL a moment later,".into(),
                Blow::Suspend => format!("the machine was suspended for {SUSPENSION:?}"),
                Blow::Starve => "the processor became ten times slower".into(),
                Blow::KillChild => format!("`{program}` alone was killed"),
            };
            let name = if blow == Blow::KillChild {
                format!("a kill of {program}")
            } else {
                super::sweep::blow_name(blow).into()
            };
            (name, format!("{what} at call {call} of `{program}`"))
        }
        Trial::Link(link) if ran.has_used_network => {
            (format!("link {}", link.name), format!("the network was a link of {}", link.name))
        }
        _ => {
            let (fault, site) = ran.fired.as_ref()?;
            (
                format!("{} {}", site.context[0], fault.call),
                format!("under `{}`, {}", site.context[0], story::fault(fault, &site.place)),
            )
        }
    })
}

impl Judge {
    pub fn observe(&mut self, case: &Case, surveys: bool, patience: u32) -> Result<Observed> {
        let stress = stress_of(case);
        let deadline = Duration::from_millis(stress.deadline_ms.unwrap_or(0));
        let is_plain = stress.trial == Trial::Calls && case.faults.is_empty();
        let timeout = match (stress.timeout_ms, &self.plain) {
            _ if surveys || matches!(stress.trial, Trial::Power(_)) => {
                10 * stress.timeout_ms.map_or(LONGEST_PLAIN_RUN, Duration::from_millis)
            }
            (Some(timeout), _) => Duration::from_millis(timeout),
            (None, Some(plain)) if !is_plain => SHORTEST_TIMEOUT + 10 * plain.observed.ran.time,
            _ => LONGEST_PLAIN_RUN,
        };
        self.runs += 1;
        self.stage.run(&Order {
            stress,
            fault: case.faults.first(),
            surveys,
            timeout: timeout.max(deadline) * patience,
        })
    }

    fn without_faults(case: &Case) -> Case {
        Case { stress: Some(Box::new(Stress { trial: Trial::Calls, ..stress_of(case).clone() })), ..Case::default() }
    }

    /// Learns how the command goes with the case's values. Returns the bug, if it has one without any fault.
    pub fn learn(&mut self, case: &Case) -> Result<Option<Box<Evidence>>> {
        let (case, values) = (Self::without_faults(case), &stress_of(case).values);
        if self.plain.take_if(|plain| plain.values != *values).is_none() && self.plain.is_some() {
            return Ok(None);
        }
        let (mut first, mut failures) = (None::<Box<Evidence>>, 0);
        for tries in 1..=TRIES {
            let observed = self.observe(&case, false, 1)?;
            let Some(bug) = self.plain_failure(&case, &observed)? else {
                let stress = stress_of(&case);
                self.stage.clear()?;
                let checks_only_the_end = self.stage.check(stress, &[])?.is_some();
                let usual = self.crashes(&observed).into_iter().map(|(diagnosis, _)| diagnosis.key).collect();
                self.plain = Some(Plain { values: values.clone(), observed, varied: None, usual, checks_only_the_end });
                let reproduction = Reproduction { tries, failures };
                return Ok(first
                    .filter(|bug| bug.diagnosis.kind == Kind::Crash)
                    .map(|bug| Evidence { reproduction, ..*bug }.into()));
            };
            failures += 1;
            first.get_or_insert(bug).reproduction = Reproduction { tries, failures };
            if observed.ran.stuck.is_some() {
                break;
            }
        }
        Ok(first)
    }

    fn plain_failure(&mut self, case: &Case, observed: &Observed) -> Result<Option<Box<Evidence>>> {
        let (stress, ran) = (stress_of(case), &observed.ran);
        let has_crashed =
            !observed.behaviour.has_succeeded || ran.crashes.iter().any(|(_, is_the_command)| *is_the_command);
        let (diagnosis, log) = match self.crashes(observed).into_iter().next().filter(|_| has_crashed) {
            Some(crash) => crash,
            None if let Some(late) = self.lateness(stress, observed, "no fault") => (late, String::new()),
            None if let Some(stuck) = ran.stuck.as_ref().filter(|_| !stress.values.is_empty()) => {
                (self.diagnoser.diagnose_stuck(format!("the command {}", ending(ran)), &stuck.samples), String::new())
            }
            None => {
                let (who, how, said) = match observed.behaviour.has_succeeded {
                    false => ("command", ending(ran), observed.errors.clone()),
                    true if let Some((how, said)) = self.stage.check(stress, &observed.output)? => ("check", how, said),
                    true => return Ok(None),
                };
                let message = format!("the {who} {how}{}", first_words(&said));
                if stress.values.is_empty() {
                    let advice = match (who, &ran.stuck) {
                        ("check", _) => "It has to pass after a run in which nothing goes wrong",
                        (_, Some(_)) => "It has to end by itself. If it needs longer, give a --timeout",
                        _ => {
                            "It runs in a sandbox, where it can write only to the data and to /tmp, and in the Landlock tier cannot set a file's mode, owner or times. If that status is success, give it as --status"
                        }
                    };
                    bail!("with no fault at all, {message}\n{advice}");
                }
                let key = with_script(&format!("failure {who} {how}"), stress);
                (
                    self.diagnoser.diagnose_plainly(
                        Kind::Crash,
                        "failure",
                        key,
                        format!("failure of the {who}"),
                        message,
                        &[],
                    ),
                    String::new(),
                )
            }
        };
        Ok(Some(evidence(diagnosis, case.clone(), observed, log)))
    }

    /// Each with its log.
    pub fn crashes(&self, Observed { ran, errors, .. }: &Observed) -> Vec<(Diagnosis, String)> {
        let errors = String::from_utf8_lossy(errors);
        // Go turns the signal into a panic.
        let in_go =
            ran.handled_crash.as_ref().filter(|_| errors.contains("panic: runtime error: invalid memory address"));
        let reports = ran.crashes.iter().map(|(report, _)| report).chain(in_go).map(String::as_str);
        let by_sanitizer = Some(&*errors).filter(|errors| errors.contains("Sanitizer"));
        by_sanitizer
            .into_iter()
            .chain(reports)
            .filter_map(|report| self.diagnoser.diagnose_text(report, errors.as_bytes()))
            .collect()
    }

    fn lateness(&self, stress: &Stress, observed: &Observed, cause: &str) -> Option<Diagnosis> {
        let deadline = Duration::from_millis(stress.deadline_ms?);
        let took = if observed.ran.stuck.is_some() {
            ending(&observed.ran)
        } else {
            format!("took {:.2?}", observed.ran.time)
        };
        let (key, message) = (
            with_script(&format!("late {cause}"), stress),
            format!("the command {took}, and the deadline is {deadline:?}"),
        );
        (observed.ran.time > deadline).then(|| {
            self.diagnoser.diagnose_plainly(
                Kind::Late,
                "late",
                key,
                if observed.ran.fired.is_some() {
                    "late".into()
                } else {
                    format!("late after {cause}").replace("after no", "with no")
                },
                message,
                &[],
            )
        })
    }

    /// For a case with a fault. A bug whose key is `known` is not run again.
    pub fn examine(&mut self, case: &Case, known: &[String]) -> Result<Outcome> {
        let mut outcome = self.try_once(case, 1)?;
        if let (Outcome::Unreached, Some(fault)) = (&outcome, case.faults.first().filter(|fault| fault.detail != 0)) {
            // The key holds addresses, which may have moved.
            return self.examine(
                &Case { faults: vec![crate::model::Fault { detail: 0, ..fault.clone() }], ..case.clone() },
                known,
            );
        }
        let Outcome::Bug(bug) = &mut outcome else { return Ok(outcome) };
        let (kind, mut failures) = (bug.diagnosis.kind, 1);
        let (tries, patience) = if kind == Kind::Hang { (2, 3) } else { (TRIES, 1) };
        for _ in (1..tries).filter(|_| !known.contains(&bug.diagnosis.key)) {
            match self.try_once(case, patience)? {
                Outcome::Bug(again) if again.diagnosis.kind == kind => failures += 1,
                // Only a crash speaks for itself.
                other if kind != Kind::Crash => {
                    return Ok(if let Outcome::Listed(_) = other { other } else { Outcome::Handled });
                }
                _ => {}
            }
        }
        if !known.contains(&bug.diagnosis.key) {
            bug.reproduction = Reproduction { tries, failures };
        }
        Ok(outcome)
    }

    fn try_once(&mut self, case: &Case, patience: u32) -> Result<Outcome> {
        let (stress, mut observed) = (stress_of(case), self.observe(case, false, patience)?);
        let Some((name, cause)) = cause(stress, &observed) else { return Ok(Outcome::Unreached) };
        let fired = observed.ran.fired.clone();
        let listed = |verdict, what: &str| {
            let key = format!(
                "{verdict:?} {name} {}",
                fired.as_ref().and_then(|(_, site)| site.context.get(1)).map_or("", |site| site)
            );
            Outcome::Listed(Remark { verdict, key, story: format!("{cause}; then {what}") })
        };
        let (mut diagnosis, log) = match self.harm(stress, &mut observed, &name)? {
            Ok(harm) => harm,
            Err(Some((verdict, what))) => return Ok(listed(verdict, &what)),
            Err(None) => return Ok(Outcome::Handled),
        };
        let faults = Vec::from_iter(fired.iter().map(|(fault, _)| fault.clone()));
        if let Some((fault, site)) = &fired {
            story::tell_of(&mut diagnosis, fault, &site.place);
        }
        diagnosis.story = Some(format!("{cause}; then {}", story::harm(&diagnosis)));
        Ok(Outcome::Bug(evidence(diagnosis, Case { faults, ..case.clone() }, &observed, log)))
    }

    fn harm(&mut self, stress: &Stress, observed: &mut Observed, name: &str) -> Result<Harm> {
        let plain = self.plain.as_ref().expect("it has been learnt");
        let (mut listed, ran) = (None, &observed.ran);
        let is_careless = |program| {
            plain
                .observed
                .ran
                .bad_closes
                .iter()
                .chain(&ran.bad_closes)
                .any(|(other, report)| other == program && report.is_none())
        };
        let twice = ran.bad_closes.iter().filter(|(program, _)| !is_careless(program));
        let twice = twice.filter_map(|(_, report)| self.diagnoser.diagnose_text(report.as_ref()?, &[]));
        for (diagnosis, log) in self
            .crashes(observed)
            .into_iter()
            .chain(twice)
            .filter(|(diagnosis, _)| !plain.usual.contains(&diagnosis.key))
        {
            // GLib and others stop on purpose with a breakpoint.
            if !is_deliberate(&diagnosis) && !diagnosis.message.contains("SIGTRAP") {
                return Ok(Ok((diagnosis, log)));
            }
            listed = Some((Verdict::Stops, story::stop(&diagnosis)));
        }
        if let Some(stuck) = ran.stuck.as_ref().filter(|stuck| !stuck.is_excused) {
            let message =
                format!("it was still {} after {:.1?}", if stuck.spins { "running" } else { "blocked" }, ran.time);
            let mut diagnosis = self.diagnoser.diagnose_stuck(message, &stuck.samples);
            diagnosis.key = with_script(&diagnosis.key, stress);
            return Ok(Ok((diagnosis, String::new())));
        }
        if ran.has_broken_pipe && !plain.observed.ran.has_broken_pipe {
            listed = listed.or(Some((Verdict::Stops, "SIGPIPE ended a program".into())));
        }
        if ran.stuck.is_some() {
            listed =
                Some((Verdict::Waits, "the command was still waiting, with a limit of its own or for a peer".into()));
        }
        let is_cut_off = matches!(stress.trial, Trial::Blow { blow: Blow::Kill | Blow::Battery, .. });
        observed.behaviour.has_succeeded &= !is_cut_off;
        let is_checked = observed.behaviour.has_succeeded || !plain.checks_only_the_end;
        let failed_check = if is_checked { self.stage.check(stress, &observed.output)? } else { None };
        let loss = match (failed_check, self.difference(stress, observed)?) {
            (Some((how, said)), _) => Some(format!("the check {how}{}", first_words(&said))),
            (_, Some(Difference::Loss(what))) => Some(what),
            (_, Some(Difference::Other(what))) => {
                listed = listed.or(Some((Verdict::Differs, what)));
                None
            }
            _ => None,
        };
        let diagnosis = loss.map(|what| {
            let mut diagnosis = match &observed.ran.fired {
                Some((fault, site)) => self.diagnoser.diagnose_loss(what, fault, &site.place),
                None => self.diagnoser.diagnose_plainly(
                    Kind::DataLoss,
                    "data-loss",
                    format!("data-loss {name}"),
                    format!("data-loss after {name}"),
                    what,
                    &[],
                ),
            };
            let program = observed.ran.fired.as_ref().map_or("", |(_, site)| &site.context[0]);
            diagnosis.key = with_script(&format!("{} {program}", diagnosis.key), stress);
            diagnosis
        });
        let late = || self.lateness(stress, observed, name).filter(|_| !is_cut_off);
        Ok(diagnosis.or_else(late).map(|diagnosis| (diagnosis, String::new())).ok_or(listed))
    }

    /// What differs may vary by itself, as a time stamp does. A plain run that comes after this one would show that.
    fn difference(&mut self, stress: &Stress, observed: &mut Observed) -> Result<Option<Difference>> {
        let plain = self.plain.as_ref().expect("it has been learnt");
        let read = plain.observed.ran.read.iter().chain(&observed.ran.read);
        let read = std::collections::HashSet::<_>::from_iter(read.map(|path| note(path, Default::default(), 0).name));
        // A file that was never read is no input. It is lost only if something else was to take its place.
        let usual = &plain.observed.behaviour.files;
        observed.behaviour.files.retain(|gone| {
            let mut same_name = usual.iter().filter(|other| other.name == gone.name);
            let is_replaced =
                same_name.clone().any(|other| other.fate == file::LEFT && other.contents != gone.contents);
            gone.fate != file::DESTROYED || read.contains(&gone.name) || is_replaced || same_name.next().is_none()
        });
        let faults = Vec::from_iter(observed.ran.fired.iter().map(|(fault, _)| fault.clone()));
        let named = Vec::from_iter(self.stage.scene.named.iter().map(|name| Word(name.into())));
        let is_strict = matches!(stress.trial, Trial::Calls | Trial::Blow { blow: Blow::KillChild, .. });
        let compare = |plain: &Plain| {
            let references = [&plain.observed.behaviour, plain.varied.as_ref().unwrap_or(&plain.observed.behaviour)];
            match observed.behaviour.difference(references, &faults, &named)? {
                Difference::Loss(what)
                    if !is_strict && observed.behaviour.destruction(references, &faults).is_none() =>
                {
                    Some(Difference::Other(what))
                }
                difference => Some(difference),
            }
        };
        if compare(plain).is_none() {
            return Ok(None);
        }
        let case = Case { stress: Some(Box::new(stress.clone())), ..Case::default() };
        let again = self.observe(&Self::without_faults(&case), false, 1)?.behaviour;
        let plain = self.plain.as_mut().expect("it has been learnt");
        plain.varied = Some(again.with_variation_of(plain.varied.take(), &plain.observed.behaviour));
        Ok(compare(plain))
    }
}

pub fn evidence(mut diagnosis: Diagnosis, case: Case, observed: &Observed, log: String) -> Box<Evidence> {
    diagnosis.narrow(stress_of(&case));
    Evidence::of_one_run(diagnosis, case, observed.behaviour.printed.clone(), log).into()
}
