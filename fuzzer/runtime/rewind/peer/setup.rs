//! From `main` to the checkpoint. Every call is really made, and only watched.

use super::sockets::{AF_INET, AF_INET6, AF_UNIX, family, port};
use super::waits::{Wait, real_events};
use super::{Address, End, Peer, Stage, peer};
use crate::abi::path;
use crate::abi::session::Script;
use crate::intercept::Arguments;
use crate::rewind::calls::{pass_on, takes_trap_away};
use crate::rewind::files::MAX_DESCRIPTORS;
use crate::rewind::{early, take_checkpoint_of_setup};
use crate::session;
use crate::sys::{self, File, nr};
use core::mem::ManuallyDrop;

/// How many descriptors the connections of one run can have at a time.
const SPARES: usize = 6;
const SOL_SOCKET: usize = 1;
const SO_TYPE: usize = 3;
const SOCK_STREAM: usize = 1;
const SOCK_DGRAM: usize = 2;
/// clone, fork, vfork, execve, exit, and their kin. The return from a signal handler, and a filter of its own.
const CANNOT_BE_PASSED_ON: [usize; 10] = [56, 57, 58, 59, 60, 231, 322, 435, 15, nr::SECCOMP];

/// The endpoint is a letter for the role, one for the transport, and the port or the path.
fn endpoint() -> (u8, u8, &'static [u8]) {
    match session::path(path::ENDPOINT).to_bytes() {
        [role, transport, rest @ ..] => (*role, *transport, rest),
        _ => (0, 0, &[]),
    }
}

pub fn begin() {
    let (peer, (role, transport, place)) = (peer(), endpoint());
    (peer.stage, peer.script) = (Stage::SettingUp, Script::new(role == b'c', transport == b'd'));
    peer.port =
        str::from_utf8(place).ok().and_then(|port| port.parse().ok()).filter(|_| transport != b'u').unwrap_or(0);
}

#[inline]
pub fn is_setting_up() -> bool {
    peer().stage == Stage::SettingUp
}

fn option(socket: usize, level: usize, name: usize) -> usize {
    let (mut value, mut len) = (0u32, 4u32);
    // SAFETY: the length is that of the value.
    unsafe { syscall!(nr::GETSOCKOPT, socket, level, name, &raw mut value, &raw mut len) };
    value as usize
}

pub(super) fn status_flags(descriptor: usize) -> isize {
    const GET_FLAGS: usize = 3;
    // SAFETY: takes no pointer.
    unsafe { syscall!(nr::FCNTL, descriptor, GET_FLAGS) }
}

/// The call's result, or none to escape. It returns once in each run for the call at which the checkpoint is.
pub fn serve_setup(number: usize, arguments: &Arguments) -> Option<isize> {
    const SHARED: usize = 1;
    const WRITE: usize = 2;
    let (has_socket, [descriptor, ..]) = (peer().ends.iter().any(|&end| end != End::Other), *arguments);
    let is_first_wait = match (Wait::of(number, arguments), number) {
        (Some(wait), _) if !wait.blocks || wait.is_sleep() || wait.is_ready(real_events) => false,
        (Some(wait), _) if !has_socket => {
            wait.limit.map(crate::repeatable::skip)?;
            return pass_on(number, arguments);
        }
        (Some(_), _) => true,
        (_, nr::ACCEPT | nr::ACCEPT4) if peer().end(descriptor) == End::Other => return None,
        (_, nr::ACCEPT | nr::ACCEPT4 | nr::READ | nr::READV | nr::RECVFROM | nr::RECVMSG) => {
            peer().end(descriptor) != End::Other
        }
        (_, nr::RECVMMSG) => return None,
        _ => peer().callee(number, arguments).is_some(),
    };
    if is_first_wait {
        peer().settle()?;
        take_checkpoint_of_setup()?;
        return crate::rewind::serve(number, arguments);
    }
    // Memory that is shared would carry what one run wrote into the next.
    let shares = number == nr::MMAP && arguments[3] & SHARED != 0 && arguments[2] & WRITE != 0;
    if CANNOT_BE_PASSED_ON.contains(&number) || takes_trap_away(number, arguments) || shares {
        return None;
    }
    let result = early::map(number, arguments).or_else(|| pass_on(number, arguments))?;
    match number {
        _ if result != 0 => {}
        nr::BIND | nr::LISTEN if (number == nr::BIND) == peer().script.is_datagram => peer().note_listener(descriptor),
        nr::EPOLL_CTL => _ = peer().watches.control(arguments)?,
        nr::CLOSE => {
            peer().watches.forget(descriptor);
            peer().ends.get_mut(descriptor).into_iter().for_each(|end| *end = End::Other);
        }
        _ => {}
    }
    Some(result)
}

impl Peer {
    /// As over real sockets, IPv4 comes before IPv6.
    fn note_listener(&mut self, socket: usize) {
        const IPV6: usize = 41;
        const V6_ONLY: usize = 26;
        let (mut name, mut len) = ([0u8; 112], 112u32);
        // SAFETY: the length is that of the buffer.
        unsafe { syscall!(nr::GETSOCKNAME, socket, name.as_mut_ptr(), &raw mut len) };
        let mut address: Address = core::array::from_fn(|index| name[index]);
        let file_name =
            |path: &'_ [u8]| crate::text::hash(0, path.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
        let is_it = match family(&address) {
            AF_UNIX => {
                file_name(name[2..].split(|&byte| byte == 0).next().unwrap_or_default()) == file_name(endpoint().2)
            }
            AF_INET => port(&address) == self.port && matches!(address[4..8], [0, 0, 0, 0] | [127, 0, 0, 1]),
            AF_INET6 => port(&address) == self.port && family(&self.address) != AF_INET,
            _ => false,
        };
        let kind = if self.script.is_datagram { SOCK_DGRAM } else { SOCK_STREAM };
        if !is_it || self.script.is_client || socket >= MAX_DESCRIPTORS || option(socket, SOL_SOCKET, SO_TYPE) != kind {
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

    /// Notes what the descriptors are, and makes the spare ones.
    fn settle(&mut self) -> Option<()> {
        const PACKET_INFORMATION: [(usize, usize); 2] = [(0, 8), (41, 49)];
        for descriptor in 3..MAX_DESCRIPTORS {
            let Some(status) = ManuallyDrop::new(File(descriptor as i32)).status() else { continue };
            let flags = status_flags(descriptor) as usize;
            self.nonblocking |= u128::from(flags & sys::O_NONBLOCK != 0) << descriptor;
            let is_log = flags & 3 == sys::O_WRONLY && (status.is_file() || status.is_device());
            if self.ends[descriptor] == End::Open {
                let (level, name) = PACKET_INFORMATION[usize::from(family(&self.address) == AF_INET6)];
                self.wants_destination = option(descriptor, level, name) != 0;
            } else if is_log || is_datagram(descriptor) {
                self.ends[descriptor] = End::Sink;
            }
        }
        let family = if self.script.is_client { AF_INET } else { family(&self.address) };
        for _ in 0..SPARES {
            // SAFETY: takes no pointer.
            let spare = unsafe { syscall!(nr::SOCKET, family, SOCK_STREAM | sys::O_CLOEXEC, 0) } as usize;
            *self.ends.get_mut(spare).filter(|_| spare > 2)? = End::Spare;
            self.spares |= 1 << spare;
        }
        // A signal would come in whichever run happened to be under way.
        // SAFETY: the array has the layout of an `itimerval`.
        unsafe { syscall!(nr::SETITIMER, 0, [0u64; 4].as_ptr(), 0) };
        self.stage = Stage::Running;
        Some(())
    }
}

pub(super) fn is_datagram(socket: usize) -> bool {
    option(socket, SOL_SOCKET, SO_TYPE) == SOCK_DGRAM
}
