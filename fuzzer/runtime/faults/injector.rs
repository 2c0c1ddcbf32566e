//! Decides what happens to each call, and records it.

use super::call::Hooked;
use super::sites::Sites;
use crate::abi::faults::{Call, Effect, Facts, Fault, MAX_FAULTS, MAX_REACHED, Reached, SPARED, World, fault, trace};
use crate::abi::{Request, request};
use crate::{arch, fault_log, sys};
use core::sync::atomic::Ordering::Relaxed;

const COUNTERS: usize = 1 << 13;
const NOT_LISTED: u16 = u16::MAX;

#[derive(Clone, Copy)]
struct Counter {
    key: u64,
    count: u32,
    /// The run that the count belongs to. A counter from an earlier run is free.
    epoch: u16,
    /// The context's index in the list of those that were reached.
    listed: u16,
}

/// Counts the calls with each context or fingerprint.
struct Counters {
    all: &'static mut [Counter; COUNTERS],
    epoch: u16,
}

impl Counters {
    fn forget(&mut self) {
        self.epoch = self.epoch.wrapping_add(1);
        if self.epoch == 0 {
            self.all.iter_mut().for_each(|counter| counter.epoch = 0);
            self.epoch = 1;
        }
    }

    /// Counts one more call with this key. Returns `None` if the table is too full, and then no fault can name the
    /// call.
    #[inline]
    fn count(&mut self, key: u64) -> Option<&mut Counter> {
        let first = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
        let mut places = (first..first + 16).map(|place| place % COUNTERS);
        let place = places.find(|&place| self.all[place].epoch != self.epoch || self.all[place].key == key)?;
        let counter = &mut self.all[place];
        if counter.epoch != self.epoch {
            *counter = Counter { key, count: 0, epoch: self.epoch, listed: NOT_LISTED };
        }
        counter.count = counter.count.saturating_add(1);
        Some(counter)
    }
}

#[derive(Clone, Copy)]
pub struct Decision {
    pub effect: Effect,
    pub amount: u32,
}

pub struct Injector {
    slot: usize,
    /// [`request`] flags.
    flags: u32,
    /// The planned faults that have not fired yet.
    waiting: [Fault; MAX_FAULTS],
    waiting_count: usize,
    fired: usize,
    pub world: World,
    /// How many more bytes may be allocated and written, if there is a limit.
    pub memory_left: Option<isize>,
    pub disk_left: Option<usize>,
    counters: Counters,
    sites: Sites,
}

impl Injector {
    pub fn new() -> Self {
        // SAFETY: the memory is zeroed, which is valid for counters, and is never freed.
        let all = unsafe { &mut *sys::allocate(size_of::<[Counter; COUNTERS]>()).as_mut_ptr().cast() };
        Self {
            slot: 0,
            flags: 0,
            waiting: Default::default(),
            waiting_count: 0,
            fired: 0,
            world: World::default(),
            memory_left: None,
            disk_left: None,
            counters: Counters { all, epoch: 0 },
            sites: Sites::new(),
        }
    }

    pub fn begin(&mut self, slot: usize, request: &Request) {
        (self.slot, self.flags, self.fired, self.world) = (slot, request.flags, 0, World::default());
        self.waiting_count = (request.other.len as usize).min(MAX_FAULTS);
        fault_log::memory().plans.read(request.other.start as usize, &mut self.waiting[..self.waiting_count]);
        let budget = |bytes: u64| (bytes > 0 && request.flags & request::BUDGET != 0).then_some(bytes as usize);
        self.memory_left = budget(fault_log::memory().memory_budget.load(Relaxed)).map(|bytes| bytes as isize);
        self.disk_left = budget(fault_log::memory().disk_budget.load(Relaxed));
        self.counters.forget();
        if self.has(request::SURVEY) {
            fault_log::memory().reached_count.store(0, Relaxed);
        }
    }

    fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub fn has_fired(&self) -> bool {
        self.fired > 0
    }

    /// Whether no more faults can happen in this run.
    #[inline]
    pub fn is_over(&self) -> bool {
        let has_budget = self.memory_left.is_some() || self.disk_left.is_some();
        self.waiting_count == 0 && !self.world.is_troubled() && !has_budget && !self.has(request::SURVEY)
    }

    /// Decides whether a call fails. `detail` goes into its fingerprint, and `flags` into the record of a fault. A call
    /// without `facts` cannot fail, but is still counted.
    #[inline]
    pub fn decide(&mut self, call: &Hooked, detail: usize, facts: Option<Facts>, flags: u16) -> Option<Decision> {
        if self.is_over() {
            return None;
        }
        let fingerprint = call.function().fingerprint(detail);
        let ordinal = self.counters.count(fingerprint).map_or(0, |counter| counter.count);
        let (facts, allowed) = facts.map(|facts| (facts, facts.allowed())).filter(|(_, allowed)| *allowed != 0)?;
        let mut this = Fault { fingerprint, ordinal, flags, ..Fault::default() };
        let by_fingerprint = self.has(request::BY_FINGERPRINT);
        if !by_fingerprint || self.has(request::BIND) || self.world.is_troubled() {
            self.locate(call, &mut this, allowed, facts.len);
        }
        let is_in_scope = this.context > SPARED;
        if let Some(effect) = self.world.lack_of_space(&facts).filter(|_| is_in_scope) {
            return Some(Decision { effect, amount: 0 });
        }
        let is_due = |planned: &Fault| {
            let is_this = match by_fingerprint {
                true => (planned.fingerprint, planned.ordinal) == (fingerprint, ordinal),
                false => is_in_scope && (planned.context, planned.occurrence) == (this.context, this.occurrence),
            };
            is_this && Effect::numbered(planned.effect).is_some_and(|effect| allowed & effect.bit() != 0)
        };
        let (effect, amount, lasts) = match self.waiting[..self.waiting_count].iter().position(is_due) {
            Some(index) => {
                let planned = self.waiting[index];
                self.waiting_count -= 1;
                self.waiting[index] = self.waiting[self.waiting_count];
                (Effect::numbered(planned.effect)?, planned.amount, planned.flags & fault::LASTS != 0)
            }
            None if !is_in_scope => return None,
            None => self
                .world
                .repeat(&facts)
                .map(|(effect, amount)| (effect, amount, false))
                .or_else(|| self.over_budget(&facts))?,
        };
        Some(self.fire(this, &facts, effect, amount, lasts))
    }

    /// Fills in the call's site, context and occurrence. In a survey, it also adds the context to the list.
    fn locate(&mut self, call: &Hooked, this: &mut Fault, allowed: u32, len: usize) {
        let place = self.sites.place_of(call);
        (this.site, this.context) = (place.site, place.context);
        if place.is_new {
            fault_log::update_trace(self.slot, |trace| trace.flags |= trace::NEW_SITE);
        }
        let (surveys, is_after) = (self.has(request::SURVEY), self.waiting_count == 0);
        let Some(counter) = (place.context > SPARED).then(|| self.counters.count(place.context)).flatten() else {
            return;
        };
        this.occurrence = counter.count;
        if !surveys {
            return;
        }
        if counter.listed == NOT_LISTED {
            counter.listed = fault_log::memory().reached_count.fetch_add(1, Relaxed).min(MAX_REACHED as u32) as u16;
            fault_log::memory()
                .reached
                .set(counter.listed.into(), Reached { context: place.context, ..Reached::default() });
        }
        if let Some(old) = fault_log::memory().reached.get(counter.listed.into()) {
            let first_after = if old.first_after == 0 && is_after { counter.count } else { old.first_after };
            let (allowed, len) = (old.allowed | allowed, old.len.max(len.min(u32::MAX as usize) as u32));
            fault_log::memory()
                .reached
                .set(counter.listed.into(), Reached { allowed, count: counter.count, first_after, len, ..old });
        }
    }

    fn over_budget(&self, facts: &Facts) -> Option<(Effect, u32, bool)> {
        match (facts.call, self.disk_left) {
            (Call::Allocate, _) => {
                (facts.len as u128 as i128 > self.memory_left? as i128).then_some((Effect::NoMemory, 0, false))
            }
            (Call::Write, Some(left @ 1..)) if facts.len > left => Some((Effect::Short, left as u32, true)),
            (Call::Write | Call::Resize, Some(left)) if facts.needs_space && facts.len > left => {
                Some((Effect::NoSpace, 0, false))
            }
            _ => None,
        }
    }

    /// Records a fault. A fault that repeats is recorded each time as a single one, so that minimising can keep just
    /// the repeats that matter.
    fn fire(&mut self, this: Fault, facts: &Facts, mut effect: Effect, mut amount: u32, lasts: bool) -> Decision {
        if effect == Effect::MemoryLimit {
            (effect, self.memory_left) = (Effect::NoMemory, Some(0));
        }
        amount = if matches!(effect, Effect::Short | Effect::Trickle) { facts.short(amount) as u32 } else { 0 };
        self.world.note(facts.call, effect, amount, lasts);
        let keeps_lasting = lasts && (self.has(request::BIND) || effect == Effect::Short && facts.call == Call::Write);
        let (place, record) = match self.fired {
            ..MAX_FAULTS => (self.fired, Fault { effect: effect as u16, amount, ..this }),
            _ => (MAX_FAULTS - 1, fault_log::memory().fired.get((self.slot + 1) * MAX_FAULTS - 1).unwrap_or_default()),
        };
        let flags = record.flags | if keeps_lasting || self.fired >= MAX_FAULTS { fault::LASTS } else { 0 };
        fault_log::memory().fired.set(self.slot * MAX_FAULTS + place, Fault { flags, ..record });
        self.fired = place + 1;
        fault_log::update_trace(self.slot, |trace| trace.fired = place as u32 + 1);
        __squall_fault();
        if self.has(request::BIND) && self.waiting_count == 0 {
            sys::exit(0);
        }
        Decision { effect, amount }
    }
}

/// Called at each fault, so that a debugger can stop there.
#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn __squall_fault() {
    arch::return_at_once!()
}
