//! The handlers for reads and writes, on files and on sockets.

use super::call::{Hooked, fail};
use super::descriptors::{Class, Descriptor, Link};
use super::injector::Decision;
use super::run::{Run, with_run};
use super::transfer::Transfer;
use super::{network, outputs};
use crate::abi::faults::{Call, Effect, Facts};
use crate::sys::{MSG_ERRQUEUE, MSG_OOB, MSG_PEEK};

/// `calls` says what kind of call this is on a file, on a stream socket and on a datagram socket.
fn decide(transfer: &Transfer, calls: [Call; 3]) -> (Descriptor, Option<Decision>) {
    let (number, len, flags) = (transfer.call().descriptor(), transfer.len(), transfer.flags());
    let decide = |run: &mut Run| {
        let descriptor = *run.descriptors.get(number);
        let is_sound = descriptor.link == Link::Sound && flags & (MSG_OOB | MSG_ERRQUEUE) == 0;
        let call = match descriptor.class {
            _ if run.injector.is_over() => None,
            Class::Stream if is_sound && network::is_connected(number) => Some(calls[1]),
            Class::Datagram if is_sound && flags & MSG_PEEK == 0 => Some(calls[2]),
            _ => (descriptor.can_fail_as_file() && !transfer.has_flags()).then_some(calls[0]),
        };
        let must_be_whole = !transfer.may_be_short(&descriptor);
        let facts = call.map(|call| Facts { must_be_whole, can_peek: transfer.has_flags(), ..Facts::of(call, len) });
        (descriptor, run.injector.decide(transfer.call(), number as usize, facts, descriptor.flags()))
    };
    with_run(decide).unwrap_or_default()
}

/// # Safety
/// `call` must be a call of a function for reading that has not been passed on.
pub unsafe fn receive(call: &Hooked) -> isize {
    // SAFETY: passed on to the caller.
    let transfer = unsafe { Transfer::of(call) };
    let (descriptor, decision) = decide(&transfer, [Call::Read, Call::Receive, Call::ReceiveDatagram]);
    // SAFETY: passed on to the caller.
    unsafe {
        match descriptor.class {
            Class::Stream => network::on_stream(&transfer, &descriptor, decision, true),
            Class::Datagram => network::receive_datagram(&transfer, &descriptor, decision),
            _ => decision.map_or_else(|| call.pass(), |decision| fail(decision.effect.error())),
        }
    }
}

/// # Safety
/// `call` must be a call of a function for writing that has not been passed on.
pub unsafe fn send(call: &Hooked) -> isize {
    // SAFETY: passed on to the caller.
    let transfer = unsafe { Transfer::of(call) };
    let (descriptor, decision) = decide(&transfer, [Call::Write, Call::Send, Call::SendDatagram]);
    // SAFETY: passed on to the caller.
    let result = unsafe {
        match (descriptor.class, decision) {
            (Class::Stream, _) => return network::on_stream(&transfer, &descriptor, decision, false),
            (Class::Datagram, _) => return network::send_datagram(call, transfer.len(), decision),
            (_, Some(Decision { effect: Effect::Short, amount })) => transfer.pass_at_most(amount),
            (_, Some(Decision { effect, .. })) => fail(effect.error()),
            (_, None) => call.pass(),
        }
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
