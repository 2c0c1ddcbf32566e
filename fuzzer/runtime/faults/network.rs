//! The handlers for calls on sockets. As much of a failure as possible really happens in the kernel, so that `poll` and
//! the peer agree with it.

use super::call::{Hooked, fail};
use super::descriptors::{Class, Descriptor, Link};
use super::injector::Decision;
use super::run::with_run;
use super::transfer::Transfer;
use super::waits;
use crate::abi::PAGE;
use crate::abi::faults::{Call, Effect, Facts, Function};
use crate::arch::{nr, optional, syscall};
use crate::sys::{self, MSG_DONTWAIT, MSG_PEEK, MSG_TRUNC, O_NONBLOCK, SOL_SOCKET};
use crate::{repeatable, traps};
use core::time::Duration;

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const SO_ERROR: usize = 4;
const SO_RCVTIMEO: usize = 20;
const SO_PEEK_OFF: usize = 42;
const EAGAIN: i32 = 11;
const DELAY: Duration = Duration::from_millis(200);
const STALL: Duration = Duration::from_secs(30);

fn set_link(number: i32, link: Link) {
    with_run(|run| run.descriptors.entry(number).link = link);
}

fn note_socket(number: isize, class: Class) {
    with_run(|run| *run.descriptors.entry(number as i32) = Descriptor { class, is_own: true, ..Descriptor::default() });
}

fn class_of(&[family, kind, ..]: &[usize; 6]) -> Class {
    match (family as u16, kind & 0xf) {
        (AF_INET | AF_INET6 | AF_UNIX, 1) => Class::Stream,
        (AF_INET | AF_INET6, 2) => Class::Datagram,
        _ => Class::Other,
    }
}

/// # Safety
/// `call` must be a call of `socket` that has not been passed on.
pub unsafe fn socket(call: &Hooked) -> isize {
    // SAFETY: passed on to the caller.
    let result = unsafe { call.pass_narrow() };
    note_socket(result, class_of(&call.arguments));
    result
}

/// # Safety
/// `call` must be a call of `socketpair` that has not been passed on.
pub unsafe fn socket_pair(call: &Hooked) -> isize {
    // SAFETY: passed on to the caller.
    let result = unsafe { call.pass_narrow() };
    // SAFETY: the call has just written the two descriptors.
    let ends = (result == 0).then(|| unsafe { (call.arguments[3] as *const [i32; 2]).read_unaligned() });
    ends.into_iter().flatten().for_each(|end| note_socket(end as isize, class_of(&call.arguments)));
    result
}

/// Notes the descriptors that have edge-triggered events. For such a descriptor a program may take a short count or
/// EAGAIN to mean that another event will come, so it must get neither.
///
/// # Safety
/// `call` must be a call of `epoll_ctl` that has not been passed on.
pub unsafe fn watch(call: &Hooked) -> isize {
    const EDGE_TRIGGERED: u32 = 1 << 31;
    // SAFETY: passed on to the caller.
    let ([_, _, number, event, ..], result) = (call.arguments, unsafe { call.pass_narrow() });
    // SAFETY: the call has just read the event.
    if result == 0 && event >= PAGE && unsafe { (event as *const u32).read_unaligned() } & EDGE_TRIGGERED != 0 {
        with_run(|run| run.descriptors.get(number as i32).is_edge_triggered = true);
    }
    result
}

pub fn is_connected(number: i32) -> bool {
    // SAFETY: the address has no room, so only its length is written.
    unsafe { syscall!(nr::GETPEERNAME, number, 0, [0u32].as_mut_ptr()) == 0 }
}

fn decide(call: &Hooked, detail: i32, facts: Option<Call>) -> Option<Effect> {
    with_run(|run| run.injector.decide(call, detail as usize, facts.map(|call| Facts::of(call, 0)), 0))?
        .map(|decision| decision.effect)
}

/// To fail, the call is sent to port 0 on loopback, where nothing can listen, so the connection really is refused. Only
/// the error's number is changed.
///
/// # Safety
/// `call` must be a call of `connect` that has not been passed on.
pub unsafe fn connect(call: &Hooked) -> isize {
    let (number, address) = (call.descriptor(), call.arguments[1]);
    // SAFETY: the target passed an address, which starts with its family.
    let family = if address < PAGE { 0 } else { unsafe { (address as *const u16).read_unaligned() } };
    let socket = with_run(|run| *run.descriptors.get(number)).unwrap_or_default();
    let is_first = socket.class == Class::Stream && socket.link == Link::Sound && !socket.is_dialled;
    let facts = (is_first && matches!(family, AF_INET | AF_INET6)).then_some(Call::Connect);
    let Some(effect) = decide(call, number, facts) else {
        // SAFETY: passed on to the caller.
        let result = rename_error(number, socket.link, unsafe { call.pass_narrow() });
        // A program may ask again to learn how its attempt is going.
        with_run(|run| {
            run.descriptors.entry(number).is_dialled = result == 0 || sys::errno() != Effect::Refused.error()
        });
        return result;
    };
    let mut nowhere = [0u8; 28];
    nowhere[0] = family as u8;
    if family == AF_INET {
        nowhere[4..8].copy_from_slice(&[127, 0, 0, 1])
    } else {
        nowhere[23] = 1
    }
    if effect == Effect::TimedOut {
        waits::let_pass(4 * STALL);
    }
    let link = Link::Failing(effect.error());
    set_link(number, link);
    let arguments = [number as usize, nowhere.as_ptr().expose_provenance(), nowhere.len(), 0, 0, 0];
    // SAFETY: the address is readable for its length.
    rename_error(number, link, unsafe { call.pass_with(arguments) } as i32 as isize)
}

/// Replaces the refusal of a `connect` that was made to fail with the planned error.
fn rename_error(number: i32, link: Link, result: isize) -> isize {
    match link {
        Link::Failing(error) if result < 0 && sys::errno() == Effect::Refused.error() => {
            set_link(number, Link::Sound);
            fail(error)
        }
        _ => result,
    }
}

/// Gives `SO_ERROR` the error of a `connect` that was made to fail.
///
/// # Safety
/// `call` must be a call of `getsockopt` that has not been passed on.
pub unsafe fn socket_option(call: &Hooked) -> isize {
    // SAFETY: passed on to the caller.
    let ([_, level, option, value, ..], result) = (call.arguments, unsafe { call.pass_narrow() });
    if result == 0
        && (level as u32 as usize, option as u32 as usize) == (SOL_SOCKET, SO_ERROR)
        && let Some(Link::Failing(error)) = with_run(|run| run.descriptors.entry(call.descriptor()).link)
        // SAFETY: the call has just written an `int` there.
        && let Some(value) = unsafe { (value as *mut i32).as_mut() }.filter(|value| **value == Effect::Refused.error())
    {
        *value = error;
        set_link(call.descriptor(), Link::Sound);
    }
    result
}

/// A connection that is aborted is an extra one, so the connections that are really waiting are not lost.
///
/// # Safety
/// `call` must be a call of `accept` or `accept4` that has not been passed on.
pub unsafe fn accept(call: &Hooked) -> isize {
    if let Some(effect) = decide(call, call.descriptor(), Some(Call::Accept)) {
        return fail(effect.error());
    }
    // SAFETY: passed on to the caller.
    let result = wait_on(call.descriptor(), || unsafe { call.pass_narrow() });
    note_socket(result, Class::Stream);
    result
}

/// # Safety
/// `call` must be a call of `getaddrinfo` or `gethostbyname` that has not been passed on.
pub unsafe fn look_up(call: &Hooked) -> isize {
    const EAI_AGAIN: isize = -3;
    const TRY_AGAIN: i32 = 2;
    const AI_NUMERICHOST: i32 = 4;
    let (is_modern, hints) = (call.function() == Function::GetAddrInfo, call.arguments[2] as *const i32);
    // SAFETY: the hints start with their flags.
    let forbids = is_modern && unsafe { hints.as_ref() }.is_some_and(|flags| flags & AI_NUMERICHOST != 0);
    let is_address =
        |name: &[u8]| name.contains(&b':') || name.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    // SAFETY: passed on to the caller.
    let asks =
        unsafe { sys::string_at(call.arguments[0]) }.is_some_and(|name| !is_address(name.to_bytes()) && !forbids);
    if decide(call, 0, asks.then_some(Call::LookUp)).is_none() {
        // SAFETY: passed on to the caller.
        return unsafe { call.pass() };
    }
    if let Some(error) = optional!(unsafe "__h_errno_location" as extern "C" fn() -> *mut i32) {
        // SAFETY: the variable is this thread's own.
        unsafe { *error() = TRY_AGAIN };
    }
    if is_modern { EAI_AGAIN } else { 0 }
}

/// Makes a call that blocks until the socket has something, and notes whether the wait has a time limit.
fn wait_on(number: i32, call: impl FnOnce() -> isize) -> isize {
    let (mut limit, mut len) = ([0u64; 2], 16u32);
    // SAFETY: the array has the layout of a `timeval`.
    unsafe { syscall!(nr::GETSOCKOPT, number, SOL_SOCKET, SO_RCVTIMEO, limit.as_mut_ptr(), &raw mut len) };
    waits::during(limit != [0; 2], call)
}

fn blocks(transfer: &Transfer) -> bool {
    transfer.flags() & MSG_DONTWAIT == 0 && sys::status_flags(transfer.call().descriptor()) & O_NONBLOCK == 0
}

/// Carries out a read or write on a stream socket.
///
/// # Safety
/// The transfer's call must not have been passed on.
pub unsafe fn on_stream(transfer: &Transfer, socket: &Descriptor, decision: Option<Decision>, receives: bool) -> isize {
    const BOTH_WAYS: usize = 2;
    let (number, mut link, mut limit) = (transfer.call().descriptor(), socket.link, None);
    if let Some(Decision { effect, amount }) = decision {
        match effect {
            Effect::Reset | Effect::BrokenPipe | Effect::End => {
                // From here on the kernel answers a send with EPIPE, and with SIGPIPE unless the program opts out.
                // SAFETY: takes no pointer.
                unsafe { traps::call(nr::SHUTDOWN, &[number as usize, BOTH_WAYS, 0, 0, 0, 0]) };
                link = Link::Dead;
            }
            Effect::Trickle => link = Link::Trickling(amount),
            Effect::Short => limit = Some(amount),
            Effect::Stall if !blocks(transfer) => return fail(EAGAIN),
            _ => waits::let_pass(if effect == Effect::Stall { STALL } else { DELAY }),
        }
        set_link(number, link);
        if effect == Effect::Reset {
            return fail(effect.error());
        }
    }
    match link {
        Link::Dead if receives => return 0,
        Link::Trickling(amount) if transfer.may_be_short(socket) => {
            repeatable::skip(DELAY);
            limit = Some(amount);
        }
        _ => {}
    }
    // SAFETY: passed on to the caller.
    let pass =
        || limit.map_or_else(|| unsafe { transfer.call().pass() }, |limit| unsafe { transfer.pass_at_most(limit) });
    rename_error(number, link, if receives { wait_on(number, pass) } else { pass() })
}

/// # Safety
/// `call` must be a call of a function that sends. It must not have been passed on.
pub unsafe fn send_datagram(call: &Hooked, len: usize, decision: Option<Decision>) -> isize {
    match decision.map(|decision| decision.effect) {
        Some(Effect::Drop) => return len as isize,
        // SAFETY: a send can be repeated.
        Some(Effect::Duplicate) => _ = unsafe { call.pass() },
        Some(_) => waits::let_pass(DELAY),
        None => {}
    }
    // SAFETY: passed on to the caller.
    unsafe { call.pass() }
}

/// A datagram that is delivered early or twice is only peeked at, so the queue still holds everything that is to come.
///
/// # Safety
/// The transfer's call must not have been passed on.
pub unsafe fn receive_datagram(transfer: &Transfer, socket: &Descriptor, decision: Option<Decision>) -> isize {
    let number = transfer.call().descriptor();
    // SAFETY: there is no room for data, so none is written.
    let discard =
        |flags: usize| unsafe { traps::call(nr::RECVFROM, &[number as usize, 0, 0, flags | MSG_TRUNC, 0, 0]) };
    // SAFETY: the option takes an `int`.
    let peek_from = |offset: isize| unsafe {
        syscall!(nr::SETSOCKOPT, number, SOL_SOCKET, SO_PEEK_OFF, [offset as i32].as_ptr(), 4)
    };
    wait_on(number, || {
        match decision.map(|decision| decision.effect) {
            Some(Effect::Drop) => {
                if let error @ ..0 = discard(transfer.flags() & MSG_DONTWAIT) {
                    return fail(-error as i32);
                }
            }
            // SAFETY: passed on to the caller.
            Some(Effect::Duplicate) => return unsafe { transfer.pass_with_flags(MSG_PEEK) },
            Some(Effect::Reorder) => {
                let first = discard(MSG_PEEK | MSG_DONTWAIT);
                let second = if first > 0 && peek_from(first) == 0 {
                    // SAFETY: passed on to the caller.
                    unsafe { transfer.pass_with_flags(MSG_PEEK | MSG_DONTWAIT) }
                } else {
                    -1
                };
                peek_from(-1);
                if second >= 0 {
                    set_link(number, Link::Overtaken);
                    return second;
                }
            }
            Some(_) => waits::let_pass(DELAY),
            None => {}
        }
        // SAFETY: passed on to the caller.
        let result = unsafe { transfer.call().pass() };
        if socket.link == Link::Overtaken && result >= 0 && transfer.flags() & MSG_PEEK == 0 {
            discard(MSG_DONTWAIT);
            set_link(number, Link::Sound);
        }
        result
    })
}
