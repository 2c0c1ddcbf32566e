//! One view of a read or a write, whichever system call it uses.

use super::address::{Address, read_address};
use crate::arch::{Arguments, nr};
use crate::sys;

/// A `msghdr`.
#[repr(C)]
pub struct Message {
    name: usize,
    name_len: u32,
    pieces: usize,
    count: usize,
    pub control: usize,
    pub control_len: usize,
    pub flags: u32,
}

/// An `iovec`: the address and the length of a buffer.
type Piece = [usize; 2];

/// The addresses in a transfer are those that the target has passed to a call, and stay valid while the call's arguments
/// are borrowed.
pub struct Transfer<'a> {
    plain: [Piece; 1],
    vector: Option<&'a [Piece]>,
    /// The address of the [`Message`], or 0.
    message: usize,
    pub flags: usize,
    /// Where the socket address is. The second word is its length for a send, and points to its length for a receive.
    address: [usize; 2],
}

impl<'a> Transfer<'a> {
    /// Returns `None` if the kernel would refuse the call's addresses.
    ///
    /// # Safety
    /// The target must be making this call, and it must be a read or a write.
    pub unsafe fn of(number: usize, &[_, a, b, c, d, e]: &'a Arguments) -> Option<Self> {
        let plain = Self { plain: [[a, b]], vector: None, message: 0, flags: 0, address: [0; 2] };
        // SAFETY: passed on to the caller.
        unsafe {
            Some(match number {
                nr::READV | nr::WRITEV => Self { vector: Some(sys::passed(a, b as u32 as usize)?), ..plain },
                nr::RECVFROM | nr::SENDTO => Self { flags: c as u32 as usize, address: [d, e], ..plain },
                nr::RECVMSG | nr::SENDMSG => {
                    let message: &Message = sys::passed(a, 1)?.first()?;
                    let len = match number {
                        nr::RECVMSG => a + core::mem::offset_of!(Message, name_len),
                        _ => message.name_len as usize,
                    };
                    let vector = Some(sys::passed(message.pieces, message.count)?);
                    Self { vector, address: [message.name, len], message: a, flags: b as u32 as usize, ..plain }
                }
                _ => plain,
            })
        }
    }

    fn pieces(&self) -> &[Piece] {
        self.vector.unwrap_or(&self.plain)
    }

    pub fn len(&self) -> usize {
        self.pieces().iter().fold(0, |sum, [_, len]| sum.saturating_add(*len))
    }

    pub fn address(&self) -> [usize; 2] {
        self.address
    }

    /// The contents of each buffer, or `None` for a buffer that the kernel would refuse.
    pub fn buffers(&self) -> impl Iterator<Item = Option<&[u8]>> {
        // SAFETY: the target has passed these buffers to the call.
        self.pieces().iter().map(|&[start, len]| unsafe { sys::passed(start, len) })
    }

    /// The address that the data is sent to.
    ///
    /// # Safety
    /// The call must be a send.
    pub unsafe fn destination(&self) -> Option<Address> {
        // SAFETY: for a send, the second word is the length.
        unsafe { read_address(self.address) }
    }

    /// The call's `msghdr`, if it has one.
    ///
    /// # Safety
    /// The call must be a receive.
    pub unsafe fn message(&mut self) -> Option<&mut Message> {
        // SAFETY: a receive writes to its message.
        unsafe { sys::passed_mut(self.message, 1) }?.first_mut()
    }

    /// Writes as many of the bytes as fit after the first `skip` bytes of the buffers, and returns how many that is.
    ///
    /// # Safety
    /// The call must be a receive.
    pub unsafe fn fill(&mut self, mut skip: usize, bytes: &[u8]) -> Option<usize> {
        let mut done = 0;
        for &[start, len] in self.pieces() {
            // SAFETY: a receive writes to its buffers.
            let room = &mut unsafe { sys::passed_mut::<u8>(start, len) }?[skip.min(len)..];
            let count = room.len().min(bytes.len() - done);
            room[..count].copy_from_slice(&bytes[done..done + count]);
            (skip, done) = (skip.saturating_sub(len), done + count);
        }
        Some(done)
    }
}
