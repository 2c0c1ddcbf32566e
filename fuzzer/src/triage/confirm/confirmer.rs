//! Observes a case, asks the oracles about it, and repeats it as the rules require.

use super::confirmation::Confirmation;
use crate::exec::{Advice, Capability, Ending, Target};
use crate::model::{Case, Diagnosis, Evidence, Kind, Reproduction, Stress, Trial, Variant};
use crate::triage::diagnosis::Diagnoser;
use crate::triage::observe::command::{self, Baseline};
use crate::triage::observe::faults::without_faults;
use crate::triage::observe::{Injection, Observation, Runs, input};
use crate::triage::oracles::{self, Context, Goal, Judgement, Oracle};
use crate::triage::rules;
use anyhow::{Result, bail};
use std::collections::HashSet;
use std::sync::Arc;

/// Each worker has its own.
pub struct Confirmer {
    diagnoser: Diagnoser,
    oracles: Vec<Box<dyn Oracle>>,
    /// The keys of the bugs that have shown when the program was started anew for each run.
    shown_unforked: HashSet<String>,
    /// For the values of the latest command. None if that command fails without any fault.
    baseline: Option<Arc<Baseline>>,
}

impl Confirmer {
    pub fn new(target: &Target) -> Self {
        let diagnoser = Diagnoser::new(target.launch.build.clone());
        Self { diagnoser, oracles: oracles::all(), shown_unforked: HashSet::new(), baseline: None }
    }

    pub fn diagnoser(&self) -> &Diagnoser {
        &self.diagnoser
    }

    /// What the command of the latest case does without faults. None if it fails.
    pub fn baseline(&self) -> Option<&Baseline> {
        self.baseline.as_deref()
    }

    pub fn bugs(&mut self, target: &mut Target, case: &Case) -> Result<Vec<Evidence>> {
        Ok(self.confirm(target, case, Goal::default())?.bugs)
    }

    /// Runs a case in new processes, as often as it takes to believe what it shows.
    pub fn confirm(&mut self, target: &mut Target, case: &Case, goal: Goal) -> Result<Confirmation> {
        let mut without_any_fault = None;
        if let Some(stress) = case.stress.as_deref().filter(|stress| stress.load.is_none()) {
            without_any_fault = self.learn_baseline(target, stress)?;
            if self.baseline.is_none() || command::is_plain(case) {
                let (bugs, is_tested) = (Vec::from_iter(without_any_fault), self.baseline.is_some());
                return Ok(Confirmation { bugs, is_tested, ..Confirmation::untested() });
            }
        }
        let first = self.examine_unforked(target, case, goal)?;
        let mut confirmation = self.repeat(target, first, goal)?;
        confirmation.bugs.splice(0..0, without_any_fault);
        Ok(confirmation)
    }

    /// Runs a command without faults until it passes, unless that has been done for its values. Returns the bug that it
    /// has without any fault, if there is one.
    fn learn_baseline(&mut self, target: &mut Target, stress: &Stress) -> Result<Option<Evidence>> {
        self.baseline.take_if(|baseline| baseline.values != stress.values);
        if self.baseline.is_some() {
            return Ok(None);
        }
        let (case, mut first) = (stress.case(Trial::Calls, None), None::<Evidence>);
        for tries in 1..=rules::FEW_TRIES {
            let Some(observation) = command::observe(target, &case, None, 1)? else { break };
            let Some(bug) = self.judge(target, &observation, Goal::default())?.bugs.pop() else {
                if let Runs::Plain(run) = observation.runs {
                    self.baseline = Some(Arc::new(Baseline::new(target, &self.diagnoser, stress, run)?));
                }
                first.iter_mut().for_each(|bug| bug.reproduction.tries = tries);
                return Ok(first.filter(rules::counts_if_flaky));
            };
            if stress.values.is_empty() && bug.diagnosis.class() == "failure" {
                bail!(
                    "with no fault at all, {}\n{}",
                    bug.diagnosis.message,
                    advice(&bug.diagnosis, observation.ending)
                );
            }
            first.get_or_insert(bug).reproduction = Reproduction { tries, failures: tries };
            if observation.ending.was_stopped() {
                break;
            }
        }
        Ok(first)
    }

    /// Runs the case of a new bug again. The bug is dropped if it does not repeat, unless the rules let it be flaky.
    fn repeat(&mut self, target: &mut Target, mut first: Confirmation, goal: Goal) -> Result<Confirmation> {
        let Some(bug) = first.bugs.first_mut().filter(|bug| !goal.known.contains(&bug.diagnosis.key)) else {
            return Ok(first);
        };
        let (tries, patience) = rules::confirming_tries(bug);
        for _ in 1..tries {
            let again = self.examine(target, &bug.case, goal, patience)?;
            let has_repeated = again.bugs.iter().any(|other| other.diagnosis.kind == bug.diagnosis.kind);
            if !has_repeated && !rules::counts_if_flaky(bug) {
                return Ok(Confirmation { bugs: Vec::new(), remark: again.remark, ..first });
            }
            bug.reproduction.tries += 1;
            bug.reproduction.failures += u32::from(has_repeated);
        }
        Ok(first)
    }

    /// A program that never agreed to be forked has to show each new bug without being forked too. If that changes what
    /// it shows, it is not forked again.
    fn examine_unforked(&mut self, target: &mut Target, case: &Case, goal: Goal) -> Result<Confirmation> {
        let first = self.examine(target, case, goal, 1)?;
        if !target.fast.has(Capability::UnaskedFork) || first.keys().is_subset(&self.shown_unforked) {
            return Ok(first);
        }
        target.fast.advise(Advice::RestartEachRun(true));
        let again = self.examine(target, case, goal, 1)?;
        target.fast.advise(Advice::RestartEachRun(again.keys() != first.keys()));
        self.shown_unforked.extend(again.keys());
        Ok(again)
    }

    /// Observes and judges a case once. A command's timeout is multiplied by `patience`.
    fn examine(&mut self, target: &mut Target, case: &Case, goal: Goal, patience: u32) -> Result<Confirmation> {
        let observation = match case.stress {
            Some(_) => command::observe(target, case, self.baseline.clone(), patience)?,
            None => input::observe(target, case)?,
        };
        let mut confirmation = match observation {
            Some(observation) => self.judge(target, &observation, goal)?,
            // The input may have a bug that needs no fault. A command's baseline has been judged already.
            None if case.stress.is_none() => self.examine(target, &without_faults(case), goal, patience)?,
            None => Confirmation::untested(),
        };
        confirmation.is_tested &= confirmation.fired.len() == case.faults.len();
        if target.launch.is_further {
            // A further build is slower and larger, so only the target itself can show that a limit is reached.
            let is_limit = |bug: &Diagnosis| rules::is_slow(bug.kind) || bug.class() == "stack-overflow";
            confirmation.bugs.retain(|bug| !is_limit(&bug.diagnosis));
            let its_own = confirmation.bugs.iter_mut().filter(|bug| bug.diagnosis.kind != Kind::Mismatch);
            its_own.for_each(|bug| bug.diagnosis.build = Some(target.launch.spec.name()));
        }
        Ok(confirmation)
    }

    /// Asks each oracle in turn, and decides for each failure whether the case's faults are to blame.
    fn judge(&mut self, target: &mut Target, observation: &Observation, goal: Goal) -> Result<Confirmation> {
        let injection = observation.injection.as_ref();
        let mut result = Confirmation {
            is_tested: true,
            fired: injection.map(Injection::faults).unwrap_or_default(),
            ending: observation.ending,
            ..Confirmation::untested()
        };
        let mut bugs_without_faults = None;
        'oracles: for index in 0..self.oracles.len() {
            let mut context = Context { target, diagnoser: &self.diagnoser, goal };
            for judgement in self.oracles[index].judge(observation, &mut context)? {
                match judgement {
                    Judgement::Failure(failure) => {
                        let is_fatal = rules::is_fatal(failure.evidence.diagnosis.kind);
                        if failure.may_not_need_faults && injection.is_some() && bugs_without_faults.is_none() {
                            bugs_without_faults = Some(self.bugs(target, &without_faults(&observation.case))?);
                        }
                        let is_bug = result.add_failure(*failure, injection, bugs_without_faults.as_deref());
                        // A command that has stopped on purpose may have other processes, and leaves files to judge.
                        if is_fatal && (is_bug || observation.input_runs().is_some()) {
                            break 'oracles;
                        }
                    }
                    Judgement::Remark { verdict, key, what } => {
                        if let Some(injection) = injection {
                            result.add_remark(injection.remark(verdict, key, &what));
                        }
                    }
                    Judgement::Untested => result.is_tested = false,
                    Judgement::Note(note) => result.notes.push(note),
                    Judgement::CrashStates(count) => result.crash_states += count,
                }
            }
            if result.bugs.iter().any(|bug| !rules::is_incidental(bug.diagnosis.kind)) {
                break;
            }
        }
        match &observation.runs {
            Runs::Input(runs) => {
                result.output.clone_from(&runs.main()?.output);
                result.cheapest = match result.bugs.first() {
                    _ if runs.has_fast_crashed() => Variant::Fast,
                    Some(bug) => bug.diagnosis.variant,
                    None => runs.undisturbed_twin().map_or(Variant::Fast, |_| Variant::Twin),
                };
            }
            Runs::Loaded(run) => result.load.clone_from(&run.load),
            _ => {}
        }
        Ok(result)
    }
}

/// What to do about a command that fails when nothing goes wrong.
fn advice(failure: &Diagnosis, ending: Ending) -> &'static str {
    match ending {
        Ending::TimedOut => "It has to end by itself. If it needs longer, give a --timeout",
        _ if failure.title.ends_with("check") => "It has to pass after a run in which nothing goes wrong",
        _ => {
            "It runs in a sandbox, where it can write only to the data and to /tmp, and in the Landlock tier cannot set a \
             file's mode, owner or times. If that status is success, give it as --status"
        }
    }
}
