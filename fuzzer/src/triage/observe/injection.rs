//! What was made to go wrong in a run, and how a finding or a remark tells of it.

use crate::exec::stress::{SUSPENSION, TraceLog};
use crate::fault::Place;
use crate::model::{Diagnosis, Fault, ProcessFault, Remark, Trial, Verdict};
use crate::triage::diagnosis::story;

pub struct Injection {
    /// The calls that were made to fail, in order. A process fault and a poor link have none.
    pub calls: Vec<(Fault, Place)>,
    /// A short name for keys and titles, such as `link 3g`. For an input it is the site of the first fault.
    pub name: String,
    /// The start of a story, up to the harm that followed.
    preamble: String,
    /// If set, remarks are told apart by this and by their verdict, and not by what they are about.
    remark_key: Option<String>,
}

impl Injection {
    /// For an input. There has to be at least one call.
    pub fn of_calls(calls: Vec<(Fault, Place)>) -> Self {
        let told: String = calls.iter().map(|(fault, place)| story::fault(fault, place) + "; then ").collect();
        let (first, place) = &calls[0];
        let preamble = told + if first.earlier { "with the next input, " } else { "" };
        Self { name: place.context().into_iter().next().unwrap_or_default(), calls, preamble, remark_key: None }
    }

    /// For a command. Returns None if the run never got to the trial's fault.
    pub fn of_trial(trial: &Trial, log: &TraceLog) -> Option<Self> {
        let (name, cause) = match trial {
            &Trial::ProcessFault { fault, call, .. } => {
                let program = log.struck.as_ref()?;
                let what = match fault {
                    ProcessFault::Kill => "the command was killed".into(),
                    ProcessFault::Battery => "a dying battery sent SIGTERM, and SIGKILL a moment later,".into(),
                    ProcessFault::Suspend => format!("the machine was suspended for {SUSPENSION:?}"),
                    ProcessFault::Starve => "the processor became ten times slower".into(),
                    ProcessFault::KillChild => format!("`{program}` alone was killed"),
                };
                let name =
                    if fault == ProcessFault::KillChild { format!("a kill of {program}") } else { fault.name().into() };
                (name, format!("{what} at call {call} of `{program}`"))
            }
            Trial::Link(link) if log.has_used_network => {
                (format!("link {}", link.name), format!("the network was a link of {}", link.name))
            }
            _ => {
                let (fault, site) = log.fired.as_ref()?;
                let program = &site.context[0];
                (
                    format!("{program} {}", fault.call),
                    format!("under `{program}`, {}", story::fault(fault, &site.place)),
                )
            }
        };
        let caller = log.fired.as_ref().and_then(|(_, site)| site.context.get(1)).map_or("", |caller| caller);
        Some(Self {
            calls: log.fired.iter().map(|(fault, site)| (fault.clone(), site.place.clone())).collect(),
            remark_key: Some(format!("{name} {caller}")),
            preamble: format!("{cause}; then "),
            name,
        })
    }

    pub fn faults(&self) -> Vec<Fault> {
        self.calls.iter().map(|(fault, _)| fault.clone()).collect()
    }

    /// Adds the story, and the stack of each failed call, to the diagnosis of the harm.
    pub fn tell(&self, diagnosis: &mut Diagnosis) {
        diagnosis.story = Some(format!("{}{}", self.preamble, story::harm(diagnosis)));
        self.calls.iter().for_each(|(fault, place)| story::add_fault(diagnosis, fault, place));
    }

    /// `key` identifies what the remark is about, and `what` puts that into words.
    pub fn remark(&self, verdict: Verdict, key: String, what: &str) -> Remark {
        let key = self.remark_key.as_ref().map_or(key, |own| format!("{verdict:?} {own}"));
        Remark { verdict, key, story: format!("{}{what}", self.preamble) }
    }
}
