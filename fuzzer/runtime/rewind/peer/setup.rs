//! Follows a session's set-up, from `main` to the checkpoint. Every call is really made, and is only watched.

use super::address::{AF_INET, AF_INET6, AF_UNIX, Address, SOCK_DGRAM, SOCK_STREAM, family, option, port, socket_type};
use super::state::{End, PEER, Peer, note_begun, note_set_up};
use super::waits::{Wait, real_events};
use crate::abi::path;
use crate::abi::session::Script;
use crate::arch::{Arguments, nr, syscall};
use crate::rewind::early;
use crate::rewind::files::MAX_DESCRIPTORS;
use crate::rewind::settings::takes_trap_away;
use crate::rewind::stop::{Served, Stop};
use crate::sys::{self, MAP_SHARED, O_CLOEXEC, O_NONBLOCK, O_WRONLY, PROT_WRITE};
use crate::{engine, redirect, repeatable, text};

/// How many descriptors the connections of one run can have at a time.
const SPARES: usize = 6;
/// These calls start or end a thread or a program, return from a signal handler, or install a filter. They work only if
/// the program makes them itself.
const CANNOT_BE_PASSED_ON: [usize; 10] = [
    nr::CLONE,
    nr::CLONE3,
    nr::FORK,
    nr::VFORK,
    nr::EXECVE,
    nr::EXECVEAT,
    nr::EXIT,
    nr::EXIT_GROUP,
    nr::RT_SIGRETURN,
    nr::SECCOMP,
];

/// The letter for the role, the letter for the transport, and the port or path. See [`path::ENDPOINT`].
fn endpoint() -> (u8, u8, &'static [u8]) {
    match engine::path(path::ENDPOINT).to_bytes() {
        [role, transport, rest @ ..] => (*role, *transport, rest),
        _ => (0, 0, &[]),
    }
}

pub fn begin() {
    let (role, transport, place) = endpoint();
    let port = str::from_utf8(place).ok().and_then(|port| port.parse().ok()).filter(|_| transport != b'u').unwrap_or(0);
    PEER.try_with(|peer| (peer.script, peer.port) = (Script::new(role == b'c', transport == b'd'), port));
    note_begun();
}

/// # Safety
/// The target must be making this call.
#[cold]
pub unsafe fn serve_setup(number: usize, arguments: &Arguments) -> Served {
    // SAFETY: passed on to the caller.
    PEER.try_with(|peer| unsafe { peer.serve_setup(number, arguments) }).unwrap_or(Err(Stop::Escape))
}

impl Peer {
    /// # Safety
    /// The target must be making this call.
    unsafe fn serve_setup(&mut self, number: usize, arguments: &Arguments) -> Served {
        let [descriptor, _, protection, flags, ..] = *arguments;
        // Shared memory would carry what one run wrote into the next.
        let shares = number == nr::MMAP && flags & MAP_SHARED != 0 && protection & PROT_WRITE != 0;
        // SAFETY: passed on to the caller.
        unsafe {
            if self.is_first_wait(number, arguments).ok_or(Stop::Escape)? {
                self.settle().ok_or(Stop::Escape)?;
                return Err(Stop::EndSetup);
            }
            if CANNOT_BE_PASSED_ON.contains(&number) || takes_trap_away(number, arguments) || shares {
                return Err(Stop::Escape);
            }
            let result = early::map(number, arguments).unwrap_or_else(|| redirect::call(number, arguments));
            match number {
                _ if result != 0 => {}
                nr::BIND | nr::LISTEN if (number == nr::BIND) == self.script.is_datagram => {
                    self.note_listener(descriptor)
                }
                nr::EPOLL_CTL => _ = self.watches.control(arguments).ok_or(Stop::Escape)?,
                nr::CLOSE => {
                    self.watches.forget(descriptor);
                    self.ends.get_mut(descriptor).into_iter().for_each(|end| *end = End::Other);
                }
                _ => {}
            }
            Ok(result)
        }
    }

    /// Whether the program waits for the peer or calls it with this call, which ends the set-up. Returns `None` if it
    /// waits in a way that cannot be simulated.
    ///
    /// # Safety
    /// The target must be making this call.
    unsafe fn is_first_wait(&self, number: usize, arguments: &Arguments) -> Option<bool> {
        let has_socket = self.ends.iter().any(|&end| end != End::Other);
        let is_on_socket = self.end(arguments[0]) != End::Other;
        // SAFETY: passed on to the caller.
        unsafe {
            match (Wait::of(number, arguments), number) {
                (Some(wait), _) if !wait.blocks || wait.is_sleep() || wait.is_ready(real_events) => Some(false),
                (Some(wait), _) if !has_socket => wait.limit.map(repeatable::skip).map(|_| false),
                (Some(_), _) => Some(true),
                (_, nr::ACCEPT | nr::ACCEPT4) => is_on_socket.then_some(true),
                (_, nr::READ | nr::READV | nr::RECVFROM | nr::RECVMSG) => Some(is_on_socket),
                (_, nr::RECVMMSG) => None,
                _ => Some(self.callee(number, arguments).is_some()),
            }
        }
    }

    /// Takes a socket as the session's, if it is bound to the endpoint. As over real sockets, IPv4 is preferred to
    /// IPv6.
    fn note_listener(&mut self, socket: usize) {
        const IPV6: usize = 41;
        const V6_ONLY: usize = 26;
        let (mut name, mut len) = ([0u8; 112], 112u32);
        // SAFETY: the length is that of the buffer.
        unsafe { syscall!(nr::GETSOCKNAME, socket, name.as_mut_ptr(), &raw mut len) };
        let mut address: Address = core::array::from_fn(|index| name[index]);
        let file_name = |path: &'_ [u8]| text::hash(0, path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        let is_it = match family(&address) {
            AF_UNIX => {
                file_name(name[2..].split(|&byte| byte == 0).next().unwrap_or_default()) == file_name(endpoint().2)
            }
            AF_INET => port(&address) == self.port && matches!(address[4..8], [0, 0, 0, 0] | [127, 0, 0, 1]),
            AF_INET6 => port(&address) == self.port && family(&self.address) != AF_INET,
            _ => false,
        };
        let kind = if self.script.is_datagram { SOCK_DGRAM } else { SOCK_STREAM };
        if !is_it || self.script.is_client || socket >= MAX_DESCRIPTORS || socket_type(socket) != kind {
            return;
        }
        match family(&address) {
            AF_INET => address[4..8].copy_from_slice(&[127, 0, 0, 1]),
            AF_INET6 if option(socket, IPV6, V6_ONLY) != 0 || address[8..24] != [0; 16] => address[23] = 1,
            AF_INET6 => address[18..24].copy_from_slice(&[0xff, 0xff, 127, 0, 0, 1]),
            _ => {}
        }
        (self.address, self.ends) = (address, [End::Other; _]);
        self.ends[socket] = if self.script.is_datagram { End::Open } else { End::Listener };
    }

    /// Ends the set-up: notes what each descriptor is, and makes the spare sockets.
    fn settle(&mut self) -> Option<()> {
        // The levels and names of `IP_PKTINFO` and `IPV6_RECVPKTINFO`.
        const PACKET_INFORMATION: [(usize, usize); 2] = [(0, 8), (41, 49)];
        for descriptor in 3..MAX_DESCRIPTORS {
            let Some(status) = sys::status_of(descriptor as i32) else { continue };
            let flags = sys::status_flags(descriptor as i32);
            self.nonblocking |= u128::from(flags & O_NONBLOCK != 0) << descriptor;
            let is_log = flags & 3 == O_WRONLY && (status.is_file() || status.is_device());
            if self.ends[descriptor] == End::Open {
                let (level, name) = PACKET_INFORMATION[usize::from(family(&self.address) == AF_INET6)];
                self.wants_destination = option(descriptor, level, name) != 0;
            } else if is_log || socket_type(descriptor) == SOCK_DGRAM {
                self.ends[descriptor] = End::Sink;
            }
        }
        let family = if self.script.is_client { AF_INET } else { family(&self.address) };
        for _ in 0..SPARES {
            // SAFETY: takes no pointer.
            let spare = unsafe { syscall!(nr::SOCKET, family, SOCK_STREAM | O_CLOEXEC, 0) } as usize;
            *self.ends.get_mut(spare).filter(|_| spare > 2)? = End::Spare;
            self.spares |= 1 << spare;
        }
        // Stop the set-up's timer, whose signal would arrive in whichever run happened to be under way.
        // SAFETY: the array has the layout of an `itimerval`.
        unsafe { syscall!(nr::SETITIMER, 0, [0u64; 4].as_ptr(), 0) };
        note_set_up();
        Some(())
    }
}
