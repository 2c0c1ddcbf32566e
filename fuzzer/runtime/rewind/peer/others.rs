//! What servers do beside their conversation, and ordinary programs do not: logs, timers and sockets of their own.

use super::sockets::{EAGAIN, FIONBIO, MSG_DONTWAIT, Transfer};
use super::{End, Peer, Served};
use crate::intercept::Arguments;
use crate::rewind::calls::{create, pass_on};
use crate::rewind::files::Descriptor;
use crate::rewind::state;
use crate::sys::{self, File, nr};
use core::mem::ManuallyDrop;

/// Questions about a network interface, and whether something is a terminal.
const QUESTIONS: [u32; 9] = [0x8910, 0x8912, 0x8913, 0x8915, 0x891b, 0x8921, 0x8927, 0x8933, 0x5401];

impl Peer {
    pub(super) fn on_other(&mut self, number: usize, arguments: &Arguments) -> Served {
        let [descriptor, request, ..] = *arguments;
        if number == nr::CLOSE {
            self.watches.forget(descriptor);
        }
        let is_device = || ManuallyDrop::new(File(descriptor as i32)).status().is_some_and(|status| status.is_device());
        let result = match (number, state().files.get(descriptor)) {
            // alarm, setitimer, timerfd_settime
            (37 | nr::SETITIMER | 286, _) => Some(0),
            // epoll_create, epoll_create1
            (213 | 291, _) => create(number, arguments),
            (nr::EPOLL_CTL, _) => self.watches.control(arguments),
            (nr::WAIT4 | nr::GETSOCKOPT | nr::GETSOCKNAME | nr::GETPEERNAME, _) => pass_on(number, arguments),
            (nr::IOCTL, Descriptor::Own | Descriptor::Foreign) if QUESTIONS.contains(&(request as u32)) => {
                pass_on(number, arguments)
            }

            (nr::WRITE | nr::WRITEV | nr::SENDTO | nr::SENDMSG, _) if self.end(descriptor) == End::Sink => {
                Transfer::of(number, arguments).map(|transfer| transfer.len() as isize)
            }
            // fsync, fdatasync
            (nr::CLOSE | 74 | 75, Descriptor::Foreign) => Some(0),
            (nr::FSTAT | nr::NEWFSTATAT | nr::PREAD, Descriptor::Foreign) => pass_on(number, arguments),
            (nr::READ, Descriptor::Foreign) if is_device() => pass_on(number, arguments),
            // F_GETFD, F_GETFL
            (nr::FCNTL, Descriptor::Foreign) if matches!(request as u32, 1 | 3) => pass_on(number, arguments),

            (nr::BIND | nr::CONNECT | nr::SENDTO | nr::SENDMSG | nr::SETSOCKOPT | nr::SHUTDOWN, Descriptor::Own) => {
                pass_on(number, arguments)
            }
            (nr::FCNTL, Descriptor::Own) if matches!(request as u32, 1..=4) => pass_on(number, arguments),
            (nr::IOCTL, Descriptor::Own) if request as u32 as usize == FIONBIO => pass_on(number, arguments),
            // Nothing would come while it waited.
            (nr::RECVFROM | nr::RECVMSG, Descriptor::Own) => {
                let (mut arguments, flags) = (*arguments, if number == nr::RECVMSG { 2 } else { 3 });
                let may_fail = arguments[flags] & MSG_DONTWAIT != 0
                    || super::setup::status_flags(descriptor) as usize & sys::O_NONBLOCK != 0;
                arguments[flags] |= MSG_DONTWAIT;
                pass_on(number, &arguments).filter(|&result| result != EAGAIN || may_fail)
            }
            _ => return Served::NotHere,
        };
        result.into()
    }
}
