//! Simulates the calls on the session's sockets.

use super::address::{AF_INET, AF_INET6, Address, SOCK_DGRAM, family, give, port, read_address, socket_type};
use super::state::{Answer, End, Peer};
use super::transfer::Transfer;
use crate::abi::session::PEER_PORT;
use crate::arch::layout::Status;
use crate::arch::{Arguments, nr, syscall};
use crate::redirect;
use crate::sys::{
    self, F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_GETFL, F_SETFD, F_SETFL, FIONBIO, FIONREAD, MSG_DONTWAIT, MSG_ERRQUEUE,
    MSG_OOB, MSG_PEEK, MSG_TRUNC, MSG_WAITALL, O_NONBLOCK, O_RDWR,
};

pub const EAGAIN: isize = -11;

impl Peer {
    /// The address that a client is calling, if this call connects or sends to the peer.
    ///
    /// # Safety
    /// The target must be making this call.
    pub unsafe fn callee(&self, number: usize, arguments: &Arguments) -> Option<Address> {
        // SAFETY: passed on to the caller.
        let address = unsafe {
            match number {
                _ if !self.script.is_client => return None,
                nr::CONNECT => read_address([arguments[1], arguments[2]])?,
                nr::SENDTO | nr::SENDMSG if self.script.is_datagram => {
                    Transfer::of(number, arguments)?.destination()?
                }
                _ => return None,
            }
        };
        let is_local = match family(&address) {
            AF_INET => matches!(address[4..8], [127, ..] | [0, 0, 0, 0]),
            AF_INET6 => address[8..23] == [0; 15] && address[23] <= 1,
            _ => false,
        };
        // The type must match too, because `getaddrinfo` connects a datagram socket to each address in order to sort
        // them.
        let is_its_kind = || (socket_type(arguments[0]) == SOCK_DGRAM) == self.script.is_datagram;
        (is_local && port(&address) == self.port && self.end(arguments[0]) != End::Open && is_its_kind())
            .then_some(address)
    }

    /// Makes a client's socket the session's connection. Returns `None` if the run has to escape, or the session is
    /// over.
    pub fn dial(&mut self, socket: usize, address: Address) -> Option<()> {
        let bit = 1u128.checked_shl(socket as u32)?;
        if !self.script.is_datagram {
            self.connect()?;
        }
        (self.ends[socket], self.address, self.is_used) = (End::Open, address, true);
        self.nonblocking =
            self.nonblocking & !bit | if sys::status_flags(socket as i32) & O_NONBLOCK != 0 { bit } else { 0 };
        Some(())
    }

    fn blocks(&self, socket: usize) -> bool {
        self.nonblocking >> socket & 1 == 0
    }

    fn set_blocking(&mut self, socket: usize, blocks: bool) -> Answer {
        self.nonblocking = self.nonblocking & !(1 << socket) | u128::from(!blocks) << socket;
        Some(0)
    }

    /// Gives the program the peer's address, or its own.
    ///
    /// # Safety
    /// As for [`give`].
    unsafe fn give_address(&self, is_the_peers: bool, into: [usize; 2]) -> Answer {
        let mut address = self.address;
        let port = if is_the_peers == self.script.is_client { self.port } else { PEER_PORT };
        address[2..4].copy_from_slice(&port.to_be_bytes());
        let len = match family(&address) {
            AF_INET => 16,
            AF_INET6 => 28,
            _ => 2,
        };
        // SAFETY: passed on to the caller.
        unsafe { give(&address[..len], into) }
    }

    /// Gives the program one of the spare descriptors.
    fn new_end(&mut self, end: End, blocks: bool) -> Answer {
        let spare = self.ends.iter().position(|&end| end == End::Spare)?;
        self.ends[spare] = end;
        self.set_blocking(spare, blocks).map(|_| spare as isize)
    }

    /// Simulates a call whose first argument is one of the session's sockets. Returns `None` to leave the call to
    /// [`Self::on_other`], which finishes a `close` and takes the calls that are not on sockets.
    ///
    /// # Safety
    /// The target must be making this call.
    pub unsafe fn on_socket(&mut self, number: usize, arguments: &Arguments) -> Option<Answer> {
        const EINPROGRESS: isize = -115;
        const SHUT_READING: u32 = 0;
        let ([_, a, b, c, d, _], socket) = (*arguments, arguments[0] as u32 as usize);
        let (end, request) = (self.ends[socket], a as u32);
        // SAFETY: passed on to the caller. Each function gets the arguments that have the meaning it expects.
        let result = unsafe {
            match (number, end) {
                (nr::ACCEPT | nr::ACCEPT4, End::Listener) => {
                    self.accept(socket, [a, b], if number == nr::ACCEPT4 { c } else { 0 })
                }
                (nr::READ | nr::READV | nr::RECVFROM | nr::RECVMSG, End::Dropped) => Some(0),
                (nr::READ | nr::READV | nr::RECVFROM | nr::RECVMSG, End::Open) => {
                    Transfer::of(number, arguments).and_then(|transfer| self.receive(socket, transfer))
                }
                (nr::WRITE | nr::WRITEV | nr::SENDTO | nr::SENDMSG, End::Open) => {
                    Transfer::of(number, arguments).and_then(|transfer| self.send(&transfer))
                }
                (nr::SENDFILE, End::Open) => self.send_file(a as i32, b, c),
                (nr::CONNECT, End::Open) if self.script.is_client => {
                    Some(if self.blocks(socket) || self.script.is_datagram { 0 } else { EINPROGRESS })
                }
                (nr::SHUTDOWN, End::Open) if request == SHUT_READING => None,
                (nr::SHUTDOWN, End::Open) => {
                    self.script.note_closed();
                    Some(0)
                }
                (nr::CLOSE, _) => {
                    self.close(socket);
                    return None;
                }
                (nr::SETSOCKOPT | nr::SHUTDOWN, _) => Some(0),
                (nr::GETSOCKOPT, _) => self.option(arguments, [c, d]),
                (nr::GETSOCKNAME, End::Open | End::Dropped) if !self.script.is_datagram => {
                    self.give_address(false, [a, b])
                }
                (nr::GETPEERNAME, End::Open) if self.script.is_client || !self.script.is_datagram => {
                    self.give_address(true, [a, b])
                }
                (nr::DUP, _) => self.new_end(end, self.blocks(socket)),
                (nr::FCNTL, _) => self.control(socket, request, b),
                (nr::IOCTL, _) if request == FIONBIO => {
                    sys::passed::<u32>(b, 1).and_then(|on| self.set_blocking(socket, on[0] == 0))
                }
                (nr::IOCTL, End::Open) if request == FIONREAD => sys::passed_mut::<u32>(b, 1)
                    .map(|len| len[0] = self.unread.map_or(0, <[u8]>::len) as u32)
                    .map(|()| 0),
                (nr::GETSOCKNAME | nr::LSEEK, _) => Some(redirect::call(number, arguments)),
                (nr::READ | nr::READV | nr::RECVFROM | nr::RECVMSG, _) => None,
                (nr::WRITE | nr::WRITEV | nr::SENDTO | nr::SENDMSG | nr::SENDFILE, _) => None,
                (nr::CONNECT | nr::ACCEPT | nr::BIND | nr::LISTEN | nr::DUP2 | nr::DUP3, _) => None,
                _ => return None,
            }
        };
        Some(result)
    }

    /// # Safety
    /// As for [`give`], with `address` as the buffer.
    unsafe fn accept(&mut self, listener: usize, address: [usize; 2], flags: usize) -> Answer {
        if !self.until(self.blocks(listener), |peer| peer.is_calling)? {
            return Some(EAGAIN);
        }
        (self.is_calling, self.is_used) = (false, true);
        // SAFETY: passed on to the caller.
        unsafe { self.give_address(true, address)? };
        self.new_end(End::Open, flags & O_NONBLOCK == 0)
    }

    /// # Safety
    /// The call must be a receive.
    unsafe fn receive(&mut self, socket: usize, mut transfer: Transfer) -> Answer {
        let (flags, room, mut done) = (transfer.flags, transfer.len(), 0);
        let blocks = self.blocks(socket) && flags & MSG_DONTWAIT == 0;
        if flags & (MSG_OOB | MSG_ERRQUEUE) != 0 {
            return None;
        }
        if self.script.is_datagram {
            return if self.until(blocks, |peer| peer.unread.is_some())? {
                // SAFETY: passed on to the caller.
                unsafe { self.deliver(transfer) }
            } else {
                Some(EAGAIN)
            };
        }
        while done < room && (done == 0 || blocks && flags & (MSG_WAITALL | MSG_PEEK) == MSG_WAITALL) {
            if !self
                .until(blocks, |peer| peer.unread.is_some() || peer.has_hung_up || peer.ends[socket] != End::Open)?
            {
                return Some(EAGAIN);
            }
            let Some(unread) = self.unread.filter(|_| self.ends[socket] == End::Open) else {
                self.has_read_the_end = true;
                break;
            };
            // SAFETY: passed on to the caller.
            let count = unsafe { transfer.fill(done, unread) }?;
            self.unread =
                Some(&unread[if flags & MSG_PEEK == 0 { count } else { 0 }..]).filter(|rest| !rest.is_empty());
            done += count;
        }
        // SAFETY: passed on to the caller.
        unsafe {
            give(&[], transfer.address())?;
            transfer.message().into_iter().for_each(|message| (message.control_len, message.flags) = (0, 0));
        }
        Some(done as isize)
    }

    /// Gives the program the datagram that is waiting.
    ///
    /// # Safety
    /// The call must be a receive.
    unsafe fn deliver(&mut self, mut transfer: Transfer) -> Answer {
        const LARGEST: usize = 65_507;
        let datagram = self.unread.map(|message| &message[..message.len().min(LARGEST)])?;
        (self.unread, self.is_used) = (self.unread.filter(|_| transfer.flags & MSG_PEEK != 0), true);
        // SAFETY: passed on to the caller.
        let count = unsafe { transfer.fill(0, datagram) }?;
        // SAFETY: passed on to the caller.
        unsafe { self.give_address(true, transfer.address())? };
        // SAFETY: passed on to the caller.
        if let Some(message) = unsafe { transfer.message() } {
            // The control data is a `cmsghdr`, followed by the interface and the address that the datagram was sent to.
            let word = |at: usize| sys::little_endian(&self.address[at..at + 4]) as u32;
            let control: &[u32] = match family(&self.address) {
                _ if !self.wants_destination => &[],
                AF_INET => &[28, 0, 0, 8, 1, word(4), word(4), 0],
                _ => &[36, 0, 41, 50, word(8), word(12), word(16), word(20), 1, 0],
            };
            // SAFETY: passed on to the caller.
            let room = unsafe { sys::passed_mut::<u32>(message.control, message.control_len / 4) }?;
            let control = if room.is_empty() { &[] } else { control };
            room.get_mut(..control.len())?.copy_from_slice(control);
            (message.control_len, message.flags) =
                (size_of_val(control), if count < datagram.len() { MSG_TRUNC as u32 } else { 0 });
        }
        Some(if transfer.flags & MSG_TRUNC == 0 { count } else { datagram.len() } as isize)
    }

    /// # Safety
    /// The call must be a send.
    unsafe fn send(&mut self, transfer: &Transfer) -> Answer {
        let own = if self.script.is_client { self.port } else { PEER_PORT };
        let is_addressed = self.script.is_datagram && transfer.address()[0] != 0;
        // SAFETY: passed on to the caller.
        if !is_addressed || port(&unsafe { transfer.destination() }?) == own {
            for buffer in transfer.buffers() {
                self.hear(buffer?, buffer?.len())?;
            }
        }
        Some(transfer.len() as isize)
    }

    /// Records that the program has sent `len` bytes, which begin with `start`.
    fn hear(&mut self, start: &[u8], len: usize) -> Option<()> {
        if !self.script.hear(start, len) {
            return self.end_session();
        }
        (!self.script.is_closed()).then_some(())
    }

    /// # Safety
    /// `offset` must be the address that the target has passed to `sendfile`.
    unsafe fn send_file(&mut self, file: i32, offset: usize, most: usize) -> Answer {
        let size = sys::status_of(file).filter(Status::is_file)?.size;
        // SAFETY: passed on to the caller.
        let (offset, mut start): (&mut usize, _) = (unsafe { sys::passed_mut(offset, 1) }?.first_mut()?, [0u8; 32]);
        let len = size.saturating_sub(*offset).min(most);
        // SAFETY: the buffer is writable for its length.
        let read = unsafe { syscall!(nr::PREAD64, file, start.as_mut_ptr(), len.min(start.len()), *offset) };
        self.hear(start.get(..read as usize)?, len)?;
        *offset += len;
        Some(len as isize)
    }

    fn close(&mut self, socket: usize) {
        let is_spare = self.spares >> socket & 1 != 0;
        let was = core::mem::replace(&mut self.ends[socket], if is_spare { End::Spare } else { End::Other });
        if was == End::Open && !self.ends.contains(&End::Open) {
            self.unread = None;
            if !self.script.is_datagram {
                self.script.note_closed();
            }
        }
    }

    /// Passes `getsockopt` on to the spare socket, and corrects the state that `TCP_INFO` gives.
    ///
    /// # Safety
    /// The target must be making this call, and `into` must be its buffer.
    unsafe fn option(&self, arguments: &Arguments, into: [usize; 2]) -> Answer {
        const TCP_INFO: [u32; 2] = [6, 11];
        const ESTABLISHED: u8 = 1;
        const CLOSE_WAIT: u8 = 8;
        // SAFETY: passed on to the caller.
        let result = unsafe { redirect::call(nr::GETSOCKOPT, arguments) };
        if result == 0 && [arguments[1] as u32, arguments[2] as u32] == TCP_INFO && self.end(arguments[0]) == End::Open
        {
            // SAFETY: passed on to the caller.
            let state = unsafe { sys::passed_mut(into[0], 1) }?;
            state[0] = if self.has_hung_up { CLOSE_WAIT } else { ESTABLISHED };
        }
        Some(result)
    }

    /// Simulates `fcntl`.
    fn control(&mut self, socket: usize, command: u32, argument: usize) -> Answer {
        match command {
            F_DUPFD | F_DUPFD_CLOEXEC if argument <= 3 => self.new_end(self.ends[socket], self.blocks(socket)),
            F_GETFD | F_SETFD => Some(0),
            F_GETFL => Some((O_RDWR | if self.blocks(socket) { 0 } else { O_NONBLOCK }) as isize),
            F_SETFL => self.set_blocking(socket, argument & O_NONBLOCK == 0),
            _ => None,
        }
    }
}
