//! Programs that end without crashing where they should have gone on, or should have succeeded.
//!
//! After a fault that is only listed. Without a fault it is a `failure`.

use super::{Context, Failure, Judgement, Oracle};
use crate::exec::{Capability, Ending};
use crate::model::{Kind, Verdict};
use crate::triage::observe::command::{stress_of, with_script};
use crate::triage::observe::{Observation, Runs};
use anyhow::Result;

pub struct Exit;

impl Oracle for Exit {
    fn judge(&mut self, observation: &Observation, context: &mut Context) -> Result<Vec<Judgement>> {
        if let Some(injection) = &observation.injection {
            let (cause, what) = match (&observation.runs, observation.ending) {
                (Runs::Input(_), Ending::Killed(signal)) if i32::from(signal) == libc::SIGPIPE => {
                    ("SIGPIPE", "SIGPIPE ended the program".into())
                }
                (Runs::Input(_), Ending::Exited(status)) if context.target.fast.has(Capability::Persistent) => {
                    ("exit", format!("it called exit({status})"))
                }
                (Runs::Faulted(run, baseline), _) if run.log.has_broken_pipe && !baseline.run.log.has_broken_pipe => {
                    ("SIGPIPE", "SIGPIPE ended a program".into())
                }
                _ => return Ok(Vec::new()),
            };
            return Ok(vec![Judgement::Remark {
                verdict: Verdict::Stops,
                key: format!("{cause} {}", injection.name),
                what,
            }]);
        }
        let (Runs::Plain(run) | Runs::Loaded(run)) = &observation.runs else { return Ok(Vec::new()) };
        let stress = stress_of(&observation.case)?;
        let (who, complaint) = match (&run.load, run.behaviour.has_succeeded) {
            (None, false) => ("command", run.complaint()),
            (None, true) if let Some(complaint) = context.target.fast.data_copy()?.check(stress, &run.output)? => {
                ("check", complaint)
            }
            // A server that is still running is killed. One that exits with success has served its only client.
            (Some(_), false) if !run.was_killed() => ("server", run.complaint()),
            _ => return Ok(Vec::new()),
        };
        let (key, title) = match &run.load {
            Some(load) => std::array::repeat::<_, 2>(format!("failure after {}", load.crowd.label())).into(),
            None => (format!("failure {who} {}", complaint.how), format!("failure of the {who}")),
        };
        let (key, message) = (with_script(&key, stress), format!("the {who} {complaint}"));
        let diagnosis = context.diagnoser.diagnose_without_report(Kind::Crash, "failure", key, title, message, &[]);
        Ok(vec![Failure::attributed(observation.command_evidence(run, diagnosis, String::new())).into()])
    }
}
