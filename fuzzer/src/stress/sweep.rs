//! Turns a survey into the cases to try, with one group of cases for each site, process fault and link.

use crate::exec::stress::{Reached, Survey};
use crate::fault::{kind_of, words};
use crate::model::{Crowd, Fault, FaultKind, Link, Stress, Trial};
use crate::triage::asker;
use serde::{Deserialize, Serialize};

/// A profile that the user has not asked for is left out if it would take longer than this many seconds.
const SLOWEST_LINK: u64 = 20;

/// The user's choices about which cases to try.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sweep {
    pub rng_seed: u64,
    /// If this is empty, the named profiles are used.
    pub links: Vec<Link>,
}

/// The cases that make one line of the summary.
#[derive(Clone, Serialize, Deserialize)]
pub struct CaseGroup {
    pub kind: FaultKind,
    pub label: String,
    /// Identifies the site, in every configuration that reaches it. None for a group that every configuration gets.
    pub site: Option<u64>,
    pub cases: Vec<(Trial, Option<Fault>)>,
}

impl CaseGroup {
    /// A group that belongs to no site.
    pub fn of_trials(kind: FaultKind, label: String, trials: Vec<Trial>) -> Self {
        Self { kind, label, site: None, cases: trials.into_iter().map(|trial| (trial, None)).collect() }
    }
}

/// A server needs no survey: it always meets these crowds.
pub fn crowds() -> Vec<CaseGroup> {
    let group = |crowd: Crowd| CaseGroup::of_trials(FaultKind::Network, crowd.label(), vec![Trial::Crowd(crowd)]);
    [Crowd::Calm, Crowd::Many, Crowd::Idle, Crowd::Slow, Crowd::HalfClosed].map(group).into()
}

impl Sweep {
    pub fn groups(&self, stress: &Stress, survey: &Survey, notes: &mut Vec<String>) -> Vec<CaseGroup> {
        let (has, mut groups) =
            (|kind| stress.faults.kinds.contains(&kind), Vec::from_iter(survey.reached.iter().map(group_of)));
        if has(FaultKind::Process) {
            let all = survey.process_faults(self.rng_seed).into_iter();
            groups.extend(all.map(|(label, trials)| CaseGroup::of_trials(FaultKind::Process, label, trials)));
        }
        if has(FaultKind::Network) && survey.turns > 0 {
            for link in if self.links.is_empty() { super::links::profiles() } else { self.links.clone() } {
                let seconds = survey.turns * link.latency_ms / 1000
                    + link.bandwidth.map_or(0, |bandwidth| survey.sent / bandwidth);
                if self.links.is_empty() && seconds > SLOWEST_LINK {
                    notes.push(format!(
                        "the link {0} is left out, since it would take {seconds}s. `--link {0}` runs it",
                        link.name
                    ));
                    continue;
                }
                groups.push(CaseGroup::of_trials(
                    FaultKind::Network,
                    format!("the link {}", link.name),
                    vec![Trial::Link(link)],
                ));
            }
        }
        let unreached = Vec::from_iter(survey.programs.difference(&survey.asking).map(|program| &**program));
        if has(FaultKind::Memory) && !unreached.is_empty() {
            notes.push(format!(
                "memory faults reach only the anonymous mappings of {}, which made no call of libc's malloc. It may need none, \
                 be static, or have an allocator of its own",
                unreached.join(", ")
            ));
        }
        groups
    }
}

fn group_of(reached: &Reached) -> CaseGroup {
    let Reached { site, firsts, .. } = reached;
    let place = match asker(&site.place.stack) {
        Some(caller) => format!("in {}", words::at(&caller.frame, "").replace('`', "")),
        None => "at exit".into(),
    };
    let others = if firsts.iter().any(|other| other.name != firsts[0].name) { " and others" } else { "" };
    let subject = firsts[0].name.as_ref().map(|name| format!(" of {name}{others}")).unwrap_or_default();
    let through = site.place.through.as_ref().map(|name| format!(" under {name}")).unwrap_or_default();
    CaseGroup {
        kind: kind_of(firsts[0].facts.allowed()),
        label: format!("{}: {}{subject}{through} {place}", site.context[0], site.place.function.name()),
        site: Some(site.id),
        cases: reached.faults().into_iter().map(|fault| (Trial::Calls, Some(fault))).collect(),
    }
}
