//! What a run without faults shows of the places where one could go in.

use super::calls::Asked;
use super::files::Subject;
use crate::abi::faults::{Call, Facts};
use crate::stress::sites::Site;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

/// A shell or an interpreter reaches many files from one site. This many of them are tried.
const MAX_FILES: usize = 8;

/// The number of a call, and whether it changes a file.
type Moment = (u32, bool);

#[derive(Default)]
pub struct Survey {
    /// In the order in which they were first reached.
    pub reached: Vec<Reached>,
    places: HashMap<u64, usize>,
    /// For each process by its number: its program, and its calls.
    pub moments: BTreeMap<u32, (Rc<str>, Vec<Moment>)>,
    pub programs: BTreeSet<Rc<str>>,
    /// Those for which the preloaded library has asked.
    pub asking: BTreeSet<Rc<str>>,
    /// Bytes sent over the network, and how often the sender changed.
    pub sent: u64,
    pub turns: u64,
    was_sending: bool,
}

pub struct Reached {
    pub site: Rc<Site>,
    /// The first on each file, and the last of all.
    pub firsts: Vec<Occurrence>,
    pub last: Occurrence,
}

#[derive(Clone)]
pub struct Occurrence {
    pub number: u32,
    pub facts: Facts,
    pub name: Option<String>,
    pub is_the_systems: bool,
    /// The preloaded library's.
    pub key: u64,
}

impl Survey {
    pub fn note(&mut self, site: Rc<Site>, facts: &Facts, subject: &Subject, key: u64) {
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

    pub fn note_moment(&mut self, process: u32, call: u32, program: &Rc<str>, asked: &Asked) {
        let changes = match asked {
            Asked::Transfer(transfer) => transfer.sends,
            Asked::Open { flags, .. } => flags & libc::O_ACCMODE != libc::O_RDONLY,
            other => matches!(
                other,
                Asked::Remove(_) | Asked::Rename { .. } | Asked::Resize { .. } | Asked::Sync(_) | Asked::Name(_)
            ),
        };
        let (known, calls) = self.moments.entry(process).or_insert_with(|| (program.clone(), Vec::new()));
        known.clone_from(program);
        calls.push((call, changes));
    }
}
