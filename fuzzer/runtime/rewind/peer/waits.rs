//! `poll`, `select` and `epoll`.

use super::sockets::passed;
use super::{End, Peer};
use crate::intercept::Arguments;
use crate::rewind::files::Descriptor;
use crate::rewind::state;
use crate::sys::nr;
use core::time::Duration;

const IN: u32 = 1;
const PRIORITY: u32 = 2;
const OUT: u32 = 4;
const ERROR: u32 = 8;
const HUNG_UP: u32 = 0x10;
/// With `POLLRDNORM` and `POLLWRNORM`.
const READABLE: u32 = IN | 0x40;
const WRITABLE: u32 = OUT | 0x100;
const PEER_HUNG_UP: u32 = 0x2000;
/// These are told without being asked for. The last is for a descriptor that is not open.
const ALWAYS: u32 = ERROR | HUNG_UP | 0x20;
const ONE_SHOT: u32 = 1 << 30;
const EDGE_TRIGGERED: u32 = 1 << 31;
const MAX_WATCHES: usize = 32;

#[repr(C)]
struct Polled {
    descriptor: i32,
    wanted: u16,
    events: u16,
}

#[repr(C, packed)]
#[derive(Clone, Copy)]
struct Event {
    events: u32,
    data: u64,
}

#[derive(Clone, Copy)]
struct Watch {
    epoll: u32,
    descriptor: u32,
    wanted: Event,
    /// It has been told of, and is to be again only after a new step of the script or, if it is a one-shot, a change.
    is_spent: bool,
}

pub struct Watches([Option<Watch>; MAX_WATCHES]);

impl Watches {
    pub const NONE: Self = Self([None; _]);

    pub fn control(&mut self, &[epoll, operation, descriptor, event, ..]: &Arguments) -> Option<isize> {
        const ADD: u32 = 1;
        const DELETE: u32 = 2;
        const ENOENT: isize = -2;
        const EEXIST: isize = -17;
        let (epoll, descriptor) = (epoll as u32, descriptor as u32);
        let known = self
            .0
            .iter()
            .position(|watch| watch.is_some_and(|watch| (watch.epoll, watch.descriptor) == (epoll, descriptor)));
        let index = match (known, operation as u32) {
            (Some(_), ADD) => return Some(EEXIST),
            (Some(index), _) => index,
            (None, ADD) => self.0.iter().position(Option::is_none)?,
            (None, _) => return Some(ENOENT),
        };
        self.0[index] = match operation as u32 {
            DELETE => None,
            _ => Some(Watch { epoll, descriptor, wanted: passed(event, 1)?[0], is_spent: false }),
        };
        Some(0)
    }

    pub fn forget(&mut self, closed: usize) {
        self.0
            .iter_mut()
            .for_each(|watch| _ = watch.take_if(|watch| [watch.epoll, watch.descriptor].contains(&(closed as u32))));
    }

    pub fn renew(&mut self) {
        self.0.iter_mut().flatten().for_each(|watch| watch.is_spent &= watch.wanted.events & ONE_SHOT != 0);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Poll,
    Select,
    Epoll,
}

pub struct Wait {
    kind: Kind,
    arguments: Arguments,
    pub blocks: bool,
    pub limit: Option<Duration>,
}

pub fn real_events(descriptor: usize, wanted: u32) -> u32 {
    let mut polled = Polled { descriptor: descriptor as i32, wanted: wanted as u16, events: 0 };
    // SAFETY: one structure is passed.
    unsafe { syscall!(nr::POLL, &raw mut polled, 1, 0) };
    polled.events.into()
}

impl Wait {
    #[inline]
    pub fn of(number: usize, arguments: &Arguments) -> Option<Self> {
        let in_milliseconds = |at: usize| u64::try_from(arguments[at] as i32).ok().map(Duration::from_millis);
        let by_pointer = |at: usize, unit: u64| {
            passed::<u64>(arguments[at], 2).map(|time| {
                Duration::from_secs(time[0]).saturating_add(Duration::from_nanos(time[1].saturating_mul(unit)))
            })
        };
        let (kind, limit) = match number {
            nr::POLL => (Kind::Poll, in_milliseconds(2)),
            // ppoll; select; pselect6; epoll_wait, epoll_pwait; epoll_pwait2
            271 => (Kind::Poll, by_pointer(2, 1)),
            23 => (Kind::Select, by_pointer(4, 1000)),
            270 => (Kind::Select, by_pointer(4, 1)),
            232 | 281 => (Kind::Epoll, in_milliseconds(3)),
            441 => (Kind::Epoll, by_pointer(3, 1)),
            _ => return None,
        };
        Some(Self { kind, arguments: *arguments, blocks: limit != Some(Duration::ZERO), limit })
    }

    /// It watches nothing.
    pub fn is_sleep(&self) -> bool {
        self.kind != Kind::Epoll && self.arguments[usize::from(self.kind == Kind::Poll)] as u32 == 0
    }

    /// Changes nothing that the call would read. An epoll is asked about as a whole.
    pub fn is_ready(&self, events: impl Fn(usize, u32) -> u32) -> bool {
        match self.kind {
            Kind::Poll => self.poll(events) != Some(0),
            Kind::Select => self.select(events, false) != Some(0),
            Kind::Epoll => events(self.arguments[0], IN) != 0,
        }
    }

    fn poll(&self, events: impl Fn(usize, u32) -> u32) -> Option<isize> {
        let mut count = 0;
        for polled in passed::<Polled>(self.arguments[0], self.arguments[1] as u32 as usize)? {
            polled.events = usize::try_from(polled.descriptor)
                .map_or(0, |descriptor| events(descriptor, polled.wanted.into()) as u16);
            count += isize::from(polled.events != 0);
        }
        Some(count)
    }

    fn select(&self, events: impl Fn(usize, u32) -> u32, writes: bool) -> Option<isize> {
        let (limit, mut count) = (self.arguments[0] as u32 as usize, 0);
        let kinds = [(IN, IN | HUNG_UP | ERROR), (OUT, OUT | ERROR), (PRIORITY, PRIORITY)];
        for (&set, (wanted, counted)) in self.arguments[1..].iter().zip(kinds).filter(|(set, _)| **set != 0) {
            for (index, word) in
                passed::<u64>(set, limit.div_ceil(64))?.iter_mut().enumerate().filter(|(_, word)| **word != 0)
            {
                let asked = (0..64.min(limit - 64 * index)).filter(|bit| *word >> bit & 1 != 0);
                let ready = asked
                    .filter(|bit| events(64 * index + bit, wanted) & counted != 0)
                    .fold(0u64, |ready, bit| ready | 1 << bit);
                count += ready.count_ones() as isize;
                *word = if writes { ready } else { *word };
            }
        }
        Some(count)
    }
}

impl Peer {
    /// Nothing comes on a descriptor of the set-up's.
    fn events(&self, descriptor: usize, wanted: u32) -> u32 {
        let when = |condition, events| if condition { events } else { 0 };
        let events = match self.end(descriptor) {
            End::Listener => when(self.is_knocking, READABLE),
            End::Open => {
                WRITABLE
                    | when(self.unread.is_some(), READABLE)
                    | when(self.has_hung_up, READABLE | PEER_HUNG_UP | when(self.script.is_closed(), HUNG_UP))
            }
            End::Dropped => READABLE | WRITABLE | PEER_HUNG_UP | HUNG_UP | ERROR,
            _ if state().files.get(descriptor) == Descriptor::Foreign => WRITABLE,
            _ => real_events(descriptor, wanted),
        };
        events & (wanted | ALWAYS)
    }

    fn epoll(&mut self, &[epoll, events, room, ..]: &Arguments) -> Option<isize> {
        let (told, mut count) = (passed::<Event>(events, room as u32 as usize)?, 0);
        for index in 0..MAX_WATCHES {
            let Some(watch) = self.watches.0[index].filter(|watch| watch.epoll == epoll as u32 && !watch.is_spent)
            else {
                continue;
            };
            let events = self.events(watch.descriptor as usize, watch.wanted.events);
            if let Some(event) = told.get_mut(count).filter(|_| events != 0) {
                (*event, count) = (Event { events, ..watch.wanted }, count + 1);
                self.watches.0[index] =
                    Some(Watch { is_spent: watch.wanted.events & (ONE_SHOT | EDGE_TRIGGERED) != 0, ..watch });
            }
        }
        Some(count as isize)
    }

    pub(super) fn wait(&mut self, wait: &Wait) -> Option<isize> {
        if wait.is_sleep() {
            return wait.limit.map(crate::repeatable::skip).map(|_| 0);
        }
        let mut result = None;
        self.until(wait.blocks, |peer| {
            result = match wait.kind {
                Kind::Poll => wait.poll(|descriptor, wanted| peer.events(descriptor, wanted)),
                Kind::Select => wait.select(|descriptor, wanted| peer.events(descriptor, wanted), false),
                Kind::Epoll => peer.epoll(&wait.arguments),
            };
            result != Some(0) || wait.limit.is_some_and(|limit| wait.blocks && peer.lets_pass(limit))
        })?;
        if wait.kind == Kind::Select {
            wait.select(|descriptor, wanted| self.events(descriptor, wanted), true)
        } else {
            result
        }
    }
}
