//! Stands in for the other end of a conversation, so that neither a socket nor a new process is needed for each case.
//!
//! The program sets itself up for real. The checkpoint is where it first waits for a caller, or makes its call. From there
//! its sockets are played from the script, and their state is ordinary data, which is rewound with the rest. A run that
//! escapes cannot go on, since the kernel knows nothing of its connection. The engine repeats that case over real sockets.

mod others;
mod setup;
mod sockets;
mod waits;

pub use setup::{begin, is_setting_up, serve_setup};

use super::files::MAX_DESCRIPTORS;
use crate::abi::Hit;
use crate::abi::session::{Script, Step};
use crate::intercept::Arguments;
use crate::sys::Global;
use crate::{counters, slot};

/// A program that asks this often in a row, without waiting, is taken to wait.
const MAX_SPINS: u32 = 16;
const MAX_TIMEOUTS: u32 = 1024;

/// What a descriptor is to the conversation.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Other,
    /// It takes connections.
    Listener,
    /// The connection, or the socket for datagrams.
    Open,
    /// A connection that has been reset.
    Dropped,
    /// A real socket that keeps a number free for a connection.
    Spare,
    /// Such as a log. What is written to it is thrown away.
    Sink,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Off,
    SettingUp,
    Running,
}

/// A `sockaddr_in`, a `sockaddr_in6` or the start of a `sockaddr_un`.
type Address = [u8; 28];

struct Peer {
    stage: Stage,
    script: Script,
    /// 0 for a Unix socket.
    port: u16,
    /// That of both ends, but for its port.
    address: Address,
    wants_destination: bool,
    ends: [End; MAX_DESCRIPTORS],
    /// A bit for each descriptor.
    spares: u128,
    nonblocking: u128,
    watches: waits::Watches,
    is_knocking: bool,
    unread: Option<&'static [u8]>,
    has_hung_up: bool,
    has_read_the_end: bool,
    timeouts: u32,
    /// The program has taken a connection or a datagram. If it never does, it waits in some way that is not known here.
    is_used: bool,
    spins: u32,
}

static PEER: Global<Peer> = Global::new(Peer {
    stage: Stage::Off,
    script: Script::new(false, false),
    port: 0,
    address: [0; _],
    wants_destination: false,
    ends: [End::Other; _],
    spares: 0,
    nonblocking: 0,
    watches: waits::Watches::NONE,
    is_knocking: false,
    unread: None,
    has_hung_up: false,
    has_read_the_end: false,
    timeouts: 0,
    is_used: false,
    spins: 0,
});

fn peer() -> &'static mut Peer {
    // SAFETY: there is one thread, and no caller holds this across a checkpoint.
    unsafe { PEER.get() }
}

fn input() -> &'static [u8] {
    slot::bytes(slot::request().input)
}

/// What comes of a call.
pub enum Served {
    With(isize),
    Escapes,
    /// It is left to the rules for any program.
    NotHere,
}

impl From<Option<isize>> for Served {
    fn from(result: Option<isize>) -> Self {
        result.map_or(Self::Escapes, Self::With)
    }
}

#[inline]
pub fn is_running() -> bool {
    peer().stage == Stage::Running
}

#[inline]
pub fn serve(number: usize, arguments: &Arguments) -> Served {
    if is_running() { peer().serve(number, arguments) } else { Served::NotHere }
}

impl Peer {
    fn serve(&mut self, number: usize, arguments: &Arguments) -> Served {
        if let Some(wait) = waits::Wait::of(number, arguments) {
            return self.wait(&wait).into();
        }
        if let Some(address) = self.callee(number, arguments)
            && !self.dial(arguments[0], address)
        {
            return Served::Escapes;
        }
        match self.end(arguments[0]) {
            End::Listener | End::Open | End::Dropped if let Some(served) = self.on_socket(number, arguments) => served,
            _ => self.on_other(number, arguments),
        }
    }

    fn end(&self, descriptor: usize) -> End {
        self.ends.get(descriptor as u32 as usize).copied().unwrap_or(End::Other)
    }

    /// Takes steps of the script until `is_ready`. Returns false if the program does not wait for that, and none to escape.
    fn until(&mut self, blocks: bool, mut is_ready: impl FnMut(&mut Self) -> bool) -> Option<bool> {
        while !is_ready(self) {
            self.spins += 1;
            if !blocks && self.spins <= MAX_SPINS {
                return Some(false);
            }
            match self.script.step(input(), |transition| counters::set(Hit::new(transition, 1))) {
                Step::Connect if !self.is_knocking => {
                    self.connect();
                    self.is_knocking = true;
                }
                Step::Send(message) if self.unread.is_none() => self.unread = Some(message),
                Step::HangUp => self.has_hung_up = true,
                Step::End if self.is_used => super::end_conversation(),
                _ => return None,
            }
            self.spins = 0;
            self.watches.renew();
        }
        Some(true)
    }

    /// A program that has not taken what has come, and waits with a limit, may be putting its peer off until then.
    fn lets_pass(&mut self, limit: core::time::Duration) -> bool {
        let is_end_unread = self.has_hung_up && !self.has_read_the_end && self.ends.contains(&End::Open);
        let does = (self.is_knocking || self.unread.is_some() || is_end_unread) && self.timeouts < MAX_TIMEOUTS;
        self.timeouts += u32::from(does);
        does && crate::repeatable::skip(limit)
    }

    fn connect(&mut self) {
        self.ends.iter_mut().filter(|end| **end == End::Open).for_each(|end| *end = End::Dropped);
        (self.unread, self.has_hung_up, self.has_read_the_end) = (None, false, false);
        if !self.script.note_connected() {
            super::end_conversation();
        }
    }
}
