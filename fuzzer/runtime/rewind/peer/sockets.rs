//! Calls on the sockets of the conversation.

use super::setup::status_flags;
use super::{Address, End, Peer, Served};
use crate::abi::PAGE;
use crate::abi::session::PEER_PORT;
use crate::intercept::Arguments;
use crate::rewind::calls::pass_on;
use crate::sys::{self, File, nr};
use core::mem::ManuallyDrop;

pub const AF_UNIX: u8 = 1;
pub const AF_INET: u8 = 2;
pub const AF_INET6: u8 = 10;
pub const EAGAIN: isize = -11;
pub const MSG_DONTWAIT: usize = 0x40;
pub const FIONBIO: usize = 0x5421;
const MSG_PEEK: usize = 2;
const MSG_TRUNC: usize = 0x20;
const MSG_WAITALL: usize = 0x100;
/// Out-of-band data, and the queue of errors.
const NOT_THE_DATA: usize = 0x2001;

pub fn family(address: &Address) -> u8 {
    address[0]
}

pub fn port(address: &Address) -> u16 {
    u16::from_be_bytes([address[2], address[3]])
}

/// Memory that the target has passed. None where the kernel would refuse it.
pub fn passed<T>(start: usize, count: usize) -> Option<&'static mut [T]> {
    let is_sound = start >= PAGE
        && start.checked_add(count.checked_mul(size_of::<T>())?)? < 1 << 47
        && start.is_multiple_of(align_of::<T>());
    if count == 0 {
        Some(&mut [])
    } else {
        // SAFETY: the target vouches for it.
        is_sound.then(|| unsafe { core::slice::from_raw_parts_mut(start as *mut T, count) })
    }
}

/// A `msghdr`.
#[repr(C)]
struct Message {
    name: usize,
    name_len: u32,
    pieces: usize,
    count: usize,
    control: usize,
    control_len: usize,
    flags: u32,
}

/// A read or a write, in any of their forms.
pub struct Transfer {
    plain: [[usize; 2]; 1],
    vector: Option<&'static [[usize; 2]]>,
    message: Option<&'static mut Message>,
    pub flags: usize,
    /// Where the address is, and its length or where that is.
    address: [usize; 2],
}

impl Transfer {
    pub fn of(number: usize, &[_, a, b, c, d, e]: &Arguments) -> Option<Self> {
        let plain = Self { plain: [[a, b]], vector: None, message: None, flags: 0, address: [0; 2] };
        Some(match number {
            nr::READV | nr::WRITEV => Self { vector: Some(passed(a, b as u32 as usize)?), ..plain },
            nr::RECVFROM | nr::SENDTO => Self { flags: c as u32 as usize, address: [d, e], ..plain },
            nr::RECVMSG | nr::SENDMSG => {
                let message: &mut Message = passed(a, 1)?.first_mut()?;
                let len = if number == nr::RECVMSG {
                    (&raw mut message.name_len).expose_provenance()
                } else {
                    message.name_len as usize
                };
                let (vector, address) = (Some(&*passed(message.pieces, message.count)?), [message.name, len]);
                Self { vector, address, message: Some(message), flags: b as u32 as usize, ..plain }
            }
            _ => plain,
        })
    }

    fn pieces(&self) -> &[[usize; 2]] {
        self.vector.unwrap_or(&self.plain)
    }

    pub fn len(&self) -> usize {
        self.pieces().iter().fold(0, |sum, [_, len]| sum.saturating_add(*len))
    }

    /// Writes as much as fits after `skip` bytes, and returns how much that is.
    fn fill(&self, mut skip: usize, bytes: &[u8]) -> Option<usize> {
        let mut done = 0;
        for &[start, len] in self.pieces() {
            let room = &mut passed::<u8>(start, len)?[skip.min(len)..];
            let count = room.len().min(bytes.len() - done);
            room[..count].copy_from_slice(&bytes[done..done + count]);
            (skip, done) = (skip.saturating_sub(len), done + count);
        }
        Some(done)
    }
}

fn read_address([start, len]: [usize; 2]) -> Option<Address> {
    let bytes = passed::<u8>(start, (len as u32 as usize).min(size_of::<Address>()))?;
    Some(core::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
}

/// Into a buffer whose length is passed by pointer, as for an address or an option.
fn give(bytes: &[u8], [start, len]: [usize; 2]) -> Option<isize> {
    if start != 0 {
        let len: &mut u32 = passed(len, 1)?.first_mut()?;
        passed::<u8>(start, *len as usize)?.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        *len = bytes.len() as u32;
    }
    Some(0)
}

impl Peer {
    /// The address, if this is a client's call to the peer.
    pub(super) fn callee(&self, number: usize, arguments: &Arguments) -> Option<Address> {
        let address = match number {
            _ if !self.script.is_client => return None,
            nr::CONNECT => read_address([arguments[1], arguments[2]])?,
            nr::SENDTO | nr::SENDMSG if self.script.is_datagram => {
                read_address(Transfer::of(number, arguments)?.address)?
            }
            _ => return None,
        };
        let is_local = match family(&address) {
            AF_INET => matches!(address[4..8], [127, ..] | [0, 0, 0, 0]),
            AF_INET6 => address[8..23] == [0; 15] && address[23] <= 1,
            _ => false,
        };
        // `getaddrinfo` connects a datagram socket to each address, to sort them.
        let is_its_kind = || super::setup::is_datagram(arguments[0]) == self.script.is_datagram;
        (is_local && port(&address) == self.port && self.end(arguments[0]) != End::Open && is_its_kind())
            .then_some(address)
    }

    /// Returns false to escape.
    pub(super) fn dial(&mut self, socket: usize, address: Address) -> bool {
        let Some(bit) = 1u128.checked_shl(socket as u32) else { return false };
        if !self.script.is_datagram {
            self.connect();
        }
        (self.ends[socket], self.address, self.is_used) = (End::Open, address, true);
        self.nonblocking =
            self.nonblocking & !bit | if status_flags(socket) as usize & sys::O_NONBLOCK != 0 { bit } else { 0 };
        true
    }

    fn blocks(&self, socket: usize) -> bool {
        self.nonblocking >> socket & 1 == 0
    }

    fn set_blocking(&mut self, socket: usize, blocks: bool) -> Option<isize> {
        self.nonblocking = self.nonblocking & !(1 << socket) | u128::from(!blocks) << socket;
        Some(0)
    }

    fn give_address(&self, is_the_peers: bool, into: [usize; 2]) -> Option<isize> {
        let mut address = self.address;
        address[2..4]
            .copy_from_slice(&if is_the_peers == self.script.is_client { self.port } else { PEER_PORT }.to_be_bytes());
        give(
            &address[..match family(&address) {
                AF_INET => 16,
                AF_INET6 => 28,
                _ => 2,
            }],
            into,
        )
    }

    fn new_end(&mut self, end: End, blocks: bool) -> Option<isize> {
        let spare = self.ends.iter().position(|&end| end == End::Spare)?;
        self.ends[spare] = end;
        self.set_blocking(spare, blocks).map(|_| spare as isize)
    }

    /// None for a call whose first argument is no descriptor.
    pub(super) fn on_socket(&mut self, number: usize, arguments: &Arguments) -> Option<Served> {
        const EINPROGRESS: isize = -115;
        const SHUT_READING: usize = 0;
        let ([_, a, b, c, d, _], socket) = (*arguments, arguments[0] as u32 as usize);
        let (end, request) = (self.ends[socket], a as u32 as usize);
        let result = match (number, end) {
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
            (nr::CLOSE, _) => return Some(self.close(socket)),
            (nr::SETSOCKOPT | nr::SHUTDOWN, _) => Some(0),
            (nr::GETSOCKOPT, _) => self.option(arguments, [c, d]),
            (nr::GETSOCKNAME, End::Open | End::Dropped) if !self.script.is_datagram => self.give_address(false, [a, b]),
            (nr::GETPEERNAME, End::Open) if self.script.is_client || !self.script.is_datagram => {
                self.give_address(true, [a, b])
            }
            (nr::DUP, _) => self.new_end(end, self.blocks(socket)),
            (nr::FCNTL, _) => self.control(socket, request, b),
            (nr::IOCTL, _) if request == FIONBIO => {
                passed::<u32>(b, 1).and_then(|on| self.set_blocking(socket, on[0] == 0))
            }
            // FIONREAD
            (nr::IOCTL, End::Open) if request == 0x541b => {
                passed::<u32>(b, 1).map(|len| len[0] = self.unread.map_or(0, <[u8]>::len) as u32).map(|()| 0)
            }
            (nr::GETSOCKNAME | nr::LSEEK, _) => pass_on(number, arguments),
            (nr::READ | nr::WRITE | nr::READV | nr::WRITEV | nr::SENDFILE..=nr::LISTEN | nr::DUP2 | nr::DUP3, _)
                if number != nr::SOCKET =>
            {
                None
            }
            _ => return None,
        };
        Some(result.into())
    }

    fn accept(&mut self, listener: usize, address: [usize; 2], flags: usize) -> Option<isize> {
        if !self.until(self.blocks(listener), |peer| peer.is_knocking)? {
            return Some(EAGAIN);
        }
        (self.is_knocking, self.is_used) = (false, true);
        self.give_address(true, address)?;
        self.new_end(End::Open, flags & sys::O_NONBLOCK == 0)
    }

    fn receive(&mut self, socket: usize, transfer: Transfer) -> Option<isize> {
        let (flags, room, mut done) = (transfer.flags, transfer.len(), 0);
        let blocks = self.blocks(socket) && flags & MSG_DONTWAIT == 0;
        if flags & NOT_THE_DATA != 0 {
            return None;
        }
        if self.script.is_datagram {
            return if self.until(blocks, |peer| peer.unread.is_some())? {
                self.deliver(transfer)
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
            let count = transfer.fill(done, unread)?;
            self.unread =
                Some(&unread[if flags & MSG_PEEK == 0 { count } else { 0 }..]).filter(|rest| !rest.is_empty());
            done += count;
        }
        give(&[], transfer.address)?;
        transfer.message.into_iter().for_each(|message| (message.control_len, message.flags) = (0, 0));
        Some(done as isize)
    }

    fn deliver(&mut self, transfer: Transfer) -> Option<isize> {
        const LARGEST: usize = 65_507;
        let datagram = self.unread.map(|message| &message[..message.len().min(LARGEST)])?;
        (self.unread, self.is_used) = (self.unread.filter(|_| transfer.flags & MSG_PEEK != 0), true);
        let count = transfer.fill(0, datagram)?;
        self.give_address(true, transfer.address)?;
        if let Some(message) = transfer.message {
            // A `cmsghdr`, and the interface and address that the datagram came to.
            let word = |at: usize| sys::little_endian(&self.address[at..at + 4]) as u32;
            let control: &[u32] = match family(&self.address) {
                _ if !self.wants_destination => &[],
                AF_INET => &[28, 0, 0, 8, 1, word(4), word(4), 0],
                _ => &[36, 0, 41, 50, word(8), word(12), word(16), word(20), 1, 0],
            };
            let room = passed::<u32>(message.control, message.control_len / 4)?;
            let control = if room.is_empty() { &[] } else { control };
            room.get_mut(..control.len())?.copy_from_slice(control);
            (message.control_len, message.flags) =
                (size_of_val(control), if count < datagram.len() { MSG_TRUNC as u32 } else { 0 });
        }
        Some(if transfer.flags & MSG_TRUNC == 0 { count } else { datagram.len() } as isize)
    }

    fn send(&mut self, transfer: &Transfer) -> Option<isize> {
        let own = if self.script.is_client { self.port } else { PEER_PORT };
        let is_for_another =
            self.script.is_datagram && transfer.address[0] != 0 && port(&read_address(transfer.address)?) != own;
        for &[start, len] in transfer.pieces().iter().filter(|_| !is_for_another) {
            self.hear(passed(start, len)?, len)?;
        }
        Some(transfer.len() as isize)
    }

    fn hear(&mut self, start: &[u8], len: usize) -> Option<()> {
        if !self.script.hear(start, len) {
            crate::rewind::end_conversation();
        }
        (!self.script.is_closed()).then_some(())
    }

    fn send_file(&mut self, file: i32, offset: usize, most: usize) -> Option<isize> {
        let size = ManuallyDrop::new(File(file)).status().filter(sys::Status::is_file)?.size;
        let (offset, mut start): (&mut usize, _) = (passed(offset, 1)?.first_mut()?, [0u8; 32]);
        let len = size.saturating_sub(*offset).min(most);
        // SAFETY: the buffer is writable for its length.
        let read = unsafe { syscall!(nr::PREAD, file, start.as_mut_ptr(), len.min(start.len()), *offset) };
        self.hear(start.get(..read as usize)?, len)?;
        *offset += len;
        Some(len as isize)
    }

    fn close(&mut self, socket: usize) -> Served {
        let is_spare = self.spares >> socket & 1 != 0;
        let was = core::mem::replace(&mut self.ends[socket], if is_spare { End::Spare } else { End::Other });
        if was == End::Open && !self.ends.contains(&End::Open) {
            self.unread = None;
            if !self.script.is_datagram {
                self.script.note_closed();
            }
        }
        self.on_other(nr::CLOSE, &[socket, 0, 0, 0, 0, 0])
    }

    fn option(&self, arguments: &Arguments, into: [usize; 2]) -> Option<isize> {
        const TCP_INFO: [u32; 2] = [6, 11];
        const ESTABLISHED: u8 = 1;
        const CLOSE_WAIT: u8 = 8;
        let result = pass_on(nr::GETSOCKOPT, arguments)?;
        if result == 0 && [arguments[1] as u32, arguments[2] as u32] == TCP_INFO && self.end(arguments[0]) == End::Open
        {
            passed(into[0], 1)?[0] = if self.has_hung_up { CLOSE_WAIT } else { ESTABLISHED };
        }
        Some(result)
    }

    fn control(&mut self, socket: usize, command: usize, argument: usize) -> Option<isize> {
        const READ_WRITE: usize = 2;
        match command {
            // F_DUPFD and F_DUPFD_CLOEXEC, F_GETFD and F_SETFD, F_GETFL, F_SETFL
            0 | 1030 if argument <= 3 => self.new_end(self.ends[socket], self.blocks(socket)),
            1 | 2 => Some(0),
            3 => Some((READ_WRITE | if self.blocks(socket) { 0 } else { sys::O_NONBLOCK }) as isize),
            4 => self.set_blocking(socket, argument & sys::O_NONBLOCK == 0),
            _ => None,
        }
    }
}
