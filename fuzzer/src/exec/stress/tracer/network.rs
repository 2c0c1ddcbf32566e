//! Makes connections fail or run slowly. The kernel is made to do as much of the work as it can, so that `poll` and the
//! peer see the same as the caller.

use super::call::EnteredCall;
use super::files::CallSubject;
use super::inject::Decision;
use super::run::Run;
use super::syscalls::{Syscall, Transfer};
use crate::abi::faults::{Call, Effect, Facts};
use crate::model::{Link, Trial};
use crate::sys::{socket, trace};
use anyhow::Result;
use nix::unistd::Pid;
use rustc_hash::FxHashMap;
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

const DELAY: Duration = Duration::from_millis(20);
const STALL: Duration = Duration::from_millis(500);
/// The flags for out-of-band data and for the queue of errors. Calls with them never fail.
const NOT_THE_DATA: i32 = libc::MSG_OOB | libc::MSG_ERRQUEUE;
/// A slow link passes on this many pieces a second.
const PIECES: u64 = 20;

#[derive(Default)]
struct Socket {
    /// The socket's type and family, once they have been looked up.
    kind: Option<(i32, i32)>,
    is_dialled: bool,
    is_connected: bool,
    is_edge_triggered: bool,
    is_dead: bool,
    /// The socket's `connect` is failing, and has yet to report this error.
    failing: Option<i32>,
    /// The socket moves this many bytes at a time.
    trickle: Option<usize>,
    /// The second datagram in the socket's queue has been delivered before the first.
    is_overtaken: bool,
    /// The socket has sent since it last received. The latency has then been paid already for what it sends now.
    is_sending: bool,
}

#[derive(Default)]
pub struct Network {
    sockets: FxHashMap<u64, Socket>,
    first_use: Option<Instant>,
    /// How many bytes have gone over the link, or `u64::MAX` once it has reset a connection.
    sent: u64,
}

/// What is left to do when a call on a socket returns.
pub enum FollowUp {
    /// Replaces ECONNREFUSED with the error that is planned for the socket with this inode. The error is in the call's
    /// result, or at the address if there is one.
    ReplaceRefusal(u64, Option<u64>),
    /// The call has peeked at the second datagram in this socket's queue, and the peek offset has to be cleared.
    StopPeeking(u64, OwnedFd),
    /// The next datagram has been delivered early, and has to be taken out of the queue.
    DiscardNext(OwnedFd),
}

impl Network {
    /// Returns the result that the call is to have.
    pub fn on_return(&mut self, thread: Pid, follow_up: FollowUp, result: i64) -> Result<i64> {
        match follow_up {
            FollowUp::ReplaceRefusal(inode, address) => {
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
            FollowUp::StopPeeking(inode, copy) => {
                socket::set_option(copy, libc::SO_PEEK_OFF, -1);
                self.sockets.entry(inode).or_default().is_overtaken = result >= 0;
            }
            FollowUp::DiscardNext(copy) => _ = socket::next_datagram(copy, 0),
        }
        Ok(result)
    }

    fn socket(&mut self, inode: u64) -> &mut Socket {
        self.sockets.entry(inode).or_default()
    }

    /// What decides how a call on a socket can fail. None if it must not fail.
    pub fn facts(
        &mut self,
        run: &mut Run,
        call: &EnteredCall,
        syscall: &Syscall,
        number: i32,
        inode: u64,
    ) -> Option<Facts> {
        if let Syscall::WatchEdges(_) = syscall {
            self.socket(inode).is_edge_triggered = true;
        }
        if !matches!(syscall, Syscall::Connect { .. } | Syscall::Transfer(_)) {
            return None;
        }
        if !self.socket(inode).is_connected {
            let copy = TcpStream::from(copy_of(run, call, number)?);
            let state = self.socket(inode);
            state.kind = Some((socket::option(&copy, libc::SO_TYPE), socket::option(&copy, libc::SO_DOMAIN)));
            state.is_connected = copy.peer_addr().is_ok();
        }
        let state = self.socket(inode);
        let (kind, libc::AF_INET | libc::AF_INET6) = state.kind? else { return None };
        match syscall {
            Syscall::Transfer(transfer) if !state.is_dead && call.flags(transfer) & NOT_THE_DATA == 0 => {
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
            // Only the first `connect` can fail. A program may call it again to learn how its attempt is going.
            Syscall::Connect { address, .. }
                if kind == libc::SOCK_STREAM && trace::word(call.thread, *address) as u16 != 0 =>
            {
                (!std::mem::replace(&mut state.is_dialled, true)).then(|| Facts::of(Call::Connect, 0))
            }
            _ => None,
        }
    }

    /// Carries out the decision on a call, or the conditions of the run's link.
    pub fn on_call(
        &mut self,
        run: &mut Run,
        call: &mut EnteredCall,
        syscall: &Syscall,
        subject: &CallSubject,
        decision: Decision,
    ) -> Result<()> {
        let inode = subject.socket.unwrap_or_default();
        let decision = match (&run.spec.stress.trial, &subject.facts) {
            (Trial::Link(link), Some(facts)) => self.over_link(run, link, call, syscall, facts, inode)?,
            _ => decision,
        };
        if let (Some(survey), Some(facts)) = (&mut run.log.survey, &subject.facts) {
            survey.note_traffic(facts);
        }
        let is_failing = self.socket(inode).failing.is_some();
        match (syscall, decision) {
            (&Syscall::Connect { descriptor, .. }, Some((effect, _))) => {
                self.refuse(run, call, descriptor, inode, effect.error())
            }
            (Syscall::SocketError { value, .. }, _) if is_failing => {
                call.pending.on_socket = Some(FollowUp::ReplaceRefusal(inode, Some(*value)))
            }
            (Syscall::Connect { .. } | Syscall::Transfer(_), _) if is_failing => {
                call.pending.on_socket = Some(FollowUp::ReplaceRefusal(inode, None))
            }
            (Syscall::Transfer(transfer), _)
                if self.socket(inode).kind.is_some_and(|(kind, _)| kind == libc::SOCK_DGRAM) =>
            {
                self.on_datagram(run, call, transfer, inode, decision.map(|(effect, _)| effect));
            }
            (Syscall::Transfer(transfer), _) => self.on_stream(run, call, transfer, subject, decision)?,
            _ => {}
        }
        Ok(())
    }

    /// Fails a `connect`. A socket that does not block is really connected to port 0 on loopback, where nothing can
    /// listen, so that `poll` reports the failure.
    fn refuse(&mut self, run: &mut Run, call: &mut EnteredCall, number: i32, inode: u64, error: i32) {
        let Some(copy) = copy_of(run, call, number).filter(|copy| !socket::blocks(copy)) else {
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
        run: &mut Run,
        call: &mut EnteredCall,
        transfer: &Transfer,
        subject: &CallSubject,
        decision: Decision,
    ) -> Result<()> {
        let (inode, copy) =
            (subject.socket.unwrap_or_default(), decision.and_then(|_| copy_of(run, call, transfer.descriptor)));
        match decision {
            Some((effect @ (Effect::Reset | Effect::BrokenPipe | Effect::End), _)) => {
                // From here on the kernel answers a send with EPIPE, and with SIGPIPE unless it is told not to.
                // The shutdown fails only if the connection has ended already.
                let _ = copy.map(|copy| TcpStream::from(copy).shutdown(Shutdown::Both));
                self.socket(inode).is_dead = true;
                if effect == Effect::Reset {
                    call.fail(effect.error());
                    return Ok(());
                }
            }
            Some((Effect::Trickle, amount)) => self.socket(inode).trickle = Some(amount),
            Some((Effect::Short, amount)) => return call.shorten(transfer, amount),
            Some((Effect::Stall, _))
                if call.flags(transfer) & libc::MSG_DONTWAIT != 0 || !copy.is_some_and(socket::blocks) =>
            {
                call.fail(libc::EAGAIN);
                return Ok(());
            }
            Some((effect, _)) => run.hold(call.thread, if effect == Effect::Stall { STALL } else { DELAY }),
            None => {}
        }
        let Socket { is_dead, trickle, .. } = *self.socket(inode);
        match trickle {
            _ if is_dead && !transfer.sends => call.answer(0),
            Some(amount) if subject.facts.is_some_and(|facts| !facts.must_be_whole) && run.may_shorten() => {
                call.shorten(transfer, amount)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// A datagram that is delivered early or twice is only peeked at, so the queue still holds everything that is to
    /// come.
    fn on_datagram(
        &mut self,
        run: &mut Run,
        call: &mut EnteredCall,
        transfer: &Transfer,
        inode: u64,
        effect: Option<Effect>,
    ) {
        let peek = |call: &mut EnteredCall| {
            transfer.flags_at.into_iter().for_each(|at| *call.argument(at) |= libc::MSG_PEEK as u64)
        };
        match (effect, transfer.sends) {
            (Some(Effect::Drop), true) => call.answer(transfer.len as i64),
            (Some(Effect::Duplicate), true) | (Some(Effect::Drop), false) => call.pending.repeats = true,
            (Some(Effect::Duplicate), false) => peek(call),
            (Some(Effect::Reorder), _) => {
                let Some(copy) = copy_of(run, call, transfer.descriptor) else { return };
                let first = socket::next_datagram(&copy, libc::MSG_PEEK).map_or(-1, |len| len as i32);
                socket::set_option(&copy, libc::SO_PEEK_OFF, first);
                let has_second = first > 0 && socket::next_datagram(&copy, libc::MSG_PEEK).is_some();
                socket::set_option(&copy, libc::SO_PEEK_OFF, if has_second { first } else { -1 });
                if has_second {
                    peek(call);
                    call.pending.on_socket = Some(FollowUp::StopPeeking(inode, copy));
                }
            }
            (Some(_), _) => run.hold(call.thread, DELAY),
            (None, false)
                if call.flags(transfer) & libc::MSG_PEEK == 0
                    && std::mem::take(&mut self.socket(inode).is_overtaken) =>
            {
                call.pending.on_socket = copy_of(run, call, transfer.descriptor).map(FollowUp::DiscardNext);
            }
            (None, _) => {}
        }
    }

    /// Applies a poor link's conditions to a call. Both ends are in the sandbox, so holding back each sender slows the
    /// whole link.
    fn over_link(
        &mut self,
        run: &mut Run,
        link: &Link,
        call: &mut EnteredCall,
        syscall: &Syscall,
        facts: &Facts,
        inode: u64,
    ) -> Result<Decision> {
        run.log.has_used_network = true;
        let age = self.first_use.get_or_insert_with(Instant::now).elapsed().as_millis() as u64;
        let outage = link.outage_ms.and_then(|(start, len)| (start + len).checked_sub(age).filter(|_| age >= start));
        let was_sending = std::mem::replace(
            &mut self.socket(inode).is_sending,
            matches!(facts.call, Call::Send | Call::SendDatagram),
        );
        let mut wait = outage.unwrap_or(0) + if was_sending { 0 } else { link.latency_ms };
        match (facts.call, syscall) {
            (Call::Connect, _) if outage.is_some() => return Ok(Some((Effect::Unreachable, 0))),
            (Call::Connect, _) => wait = 2 * link.latency_ms,
            (Call::SendDatagram, _) if outage.is_some() => {
                run.may_wait_for_peer = true;
                return Ok(Some((Effect::Drop, 0)));
            }
            (Call::Send | Call::SendDatagram, Syscall::Transfer(transfer)) => {
                let (mut len, sent) = (facts.len as u64, self.sent);
                if facts.call == Call::Send && link.reset.is_some_and(|after| sent >= after && sent != u64::MAX) {
                    self.sent = u64::MAX;
                    return Ok(Some((Effect::Reset, 0)));
                }
                // A copy inside the kernel, such as `sendfile`, may always move less than it was asked to. A blocking
                // send may not.
                let is_copy = matches!(transfer.lengths, super::syscalls::Lengths::Argument(3 | 4));
                let may_be_short =
                    || !facts.must_be_whole && !copy_of(run, call, transfer.descriptor).is_some_and(socket::blocks);
                if let Some(bandwidth) =
                    link.bandwidth.filter(|_| facts.call == Call::Send && (is_copy || may_be_short()))
                {
                    len = len.min(bandwidth.div_ceil(PIECES));
                    call.shorten(transfer, len as usize)?;
                }
                self.sent = sent.saturating_add(len);
                wait += link.bandwidth.map_or(0, |bandwidth| len * 1000 / bandwidth);
            }
            _ => wait = 0,
        }
        if wait > 0 {
            run.hold(call.thread, Duration::from_millis(wait));
        }
        Ok(None)
    }
}

/// Copies one of the caller's descriptors. The copy must not be kept, or the peer would never see the socket close.
fn copy_of(run: &Run, call: &EnteredCall, number: i32) -> Option<OwnedFd> {
    trace::descriptor(run.tasks.threads[&call.thread].process, number)
}
