//! One view of a read or a write, whichever of libc's many functions it uses.

use super::call::Hooked;
use super::descriptors::Descriptor;
use crate::abi::PAGE;
use crate::abi::faults::Function;
use crate::arch::Arguments;
use crate::sys::MSG_WAITALL;

const MAX_PIECES: usize = 1024;

/// An `iovec`.
type Piece = [usize; 2];
/// A `msghdr`, whose third and fourth words are its pieces.
type Message = [usize; 7];

pub struct Transfer<'a> {
    call: &'a Hooked,
    plain: [Piece; 1],
    /// Which argument holds the flags.
    flags_at: Option<usize>,
}

impl<'a> Transfer<'a> {
    /// # Safety
    /// `call` must be a call of a function that reads or writes.
    pub unsafe fn of(call: &'a Hooked) -> Self {
        let flags_at = match call.function() {
            Function::Send | Function::SendTo | Function::Recv | Function::RecvFrom => Some(3),
            Function::SendMsg | Function::RecvMsg => Some(2),
            _ => None,
        };
        Self { call, plain: [[call.arguments[1], call.arguments[2]]], flags_at }
    }

    pub fn call(&self) -> &'a Hooked {
        self.call
    }

    /// Whether the function takes flags, as only those for sockets do.
    pub fn has_flags(&self) -> bool {
        self.flags_at.is_some()
    }

    fn message(&self) -> Option<*mut Message> {
        (self.flags_at == Some(2)).then_some(self.call.arguments[1] as *mut Message)
    }

    fn is_vector(&self) -> bool {
        matches!(self.call.function(), Function::Readv | Function::Preadv | Function::Writev | Function::Pwritev)
    }

    /// The buffers. There are none if the kernel would refuse them.
    pub fn pieces(&self) -> &[Piece] {
        let [start, count] = match self.message() {
            _ if self.plain[0][0] < PAGE => return &[],
            // SAFETY: the target passed a message.
            Some(message) => unsafe { [(*message)[2], (*message)[3]] },
            None if self.is_vector() => [self.plain[0][0], self.plain[0][1] as u32 as usize],
            None => return &self.plain,
        };
        // SAFETY: the target passed this many pieces.
        if start < PAGE || count > MAX_PIECES { &[] } else { unsafe { core::slice::from_raw_parts(start as _, count) } }
    }

    pub fn len(&self) -> usize {
        self.pieces().iter().fold(0, |sum, [_, len]| sum.saturating_add(*len))
    }

    pub fn flags(&self) -> usize {
        self.flags_at.map_or(0, |at| self.call.arguments[at] as u32 as usize)
    }

    pub fn may_be_short(&self, descriptor: &Descriptor) -> bool {
        !descriptor.is_edge_triggered && self.flags() & MSG_WAITALL == 0
    }

    /// Makes the call with more flags.
    ///
    /// # Safety
    /// As for [`Hooked::pass`].
    pub unsafe fn pass_with_flags(&self, flags: usize) -> isize {
        let mut arguments = self.call.arguments;
        self.flags_at.into_iter().for_each(|at| arguments[at] |= flags);
        // SAFETY: passed on to the caller.
        unsafe { self.call.pass_with(arguments) }
    }

    /// Makes the call for at least one byte, and at most `limit`.
    ///
    /// # Safety
    /// As for [`Hooked::pass`].
    pub unsafe fn pass_at_most(&self, limit: u32) -> isize {
        let Some(&[start, len]) = self.pieces().iter().find(|[_, len]| *len > 0) else {
            // SAFETY: passed on to the caller.
            return unsafe { self.call.pass() };
        };
        let piece: Piece = [start, len.min(limit as usize)];
        let mut arguments: Arguments = self.call.arguments;
        let Some(message) = self.message() else {
            [arguments[1], arguments[2]] =
                if self.is_vector() { [piece.as_ptr().expose_provenance(), 1] } else { piece };
            // SAFETY: passed on to the caller.
            return unsafe { self.call.pass_with(arguments) };
        };
        // SAFETY: the target passed a message, which `recvmsg` writes to.
        unsafe {
            let mut copy = message.read();
            [copy[2], copy[3], arguments[1]] =
                [piece.as_ptr().expose_provenance(), 1, copy.as_mut_ptr().expose_provenance()];
            let result = self.call.pass_with(arguments);
            if self.call.function() == Function::RecvMsg {
                [1, 5, 6].into_iter().for_each(|word| (*message)[word] = (&raw const copy[word]).read_volatile());
            }
            result
        }
    }
}
