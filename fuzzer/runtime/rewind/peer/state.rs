//! What the simulated peer knows, and how it moves through its script.

use super::address::Address;
use super::watches::Watches;
use crate::abi::Hit;
use crate::abi::session::{Script, Step};
use crate::rewind::files::MAX_DESCRIPTORS;
use crate::sys::Lock;
use crate::{counters, engine, repeatable};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A program that polls this many times in a row, without blocking, is taken to be waiting.
const MAX_SPINS: u32 = 16;
const MAX_TIMEOUTS: u32 = 1024;

/// The result of a simulated call. It is `None` if the run has to escape, or the session is over.
pub type Answer = Option<isize>;

/// What a descriptor is to the session.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Other,
    /// The socket that takes connections.
    Listener,
    /// The connection, or the socket for datagrams.
    Open,
    /// A connection that has been reset.
    Dropped,
    /// A real socket that keeps a number free for a connection.
    Spare,
    /// A descriptor whose output is thrown away, such as a log.
    Sink,
}

pub struct Peer {
    pub script: Script,
    /// The port of the server, or 0 for a Unix socket.
    pub port: u16,
    /// The address of both ends, apart from the port.
    pub address: Address,
    /// The program has asked to be told the address that each datagram was sent to.
    pub wants_destination: bool,
    pub ends: [End; MAX_DESCRIPTORS],
    /// A bit for each descriptor that was made as a spare.
    pub spares: u128,
    /// A bit for each descriptor that does not block.
    pub nonblocking: u128,
    pub watches: Watches,
    /// A connection is waiting to be accepted.
    pub is_calling: bool,
    /// What the peer has sent, and the program has not read yet.
    pub unread: Option<&'static [u8]>,
    pub has_hung_up: bool,
    pub has_read_the_end: bool,
    timeouts: u32,
    /// The program has taken a connection or a datagram. If it never does, it is waiting in some way that is not
    /// simulated.
    pub is_used: bool,
    spins: u32,
    /// The session has ended, so the call that is being served has no result.
    pub is_over: bool,
}

/// It is in the memory that is rewound, so each run starts with the state at the checkpoint.
pub static PEER: Lock<Peer> = Lock::new(Peer {
    script: Script::new(false, false),
    port: 0,
    address: [0; _],
    wants_destination: false,
    ends: [End::Other; _],
    spares: 0,
    nonblocking: 0,
    watches: Watches::NONE,
    is_calling: false,
    unread: None,
    has_hung_up: false,
    has_read_the_end: false,
    timeouts: 0,
    is_used: false,
    spins: 0,
    is_over: false,
});

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

pub fn note_begun() {
    HAS_BEGUN.store(true, Relaxed);
}

pub fn note_set_up() {
    IS_RUNNING.store(true, Relaxed);
}

/// Whether the program is between `main` and the checkpoint of a session.
#[inline]
pub fn is_setting_up() -> bool {
    HAS_BEGUN.load(Relaxed) && !is_running()
}

/// Whether the program's sockets are being simulated.
#[inline]
pub fn is_running() -> bool {
    IS_RUNNING.load(Relaxed)
}

impl Peer {
    pub fn end(&self, descriptor: usize) -> End {
        self.ends.get(descriptor as u32 as usize).copied().unwrap_or(End::Other)
    }

    /// Takes steps of the script until `is_ready` holds. Returns false if the call does not block and would have to
    /// wait. Returns `None` if the run has to escape, or the session is over.
    pub fn until(&mut self, blocks: bool, mut is_ready: impl FnMut(&mut Self) -> bool) -> Option<bool> {
        while !is_ready(self) {
            self.spins += 1;
            if !blocks && self.spins <= MAX_SPINS {
                return Some(false);
            }
            // SAFETY: the peer's state, which keeps parts of the input, is rewound before the engine has its turn.
            let input = unsafe { engine::input(engine::request().input) };
            match self.script.step(input, |transition| counters::set(&[Hit::new(transition, 1)])) {
                Step::Connect if !self.is_calling => {
                    self.connect()?;
                    self.is_calling = true;
                }
                Step::Send(message) if self.unread.is_none() => self.unread = Some(message),
                Step::HangUp => self.has_hung_up = true,
                Step::End if self.is_used => return self.end_session(),
                _ => return None,
            }
            self.spins = 0;
            self.watches.renew();
        }
        Some(true)
    }

    /// Decides whether a wait times out, and moves the clock on if so. A program that waits with a limit, though
    /// something has arrived, may be putting the peer off until that limit.
    pub fn lets_pass(&mut self, limit: core::time::Duration) -> bool {
        let is_end_unread = self.has_hung_up && !self.has_read_the_end && self.ends.contains(&End::Open);
        let does = (self.is_calling || self.unread.is_some() || is_end_unread) && self.timeouts < MAX_TIMEOUTS;
        self.timeouts += u32::from(does);
        does && repeatable::skip(limit)
    }

    /// Marks the session as over, and returns `None` for the callers to pass up.
    pub fn end_session<T>(&mut self) -> Option<T> {
        self.is_over = true;
        None
    }

    /// Starts a new connection. Returns `None` if the session is over instead.
    pub fn connect(&mut self) -> Option<()> {
        self.ends.iter_mut().filter(|end| **end == End::Open).for_each(|end| *end = End::Dropped);
        (self.unread, self.has_hung_up, self.has_read_the_end) = (None, false, false);
        if self.script.note_connected() { Some(()) } else { self.end_session() }
    }
}
