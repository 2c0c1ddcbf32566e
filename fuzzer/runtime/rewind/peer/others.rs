//! Serves what servers do beside their session, and ordinary programs do not: logs, timers and sockets of their own.

use super::sockets::EAGAIN;
use super::state::{Answer, End, Peer};
use super::transfer::Transfer;
use crate::arch::{Arguments, nr};
use crate::redirect;
use crate::rewind::files::{Descriptor, Files};
use crate::sys::{self, F_GETFD, F_GETFL, F_SETFD, F_SETFL, FIONBIO, MSG_DONTWAIT, O_NONBLOCK, TCGETS};

const SIOCGIFNAME: u32 = 0x8910;
const SIOCGIFCONF: u32 = 0x8912;
const SIOCGIFFLAGS: u32 = 0x8913;
const SIOCGIFADDR: u32 = 0x8915;
const SIOCGIFNETMASK: u32 = 0x891b;
const SIOCGIFMTU: u32 = 0x8921;
const SIOCGIFHWADDR: u32 = 0x8927;
const SIOCGIFINDEX: u32 = 0x8933;
/// Requests that only ask about a network interface, or whether a descriptor is a terminal.
const QUESTIONS: [u32; 9] = [
    SIOCGIFNAME,
    SIOCGIFCONF,
    SIOCGIFFLAGS,
    SIOCGIFADDR,
    SIOCGIFNETMASK,
    SIOCGIFMTU,
    SIOCGIFHWADDR,
    SIOCGIFINDEX,
    TCGETS,
];

impl Peer {
    /// Returns `None` if the call is left to the rules for any program.
    ///
    /// # Safety
    /// The target must be making this call.
    pub unsafe fn on_other(&mut self, files: &mut Files, number: usize, arguments: &Arguments) -> Option<Answer> {
        let [descriptor, request, ..] = *arguments;
        if number == nr::CLOSE {
            self.watches.forget(descriptor);
        }
        let is_device = || sys::status_of(descriptor as i32).is_some_and(|status| status.is_device());
        // SAFETY: passed on to the caller.
        let result = unsafe {
            let pass_on = |arguments: &Arguments| Some(redirect::call(number, arguments));
            match (number, files.get(descriptor)) {
                (nr::ALARM | nr::SETITIMER | nr::TIMERFD_SETTIME, _) => Some(0),
                (nr::EPOLL_CREATE | nr::EPOLL_CREATE1, _) => files.create(number, arguments).ok(),
                (nr::EPOLL_CTL, _) => self.watches.control(arguments),
                (nr::WAIT4 | nr::GETSOCKOPT | nr::GETSOCKNAME | nr::GETPEERNAME, _) => pass_on(arguments),
                (nr::IOCTL, Descriptor::Own | Descriptor::Inherited) if QUESTIONS.contains(&(request as u32)) => {
                    pass_on(arguments)
                }

                (nr::WRITE | nr::WRITEV | nr::SENDTO | nr::SENDMSG, _) if self.end(descriptor) == End::Sink => {
                    Transfer::of(number, arguments).map(|transfer| transfer.len() as isize)
                }
                (nr::CLOSE | nr::FSYNC | nr::FDATASYNC, Descriptor::Inherited) => Some(0),
                (nr::FSTAT | nr::NEWFSTATAT | nr::PREAD64, Descriptor::Inherited) => pass_on(arguments),
                (nr::READ, Descriptor::Inherited) if is_device() => pass_on(arguments),
                (nr::FCNTL, Descriptor::Inherited) if matches!(request as u32, F_GETFD | F_GETFL) => pass_on(arguments),

                (
                    nr::BIND | nr::CONNECT | nr::SENDTO | nr::SENDMSG | nr::SETSOCKOPT | nr::SHUTDOWN,
                    Descriptor::Own,
                ) => pass_on(arguments),
                (nr::FCNTL, Descriptor::Own) if matches!(request as u32, F_GETFD | F_SETFD | F_GETFL | F_SETFL) => {
                    pass_on(arguments)
                }
                (nr::IOCTL, Descriptor::Own) if request as u32 == FIONBIO => pass_on(arguments),
                // A receive must not block, because nothing could arrive while it waited.
                (nr::RECVFROM | nr::RECVMSG, Descriptor::Own) => {
                    let (mut arguments, flags) = (*arguments, if number == nr::RECVMSG { 2 } else { 3 });
                    let may_fail =
                        arguments[flags] & MSG_DONTWAIT != 0 || sys::status_flags(descriptor as i32) & O_NONBLOCK != 0;
                    arguments[flags] |= MSG_DONTWAIT;
                    pass_on(&arguments).filter(|&result| result != EAGAIN || may_fail)
                }
                _ => return None,
            }
        };
        Some(result)
    }
}
