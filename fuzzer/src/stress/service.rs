//! The process of a stress worker, inside the sandbox.

use super::protocol::{CHANNEL, Confirmed, Effort, Request, Setup, send};
use super::sweep::{self, CaseGroup, Sweep};
use crate::exec::{self, Target};
use crate::model::{Case, Evidence, FaultKind, Stress, Trial};
use crate::sys::descriptor;
use crate::triage::{self, Confirmer, Goal};
use anyhow::{Context, Result};
use serde_json::{Value, to_value};
use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;

struct Service {
    target: Target,
    confirmer: Confirmer,
    /// Since the last answer.
    effort: Effort,
}

/// Answers requests until the main process closes the channel.
pub fn serve() -> Result<()> {
    let channel = UnixStream::from(descriptor::inherited(CHANNEL)?);
    let mut lines = BufReader::new(&channel).lines();
    let Setup { stress, scratch, root, copy } = serde_json::from_str(&lines.next().context("there is no set-up")??)?;
    let (target, runs) = exec::stress::start(&stress, &scratch, &root, &copy)?;
    let mut service = Service { confirmer: Confirmer::new(&target), target, effort: Effort::default() };
    lines.try_for_each(|line| {
        let answer = service.answer(serde_json::from_str(&line?)?);
        let effort = Effort { runs: runs.swap(0, Relaxed), ..std::mem::take(&mut service.effort) };
        send(&channel, &answer.map(|answer| (answer, effort)).map_err(|error| format!("{error:#}")))
    })
}

impl Service {
    fn answer(&mut self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Survey { stress, sweep } => to_value(self.survey(&stress, &sweep)?),
            Request::Confirm { case, known, share } => {
                to_value(self.confirm(&case, Goal { known: &known, share, ..Goal::default() })?)
            }
            Request::Replay { case, finding } => {
                to_value(triage::replay(&mut self.confirmer, &mut self.target, &case, Some(&finding))?)
            }
        }?)
    }

    fn confirm(&mut self, case: &Case, goal: Goal) -> Result<Confirmed> {
        let found = self.confirmer.confirm(&mut self.target, case, goal)?;
        let measurements = Vec::from_iter(found.load);
        self.effort.add(Effort { runs: 0, crash_states: found.crash_states, notes: found.notes, measurements });
        Ok(Confirmed { bugs: found.bugs, remark: found.remark, is_tested: found.is_tested })
    }

    /// Returns the bugs that the command has without any fault, and the cases to try unless it always fails.
    fn survey(&mut self, stress: &Stress, sweep: &Sweep) -> Result<(Vec<Evidence>, Option<Vec<CaseGroup>>)> {
        if stress.load.is_some() {
            return Ok((Vec::new(), Some(sweep::crowds())));
        }
        let bugs = self.confirmer.bugs(&mut self.target, &stress.case(Trial::Calls, None))?;
        let (Some(baseline), notes) = (self.confirmer.baseline(), &mut self.effort.notes) else {
            return Ok((bugs, None));
        };
        if baseline.checks_only_the_end {
            notes.push(
                "the check fails before the command has run, so it judges only runs that end with success".into(),
            );
        }
        if stress.faults.kinds.iter().all(|kind| *kind == FaultKind::Power) {
            return Ok((bugs, Some(Vec::new())));
        }
        let run = triage::survey(&mut self.target, stress)?;
        if !run.behaviour.has_succeeded {
            let complaint = run.complaint();
            notes.push(format!(
                "a second run with no fault {}, so some sites may be missing{}",
                complaint.how,
                complaint.quote()
            ));
        }
        Ok((bugs, Some(sweep.groups(stress, &run.log.survey.unwrap_or_default(), notes))))
    }
}
