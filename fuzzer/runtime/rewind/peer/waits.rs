//! Simulates `poll`, `select` and `epoll_wait`.

use super::state::{Answer, End, Peer};
use super::watches::Watches;
use crate::arch::layout::EpollEvent;
use crate::arch::{Arguments, nr, syscall};
use crate::rewind::files::{Descriptor, Files};
use crate::{repeatable, sys};
use core::time::Duration;

const IN: u32 = 1;
const PRIORITY: u32 = 2;
const OUT: u32 = 4;
const ERROR: u32 = 8;
const HUNG_UP: u32 = 0x10;
/// These two include `POLLRDNORM` and `POLLWRNORM`.
const READABLE: u32 = IN | 0x40;
const WRITABLE: u32 = OUT | 0x100;
const PEER_HUNG_UP: u32 = 0x2000;
const NOT_OPEN: u32 = 0x20;
/// The events that are reported without being asked for.
const ALWAYS: u32 = ERROR | HUNG_UP | NOT_OPEN;

/// A `pollfd`.
#[repr(C)]
struct Polled {
    descriptor: i32,
    wanted: u16,
    events: u16,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Poll,
    Select,
    Epoll,
}

/// A call that waits for events. Its addresses stay valid while the call's arguments are borrowed.
pub struct Wait<'a> {
    kind: Kind,
    arguments: &'a Arguments,
    pub blocks: bool,
    pub limit: Option<Duration>,
}

/// The events that the kernel has for a descriptor.
pub fn real_events(descriptor: usize, wanted: u32) -> u32 {
    let mut polled = Polled { descriptor: descriptor as i32, wanted: wanted as u16, events: 0 };
    // SAFETY: one structure is passed.
    unsafe { syscall!(nr::POLL, &raw mut polled, 1, 0) };
    polled.events.into()
}

impl<'a> Wait<'a> {
    /// Returns `None` if the call is not a wait.
    ///
    /// # Safety
    /// The target must be making this call.
    #[inline]
    pub unsafe fn of(number: usize, arguments: &'a Arguments) -> Option<Self> {
        let in_milliseconds = |at: usize| u64::try_from(arguments[at] as i32).ok().map(Duration::from_millis);
        let by_pointer = |at: usize, unit: u64| {
            // SAFETY: passed on to the caller.
            let time = unsafe { sys::passed::<u64>(arguments[at], 2) }?;
            Some(Duration::from_secs(time[0]).saturating_add(Duration::from_nanos(time[1].saturating_mul(unit))))
        };
        let (kind, limit) = match number {
            nr::POLL => (Kind::Poll, in_milliseconds(2)),
            nr::PPOLL => (Kind::Poll, by_pointer(2, 1)),
            nr::SELECT => (Kind::Select, by_pointer(4, 1000)),
            nr::PSELECT6 => (Kind::Select, by_pointer(4, 1)),
            nr::EPOLL_WAIT | nr::EPOLL_PWAIT => (Kind::Epoll, in_milliseconds(3)),
            nr::EPOLL_PWAIT2 => (Kind::Epoll, by_pointer(3, 1)),
            _ => return None,
        };
        Some(Self { kind, arguments, blocks: limit != Some(Duration::ZERO), limit })
    }

    /// Whether the call watches no descriptor.
    pub fn is_sleep(&self) -> bool {
        self.kind != Kind::Epoll && self.arguments[usize::from(self.kind == Kind::Poll)] as u32 == 0
    }

    /// Whether the call would return at once. This changes nothing that the call would read. An epoll descriptor is
    /// polled as a whole.
    pub fn is_ready(&self, events: impl Fn(usize, u32) -> u32) -> bool {
        match self.kind {
            Kind::Poll => self.poll(events) != Some(0),
            Kind::Select => self.select(events, false) != Some(0),
            Kind::Epoll => events(self.arguments[0], IN) != 0,
        }
    }

    fn poll(&self, events: impl Fn(usize, u32) -> u32) -> Option<isize> {
        let mut count = 0;
        // SAFETY: the target has passed this array to the call.
        for polled in unsafe { sys::passed_mut::<Polled>(self.arguments[0], self.arguments[1] as u32 as usize) }? {
            polled.events = usize::try_from(polled.descriptor)
                .map_or(0, |descriptor| events(descriptor, polled.wanted.into()) as u16);
            count += isize::from(polled.events != 0);
        }
        Some(count)
    }

    /// Counts the descriptors that are ready. Only if it `writes` does it replace the sets with the result.
    fn select(&self, events: impl Fn(usize, u32) -> u32, writes: bool) -> Option<isize> {
        let (limit, mut count) = (self.arguments[0] as u32 as usize, 0);
        let kinds = [(IN, IN | HUNG_UP | ERROR), (OUT, OUT | ERROR), (PRIORITY, PRIORITY)];
        for (&set, (wanted, counted)) in self.arguments[1..].iter().zip(kinds).filter(|(set, _)| **set != 0) {
            // SAFETY: the target has passed this set to the call.
            let words = unsafe { sys::passed_mut::<u64>(set, limit.div_ceil(64)) }?;
            for (index, word) in words.iter_mut().enumerate().filter(|(_, word)| **word != 0) {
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
    /// The events of a descriptor, among those that are wanted. Nothing ever arrives on a descriptor that was opened
    /// during the set-up.
    fn events(&self, files: &Files, descriptor: usize, wanted: u32) -> u32 {
        let when = |condition, events| if condition { events } else { 0 };
        let events = match self.end(descriptor) {
            End::Listener => when(self.is_calling, READABLE),
            End::Open => {
                WRITABLE
                    | when(self.unread.is_some(), READABLE)
                    | when(self.has_hung_up, READABLE | PEER_HUNG_UP | when(self.script.is_closed(), HUNG_UP))
            }
            End::Dropped => READABLE | WRITABLE | PEER_HUNG_UP | HUNG_UP | ERROR,
            _ if files.get(descriptor) == Descriptor::Inherited => WRITABLE,
            _ => real_events(descriptor, wanted),
        };
        events & (wanted | ALWAYS)
    }

    fn epoll(&mut self, files: &Files, wait: &Wait) -> Answer {
        let [epoll, events, room, ..] = *wait.arguments;
        // SAFETY: the target has passed this array to the call.
        let events = unsafe { sys::passed_mut::<EpollEvent>(events, room as u32 as usize) }?;
        let mut watches = core::mem::replace(&mut self.watches, Watches::NONE);
        let count = watches.report(epoll, events, |descriptor, wanted| self.events(files, descriptor, wanted));
        self.watches = watches;
        Some(count as isize)
    }

    pub fn wait(&mut self, files: &Files, wait: &Wait) -> Answer {
        if wait.is_sleep() {
            return wait.limit.map(repeatable::skip).map(|_| 0);
        }
        let mut result = None;
        self.until(wait.blocks, |peer| {
            result = match wait.kind {
                Kind::Poll => wait.poll(|descriptor, wanted| peer.events(files, descriptor, wanted)),
                Kind::Select => wait.select(|descriptor, wanted| peer.events(files, descriptor, wanted), false),
                Kind::Epoll => peer.epoll(files, wait),
            };
            result != Some(0) || wait.limit.is_some_and(|limit| wait.blocks && peer.lets_pass(limit))
        })?;
        if wait.kind == Kind::Select {
            wait.select(|descriptor, wanted| self.events(files, descriptor, wanted), true)
        } else {
            result
        }
    }
}
