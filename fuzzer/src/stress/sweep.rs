//! Turns a survey into the cases to try: a row for each site, blow and link.

use super::tracer::survey::{Occurrence, Reached, Survey};
use crate::abi::faults::{Call, Effect, Function};
use crate::fault::kind_of;
use crate::model::{Blow, Fault, FaultKind, Link, Stress, Trial};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use serde::{Deserialize, Serialize};

/// How many moments each blow gets. The last is for each of up to [`MAX_CHILDREN`].
const MOMENTS: [(Blow, usize); 4] = [(Blow::Kill, 24), (Blow::Battery, 24), (Blow::Suspend, 2), (Blow::Starve, 1)];
const MOMENTS_OF_A_CHILD: usize = 6;
const MAX_CHILDREN: usize = 16;
/// A profile that the user has not asked for is left out if it would take longer than this many seconds.
const SLOWEST_LINK: u64 = 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct Sweep {
    pub rng_seed: u64,
    /// With none, the named profiles.
    pub links: Vec<Link>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub kind: FaultKind,
    pub label: String,
    /// The same in each configuration that reaches the site. None for a row that every one of them gets.
    pub site: Option<u64>,
    pub cases: Vec<(Trial, Option<Fault>)>,
}

pub fn blow_name(blow: Blow) -> &'static str {
    match blow {
        Blow::Kill | Blow::KillChild => "a kill",
        Blow::Battery => "a dying battery",
        Blow::Suspend => "a suspend",
        Blow::Starve => "a starved CPU",
    }
}

impl Sweep {
    pub fn rows(&self, stress: &Stress, survey: &Survey, notes: &mut Vec<String>) -> Vec<Row> {
        let (has, mut rows) =
            (|kind| stress.faults.kinds.contains(&kind), Vec::from_iter(survey.reached.iter().map(row_of)));
        if has(FaultKind::Process) {
            rows.extend(self.blows(survey));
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
                rows.push(Row {
                    kind: FaultKind::Network,
                    label: format!("the link {}", link.name),
                    site: None,
                    cases: vec![(Trial::Link(link), None)],
                });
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
        rows
    }

    /// Most moments are just before or after a change to a file, where the harm is.
    fn blows(&self, survey: &Survey) -> Vec<Row> {
        let mut random = StdRng::seed_from_u64(self.rng_seed);
        let mut row = |blow, label: String, count: usize, processes: &[u32]| {
            let all = || {
                processes
                    .iter()
                    .flat_map(|&process| survey.moments[&process].1.iter().map(move |&call| (process, call)))
            };
            let near_changes = all()
                .filter(|(_, (_, changes))| *changes)
                .flat_map(|(process, (call, _))| [(process, call), (process, call + 1)]);
            let near_changes =
                near_changes.filter(|&(process, call): &(u32, u32)| call as usize <= survey.moments[&process].1.len());
            let mut moments =
                std::collections::BTreeSet::from_iter(near_changes).into_iter().sample(&mut random, count - count / 6);
            moments.extend(
                all()
                    .map(|(process, (call, _))| (process, call))
                    .sample(&mut random, (count / 6).max(moments.is_empty().into())),
            );
            moments.sort();
            moments.dedup();
            let cases =
                moments.into_iter().map(|(process, call)| (Trial::Blow { blow, process, call }, None)).collect();
            Row { kind: FaultKind::Process, label, site: None, cases }
        };
        let all = Vec::from_iter(survey.moments.keys().copied());
        let mut rows = Vec::from(MOMENTS.map(|(blow, count)| row(blow, blow_name(blow).into(), count, &all)));
        let mut children =
            all.iter().filter(|&&process| process > 0).sample(&mut StdRng::seed_from_u64(!self.rng_seed), MAX_CHILDREN);
        children.sort();
        for &child in children {
            let label = format!("a kill of child {child} alone, {}", survey.moments[&child].0);
            rows.push(row(Blow::KillChild, label, MOMENTS_OF_A_CHILD, &[child]));
        }
        rows
    }
}

/// The first call gets every result. The first on each other file, and the last, get the likeliest.
fn row_of(Reached { site, firsts, last }: &Reached) -> Row {
    let function = site.place.function;
    let is_keyed = function.allocates() || function == Function::GetAddrInfo;
    let has_last = !is_keyed && !last.is_the_systems && firsts.iter().all(|first| first.number != last.number);
    let mut faults = Vec::new();
    for (index, Occurrence { number, facts, is_the_systems, key, .. }) in
        firsts.iter().chain(has_last.then_some(last)).enumerate()
    {
        let is_likely = |effect: &Effect| {
            matches!(
                effect,
                Effect::Io
                    | Effect::NoSpace
                    | Effect::Short
                    | Effect::Reset
                    | Effect::End
                    | Effect::Refused
                    | Effect::Drop
                    | Effect::NoMemory
                    | Effect::NoProcess
            )
        };
        let is_new_kind = firsts[..index.min(firsts.len())]
            .iter()
            .all(|earlier| earlier.facts.call != facts.call || earlier.is_the_systems);
        let effects = Effect::each(facts.allowed() & !Effect::MemoryLimit.bit());
        for effect in effects
            .filter(|effect| is_new_kind && !is_the_systems || is_likely(effect))
            .filter(|_| index == 0 || !is_keyed)
        {
            // A receive's length is only that of its buffer.
            let bytes = if facts.call == Call::Receive { 1 } else { (facts.len / 2).min(4096) as u32 };
            let fault = Fault {
                bytes: matches!(effect, Effect::Short | Effect::Trickle).then_some(bytes),
                detail: *key,
                ..site.fault(effect, *number)
            };
            faults.extend(
                (effect.may_last() && is_new_kind && facts.call != Call::Accept)
                    .then(|| Fault { lasting: true, ..fault.clone() }),
            );
            faults.push(fault);
        }
    }
    faults.sort_by_key(|fault| fault.lasting);
    let others = if firsts.iter().any(|other| other.name != firsts[0].name) { " and others" } else { "" };
    let subject = firsts[0].name.as_ref().map(|name| format!(" of {name}{others}")).unwrap_or_default();
    let through = site.place.through.as_ref().map(|name| format!(" under {name}")).unwrap_or_default();
    Row {
        kind: kind_of(firsts[0].facts.allowed()),
        label: format!("{}: {}{subject}{through} {}", site.context[0], function.name(), site.told()),
        site: Some(site.id),
        cases: faults.into_iter().map(|fault| (Trial::Calls, Some(fault))).collect(),
    }
}
