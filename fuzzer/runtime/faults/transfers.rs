//! Reads and writes, on files and on sockets, in all of their forms.

use super::descriptors::{Class, Descriptor, Link};
use super::hooks::{Hooked, fail};
use super::plan::Decision;
use super::{network, outputs, with_run};
use crate::abi::PAGE;
use crate::abi::faults::{Call, Effect, Facts, Function};
use crate::intercept::Arguments;

pub const MSG_PEEK: usize = 2;
const MSG_WAITALL: usize = 0x100;
/// Out-of-band data and the queue of errors.
const NOT_THE_DATA: usize = 0x2001;
const MAX_PIECES: usize = 1024;

/// An `iovec`.
type Piece = [usize; 2];
/// A `msghdr`, whose third and fourth words are its pieces.
type Message = [usize; 7];

pub struct Transfer<'a> {
    pub call: &'a Hooked,
    plain: [Piece; 1],
    /// Which argument holds the flags.
    flags_at: Option<usize>,
}

impl<'a> Transfer<'a> {
    fn of(call: &'a Hooked) -> Self {
        let flags_at = match call.function() {
            Function::Send | Function::SendTo | Function::Recv | Function::RecvFrom => Some(3),
            Function::SendMsg | Function::RecvMsg => Some(2),
            _ => None,
        };
        Self { call, plain: [[call.arguments[1], call.arguments[2]]], flags_at }
    }

    fn message(&self) -> Option<*mut Message> {
        (self.flags_at == Some(2)).then_some(self.call.arguments[1] as *mut Message)
    }

    fn is_vector(&self) -> bool {
        matches!(self.call.function(), Function::Readv | Function::Preadv | Function::Writev | Function::Pwritev)
    }

    /// Empty where the kernel would refuse them.
    fn pieces(&self) -> &[Piece] {
        let [start, count] = match self.message() {
            _ if self.plain[0][0] < PAGE => return &[],
            // SAFETY: the target passed a message.
            Some(message) => unsafe { [(*message)[2], (*message)[3]] },
            None if self.is_vector() => [self.plain[0][0], self.plain[0][1] as u32 as usize],
            None => return &self.plain,
        };
        // SAFETY: the target passed this many.
        if start < PAGE || count > MAX_PIECES { &[] } else { unsafe { core::slice::from_raw_parts(start as _, count) } }
    }

    fn len(&self) -> usize {
        self.pieces().iter().fold(0, |sum, [_, len]| sum.saturating_add(*len))
    }

    pub fn flags(&self) -> usize {
        self.flags_at.map_or(0, |at| self.call.arguments[at] as u32 as usize)
    }

    pub fn may_be_short(&self, descriptor: &Descriptor) -> bool {
        !descriptor.is_edge_triggered && self.flags() & MSG_WAITALL == 0
    }

    pub fn pass_with_flags(&self, flags: usize) -> isize {
        let mut arguments = self.call.arguments;
        self.flags_at.into_iter().for_each(|at| arguments[at] |= flags);
        self.call.pass_with(arguments)
    }

    /// Moves some bytes, and no more than this many.
    pub fn pass_at_most(&self, limit: u32) -> isize {
        let Some(&[start, len]) = self.pieces().iter().find(|[_, len]| *len > 0) else { return self.call.pass() };
        let piece: Piece = [start, len.min(limit as usize)];
        let mut arguments: Arguments = self.call.arguments;
        let Some(message) = self.message() else {
            [arguments[1], arguments[2]] =
                if self.is_vector() { [piece.as_ptr().expose_provenance(), 1] } else { piece };
            return self.call.pass_with(arguments);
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

    /// `calls` is what this is on a file, a stream and a datagram socket.
    fn decide(&self, calls: [Call; 3]) -> (Descriptor, Option<Decision>) {
        let (number, len, flags) = (self.call.descriptor(), self.len(), self.flags());
        let decide = |run: &mut super::Run| {
            let descriptor = *run.descriptors.get(number);
            let is_sound = descriptor.link == Link::Sound && flags & NOT_THE_DATA == 0;
            let call = match descriptor.class {
                _ if run.plan.is_over() => None,
                Class::Stream if is_sound && network::is_connected(number) => Some(calls[1]),
                Class::Datagram if is_sound && flags & MSG_PEEK == 0 => Some(calls[2]),
                _ => (descriptor.can_fail_as_file() && self.flags_at.is_none()).then_some(calls[0]),
            };
            let must_be_whole = !self.may_be_short(&descriptor);
            let facts =
                call.map(|call| Facts { must_be_whole, can_peek: self.flags_at.is_some(), ..Facts::of(call, len) });
            (descriptor, run.plan.decide(self.call, number as usize, facts, descriptor.flags()))
        };
        with_run(decide).unwrap_or_default()
    }
}

pub fn receive(call: &Hooked) -> isize {
    let transfer = Transfer::of(call);
    let (descriptor, decision) = transfer.decide([Call::Read, Call::Receive, Call::ReceiveDatagram]);
    match descriptor.class {
        Class::Stream => network::on_stream(&transfer, &descriptor, decision, true),
        Class::Datagram => network::receive_datagram(&transfer, &descriptor, decision),
        _ => decision.map_or_else(|| call.pass(), |decision| fail(decision.effect.error())),
    }
}

pub fn send(call: &Hooked) -> isize {
    let transfer = Transfer::of(call);
    let (descriptor, decision) = transfer.decide([Call::Write, Call::Send, Call::SendDatagram]);
    let result = match (descriptor.class, decision) {
        (Class::Stream, _) => return network::on_stream(&transfer, &descriptor, decision, false),
        (Class::Datagram, _) => return network::send_datagram(call, transfer.len(), decision),
        (_, Some(Decision { effect: Effect::Short, amount })) => transfer.pass_at_most(amount),
        (_, Some(Decision { effect, .. })) => fail(effect.error()),
        (_, None) => call.pass(),
    };
    let mut left = result.max(0) as usize;
    for &[start, len] in transfer.pieces().iter().filter(|_| result > 0) {
        let len = len.min(left);
        left -= len;
        if len > 0 {
            // SAFETY: the call has just read these bytes.
            let bytes = unsafe { core::slice::from_raw_parts(start as *const u8, len) };
            with_run(|run| outputs::note_written(run, call.descriptor(), bytes, len));
        }
    }
    result
}
