//! Connections that fail or are slow. The kernel is made to do as much of it as it can, so that `poll` and the peer agree.

use super::Tracer;
use super::calls::{Asked, Transfer};
use super::files::Subject;
use super::inject::Entered;
use crate::abi::faults::{Call, Effect, Facts};
use crate::model::{Link, Trial};
use crate::sys::{socket, trace};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

const DELAY: Duration = Duration::from_millis(20);
const STALL: Duration = Duration::from_millis(500);
/// Out-of-band data and the queue of errors.
const NOT_THE_DATA: i32 = libc::MSG_OOB | libc::MSG_ERRQUEUE;
/// A slow link passes on this many pieces a second.
const PIECES: u64 = 20;

#[derive(Default)]
struct Socket {
    /// Its type and family, once they have been looked up.
    kind: Option<(i32, i32)>,
    is_dialled: bool,
    is_connected: bool,
    is_edge_triggered: bool,
    is_dead: bool,
    /// Its `connect` fails, and has yet to say so with this error.
    failing: Option<i32>,
    /// It moves this many bytes at a time.
    trickle: Option<usize>,
    /// The second datagram in its queue has been delivered before the first.
    is_overtaken: bool,
    /// It has sent since it last received, so what it sends now is under way already.
    is_sending: bool,
}

#[derive(Default)]
pub struct Network {
    sockets: FxHashMap<u64, Socket>,
    pub has_server: bool,
    pub may_lose_datagrams: bool,
    pub shortened: u32,
    first_use: Option<Instant>,
    sent: u64,
}

/// What is left to do when a call on a socket returns.
pub enum Sequel {
    /// A refusal becomes this socket's error: the call's own, or the one that it writes to the address.
    Rename(u64, Option<u64>),
    StopPeeking(u64, OwnedFd),
    DiscardNext(OwnedFd),
}

impl Network {
    pub fn after(&mut self, thread: Pid, sequel: Sequel, result: i64) -> nix::Result<i64> {
        match sequel {
            Sequel::Rename(inode, address) => {
                let told = address.map_or(-result, |address| (trace::word(thread, address) as i32).into());
                let error =
                    self.sockets.entry(inode).or_default().failing.take_if(|_| told == i64::from(libc::ECONNREFUSED));
                match (error, address) {
                    (Some(error), Some(at)) => {
                        trace::set_word(thread, at, trace::word(thread, at) >> 32 << 32 | error as u64)?
                    }
                    (Some(error), None) => return Ok(-i64::from(error)),
                    (None, _) => {}
                }
            }
            Sequel::StopPeeking(inode, copy) => {
                socket::set_option(copy, libc::SO_PEEK_OFF, -1);
                self.sockets.entry(inode).or_default().is_overtaken = result >= 0;
            }
            Sequel::DiscardNext(copy) => _ = socket::next_datagram(copy, 0),
        }
        Ok(result)
    }
}

impl Tracer<'_> {
    /// It is not kept, or the peer would never see the socket close.
    fn copy_of(&self, call: &Entered, number: i32) -> Option<OwnedFd> {
        trace::descriptor(self.threads[&call.thread].process, number)
    }

    fn socket(&mut self, inode: u64) -> &mut Socket {
        self.network.sockets.entry(inode).or_default()
    }

    pub(super) fn socket_facts(&mut self, call: &Entered, asked: &Asked, number: i32, inode: u64) -> Option<Facts> {
        if let Asked::WatchEdges(_) = asked {
            self.socket(inode).is_edge_triggered = true;
        }
        if !matches!(asked, Asked::Connect { .. } | Asked::Transfer(_)) {
            return None;
        }
        if !self.socket(inode).is_connected {
            let copy = TcpStream::from(self.copy_of(call, number)?);
            let state = self.socket(inode);
            state.kind = Some((socket::option(&copy, libc::SO_TYPE), socket::option(&copy, libc::SO_DOMAIN)));
            state.is_connected = copy.peer_addr().is_ok();
        }
        let state = self.socket(inode);
        let (kind, libc::AF_INET | libc::AF_INET6) = state.kind? else { return None };
        match asked {
            Asked::Transfer(transfer) if !state.is_dead && call.flags(transfer) & NOT_THE_DATA == 0 => {
                let calls = match kind {
                    libc::SOCK_STREAM if state.is_connected => [Call::Receive, Call::Send],
                    libc::SOCK_DGRAM if call.flags(transfer) & libc::MSG_PEEK == 0 => {
                        [Call::ReceiveDatagram, Call::SendDatagram]
                    }
                    _ => return None,
                };
                let must_be_whole = state.is_edge_triggered || call.flags(transfer) & libc::MSG_WAITALL != 0;
                let facts = Facts::of(calls[usize::from(transfer.sends)], transfer.len);
                Some(Facts { must_be_whole, can_peek: transfer.flags_at.is_some(), ..facts })
            }
            // A program may ask again to learn how its attempt is going.
            Asked::Connect { address, .. }
                if kind == libc::SOCK_STREAM && trace::word(call.thread, *address) as u16 != 0 =>
            {
                (!std::mem::replace(&mut state.is_dialled, true)).then(|| Facts::of(Call::Connect, 0))
            }
            _ => None,
        }
    }

    pub(super) fn on_socket(
        &mut self,
        call: &mut Entered,
        asked: &Asked,
        subject: &Subject,
        decision: Option<(Effect, usize)>,
    ) {
        let inode = subject.socket.unwrap_or_default();
        let decision = match (&self.order.stress.trial, &subject.facts) {
            (Trial::Link(link), Some(facts)) => self.over_link(link, call, asked, facts, inode),
            _ => decision,
        };
        if let (Some(survey), Some(facts)) = (&mut self.ran.survey, &subject.facts) {
            survey.note_traffic(facts);
        }
        let is_failing = self.socket(inode).failing.is_some();
        match (asked, decision) {
            (&Asked::Connect { descriptor, .. }, Some((effect, _))) => {
                self.refuse(call, descriptor, inode, effect.error())
            }
            (Asked::SocketError { value, .. }, _) if is_failing => {
                call.pending.on_socket = Some(Sequel::Rename(inode, Some(*value)))
            }
            (Asked::Connect { .. } | Asked::Transfer(_), _) if is_failing => {
                call.pending.on_socket = Some(Sequel::Rename(inode, None))
            }
            (Asked::Transfer(transfer), _)
                if self.socket(inode).kind.is_some_and(|(kind, _)| kind == libc::SOCK_DGRAM) =>
            {
                self.on_datagram(call, transfer, inode, decision.map(|(effect, _)| effect));
            }
            (Asked::Transfer(transfer), _) => self.on_stream(call, transfer, subject, decision),
            _ => {}
        }
    }

    /// One that does not block really is refused, by port 0 on loopback, where nothing can listen.
    fn refuse(&mut self, call: &mut Entered, number: i32, inode: u64, error: i32) {
        let Some(copy) = self.copy_of(call, number).filter(|copy| !socket::blocks(copy)) else {
            self.socket(inode).is_dialled = false;
            return call.fail(error);
        };
        let nowhere = match socket::option(&copy, libc::SO_DOMAIN) {
            libc::AF_INET => SocketAddr::from((Ipv4Addr::LOCALHOST, 0)),
            _ => SocketAddr::from((Ipv6Addr::LOCALHOST, 0)),
        };
        let result = UdpSocket::from(copy).connect(nowhere);
        let is_under_way = result.is_err_and(|error| error.raw_os_error() == Some(libc::EINPROGRESS));
        self.socket(inode).failing = is_under_way.then_some(error);
        call.fail(if is_under_way { libc::EINPROGRESS } else { error });
    }

    fn on_stream(
        &mut self,
        call: &mut Entered,
        transfer: &Transfer,
        subject: &Subject,
        decision: Option<(Effect, usize)>,
    ) {
        let (inode, copy) =
            (subject.socket.unwrap_or_default(), decision.and_then(|_| self.copy_of(call, transfer.descriptor)));
        match decision {
            Some((effect @ (Effect::Reset | Effect::BrokenPipe | Effect::End), _)) => {
                // From here on the kernel answers a send with EPIPE, and with SIGPIPE unless it is told not to.
                let _ = copy.map(|copy| TcpStream::from(copy).shutdown(Shutdown::Both));
                self.socket(inode).is_dead = true;
                if effect == Effect::Reset {
                    return call.fail(effect.error());
                }
            }
            Some((Effect::Trickle, amount)) => self.socket(inode).trickle = Some(amount),
            Some((Effect::Short, amount)) => return call.shorten(transfer, amount),
            Some((Effect::Stall, _))
                if call.flags(transfer) & libc::MSG_DONTWAIT != 0 || !copy.is_some_and(socket::blocks) =>
            {
                return call.fail(libc::EAGAIN);
            }
            Some((effect, _)) => self.hold(call.thread, if effect == Effect::Stall { STALL } else { DELAY }),
            None => {}
        }
        let Socket { is_dead, trickle, .. } = *self.socket(inode);
        match trickle {
            _ if is_dead && !transfer.sends => call.answer(0),
            Some(amount) if subject.facts.is_some_and(|facts| !facts.must_be_whole) && self.may_shorten() => {
                call.shorten(transfer, amount);
            }
            _ => {}
        }
    }

    /// What is delivered early or twice is only peeked at, so the queue still holds all that is to come.
    fn on_datagram(&mut self, call: &mut Entered, transfer: &Transfer, inode: u64, effect: Option<Effect>) {
        let peek = |call: &mut Entered| {
            transfer.flags_at.into_iter().for_each(|at| *call.argument(at) |= libc::MSG_PEEK as u64)
        };
        match (effect, transfer.sends) {
            (Some(Effect::Drop), true) => call.answer(transfer.len as i64),
            (Some(Effect::Duplicate), true) | (Some(Effect::Drop), false) => call.pending.repeats = true,
            (Some(Effect::Duplicate), false) => peek(call),
            (Some(Effect::Reorder), _) => {
                let Some(copy) = self.copy_of(call, transfer.descriptor) else { return };
                let first = socket::next_datagram(&copy, libc::MSG_PEEK).map_or(-1, |len| len as i32);
                socket::set_option(&copy, libc::SO_PEEK_OFF, first);
                let has_second = first > 0 && socket::next_datagram(&copy, libc::MSG_PEEK).is_some();
                socket::set_option(&copy, libc::SO_PEEK_OFF, if has_second { first } else { -1 });
                if has_second {
                    peek(call);
                    call.pending.on_socket = Some(Sequel::StopPeeking(inode, copy));
                }
            }
            (Some(_), _) => self.hold(call.thread, DELAY),
            (None, false)
                if call.flags(transfer) & libc::MSG_PEEK == 0
                    && std::mem::take(&mut self.socket(inode).is_overtaken) =>
            {
                call.pending.on_socket = self.copy_of(call, transfer.descriptor).map(Sequel::DiscardNext);
            }
            (None, _) => {}
        }
    }

    /// Both ends are in the sandbox, so holding back each sender slows the whole link.
    fn over_link(
        &mut self,
        link: &Link,
        call: &mut Entered,
        asked: &Asked,
        facts: &Facts,
        inode: u64,
    ) -> Option<(Effect, usize)> {
        self.ran.has_used_network = true;
        let age = self.network.first_use.get_or_insert_with(Instant::now).elapsed().as_millis() as u64;
        let outage = link.outage_ms.and_then(|(start, len)| (start + len).checked_sub(age).filter(|_| age >= start));
        let was_sending = std::mem::replace(
            &mut self.socket(inode).is_sending,
            matches!(facts.call, Call::Send | Call::SendDatagram),
        );
        let mut wait = outage.unwrap_or(0) + if was_sending { 0 } else { link.latency_ms };
        match (facts.call, asked) {
            (Call::Connect, _) if outage.is_some() => return Some((Effect::Unreachable, 0)),
            (Call::Connect, _) => wait = 2 * link.latency_ms,
            (Call::SendDatagram, _) if outage.is_some() => {
                self.network.may_lose_datagrams = true;
                return Some((Effect::Drop, 0));
            }
            (Call::Send | Call::SendDatagram, Asked::Transfer(transfer)) => {
                let (mut len, sent) = (facts.len as u64, self.network.sent);
                if facts.call == Call::Send && link.reset.is_some_and(|after| sent >= after && sent != u64::MAX) {
                    self.network.sent = u64::MAX;
                    return Some((Effect::Reset, 0));
                }
                // The length of a copy inside the kernel is only a limit. A send that blocks is not short without a cause.
                let is_copy = matches!(transfer.lengths, super::calls::Lengths::Argument(3 | 4));
                let may_be_short =
                    || !facts.must_be_whole && !self.copy_of(call, transfer.descriptor).is_some_and(socket::blocks);
                if let Some(bandwidth) =
                    link.bandwidth.filter(|_| facts.call == Call::Send && (is_copy || may_be_short()))
                {
                    len = len.min(bandwidth.div_ceil(PIECES));
                    call.shorten(transfer, len as usize);
                }
                self.network.sent = sent.saturating_add(len);
                wait += link.bandwidth.map_or(0, |bandwidth| len * 1000 / bandwidth);
            }
            _ => wait = 0,
        }
        if wait > 0 {
            self.hold(call.thread, Duration::from_millis(wait));
        }
        None
    }
}
