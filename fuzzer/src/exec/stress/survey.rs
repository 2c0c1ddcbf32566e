//! The places where a fault could be injected, as a run without faults shows them, and the faults to try at each.

use super::tracer::files::CallSubject;
use super::tracer::syscalls::Syscall;
use crate::abi::faults::{Call, Effect, Facts, Function};
use crate::exec::stress::sites::Site;
use crate::model::{Fault, ProcessFault, Trial};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// A shell or an interpreter reaches many files from one site. Faults are tried on this many of those files.
const MAX_FILES: usize = 8;

/// At how many moments each process fault strikes.
const MOMENTS: [(ProcessFault, usize); 4] =
    [(ProcessFault::Kill, 24), (ProcessFault::Battery, 24), (ProcessFault::Suspend, 2), (ProcessFault::Starve, 1)];
/// At how many moments a single child is killed, and how many children get that.
const MOMENTS_OF_A_CHILD: usize = 6;
const MAX_CHILDREN: usize = 16;

/// The number of a system call within its process, and whether the call changes a file.
type Moment = (u32, bool);

#[derive(Default)]
pub struct Survey {
    /// The sites, in the order in which they were first reached.
    pub reached: Vec<Reached>,
    places: HashMap<u64, usize>,
    /// The program and the calls of each process, by the process's number.
    pub moments: BTreeMap<u32, (Arc<str>, Vec<Moment>)>,
    pub programs: BTreeSet<Arc<str>>,
    /// The programs in which the preloaded library has asked about a call.
    pub asking: BTreeSet<Arc<str>>,
    /// How many bytes were sent over the network, and how often the direction changed.
    pub sent: u64,
    pub turns: u64,
    was_sending: bool,
}

pub struct Reached {
    pub site: Arc<Site>,
    /// The site's first call on each file, and its last call of all.
    pub firsts: Vec<Occurrence>,
    pub last: Occurrence,
}

#[derive(Clone)]
pub struct Occurrence {
    /// Which call from the site this is, counted from 1.
    pub number: u32,
    pub facts: Facts,
    pub name: Option<String>,
    pub is_the_systems: bool,
    /// The key by which the preloaded library recognises calls from this site.
    pub key: u64,
}

impl Survey {
    pub fn note(&mut self, site: Arc<Site>, facts: &Facts, subject: &CallSubject, key: u64) {
        let mut this = Occurrence {
            number: 1,
            facts: *facts,
            name: subject.name.clone(),
            is_the_systems: subject.is_the_systems,
            key,
        };
        let place = *self.places.entry(site.id).or_insert(self.reached.len());
        let Some(Reached { firsts, last, .. }) = self.reached.get_mut(place) else {
            return self.reached.push(Reached { site, firsts: vec![this.clone()], last: this });
        };
        this.number = last.number + 1;
        let is_like = |other: &Occurrence| {
            other.facts.call == this.facts.call
                && (other.name == this.name || other.is_the_systems && this.is_the_systems)
        };
        if firsts.len() < MAX_FILES && !firsts.iter().any(is_like) {
            firsts.push(this.clone());
        }
        *last = this;
    }

    pub fn note_traffic(&mut self, facts: &Facts) {
        let sends = matches!(facts.call, Call::Send | Call::SendDatagram);
        self.sent += if sends { facts.len.min(1 << 24) as u64 } else { 0 };
        self.turns += u64::from(sends && !self.was_sending || facts.call == Call::Connect);
        self.was_sending = sends;
    }

    pub fn note_moment(&mut self, process: u32, call: u32, program: &Arc<str>, syscall: &Syscall) {
        let changes = match syscall {
            Syscall::Transfer(transfer) => transfer.sends,
            Syscall::Open { flags, .. } => flags & libc::O_ACCMODE != libc::O_RDONLY,
            other => matches!(
                other,
                Syscall::Remove(_)
                    | Syscall::Rename { .. }
                    | Syscall::Resize { .. }
                    | Syscall::Sync(_)
                    | Syscall::Name(_)
            ),
        };
        let (known, calls) = self.moments.entry(process).or_insert_with(|| (program.clone(), Vec::new()));
        known.clone_from(program);
        calls.push((call, changes));
    }

    /// The trials of each process fault, with a label for them. The seed chooses their moments.
    pub fn process_faults(&self, rng_seed: u64) -> Vec<(String, Vec<Trial>)> {
        let mut random = StdRng::seed_from_u64(rng_seed);
        let mut trials = |fault, count, processes: &[u32]| {
            let moments = self.choose_moments(&mut random, count, processes).into_iter();
            Vec::from_iter(moments.map(|(process, call)| Trial::ProcessFault { fault, process, call }))
        };
        let all = Vec::from_iter(self.moments.keys().copied());
        let mut groups = Vec::from(MOMENTS.map(|(fault, count)| (fault.name().into(), trials(fault, count, &all))));
        let mut children =
            all.iter().filter(|&&process| process > 0).sample(&mut StdRng::seed_from_u64(!rng_seed), MAX_CHILDREN);
        children.sort();
        for &child in children {
            let label = format!("a kill of child {child} alone, {}", self.moments[&child].0);
            groups.push((label, trials(ProcessFault::KillChild, MOMENTS_OF_A_CHILD, &[child])));
        }
        groups
    }

    /// Five in six of the moments are just before or just after a change to a file, where a fault does most harm.
    fn choose_moments(&self, random: &mut StdRng, count: usize, processes: &[u32]) -> BTreeSet<(u32, u32)> {
        let calls = |process: u32| &self.moments[&process].1;
        let all = || processes.iter().flat_map(|&process| calls(process).iter().map(move |&call| (process, call)));
        let near_changes = all()
            .filter(|(_, (_, changes))| *changes)
            .flat_map(|(process, (call, _))| [(process, call), (process, call + 1)])
            .filter(|&(process, call)| call as usize <= calls(process).len());
        let mut moments = BTreeSet::from_iter(near_changes).into_iter().sample(random, count - count / 6);
        let anywhere = (count / 6).max(moments.is_empty().into());
        moments.extend(all().map(|(process, (call, _))| (process, call)).sample(random, anywhere));
        BTreeSet::from_iter(moments)
    }
}

impl Reached {
    /// The faults to try at this site. Its first call gets every possible result. Its first call on each other file,
    /// and its last call, get only the likeliest results.
    pub fn faults(&self) -> Vec<Fault> {
        let Self { site, firsts, last } = self;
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
        faults
    }
}
