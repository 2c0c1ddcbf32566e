//! The descriptors that the program has added to its epoll descriptors.

use crate::arch::Arguments;
use crate::arch::layout::EpollEvent;
use crate::sys;

const ONE_SHOT: u32 = 1 << 30;
const EDGE_TRIGGERED: u32 = 1 << 31;
const MAX_WATCHES: usize = 32;

#[derive(Clone, Copy)]
struct Watch {
    epoll: u32,
    descriptor: u32,
    wanted: EpollEvent,
    /// The watch has reported its event. It reports again only after a new step of the script or, for a one-shot watch,
    /// after a change.
    is_spent: bool,
}

pub struct Watches([Option<Watch>; MAX_WATCHES]);

impl Watches {
    pub const NONE: Self = Self([None; _]);

    /// Simulates `epoll_ctl`.
    ///
    /// # Safety
    /// The target must be making this call.
    pub unsafe fn control(&mut self, &[epoll, operation, descriptor, event, ..]: &Arguments) -> Option<isize> {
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
            // SAFETY: passed on to the caller.
            _ => Some(Watch { epoll, descriptor, wanted: unsafe { sys::passed(event, 1) }?[0], is_spent: false }),
        };
        Some(0)
    }

    /// Drops the watches that involve a descriptor which has been closed.
    pub fn forget(&mut self, closed: usize) {
        self.0
            .iter_mut()
            .for_each(|watch| _ = watch.take_if(|watch| [watch.epoll, watch.descriptor].contains(&(closed as u32))));
    }

    /// Fills `events` with the events of one epoll descriptor, and returns how many there are. `events_of` gives the
    /// events of a descriptor, among those that are wanted.
    pub fn report(&mut self, epoll: usize, events: &mut [EpollEvent], events_of: impl Fn(usize, u32) -> u32) -> usize {
        let mut count = 0;
        for watch in self.0.iter_mut().flatten().filter(|watch| watch.epoll == epoll as u32 && !watch.is_spent) {
            let happened = events_of(watch.descriptor as usize, watch.wanted.events);
            if let Some(event) = events.get_mut(count).filter(|_| happened != 0) {
                (*event, count) = (EpollEvent { events: happened, ..watch.wanted }, count + 1);
                watch.is_spent = watch.wanted.events & (ONE_SHOT | EDGE_TRIGGERED) != 0;
            }
        }
        count
    }

    /// Lets edge-triggered watches report again, after a step of the script.
    pub fn renew(&mut self) {
        self.0.iter_mut().flatten().for_each(|watch| watch.is_spent &= watch.wanted.events & ONE_SHOT != 0);
    }
}
