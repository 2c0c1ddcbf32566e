//! The connections of a crowd, and the ordinary clients among them whose waits are measured.

use crate::model::Crowd;
use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// Ordinary clients come one after another for as long as this many take. Then all get so long to be answered.
const CLIENTS: u32 = 100;
const BETWEEN_CLIENTS: Duration = Duration::from_millis(10);
const LAST_WAIT: Duration = Duration::from_secs(2);
/// Between two bytes of a slow request.
const BEAT: Duration = Duration::from_millis(100);

/// Of the clients that sent a whole request.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Served {
    pub asked: usize,
    pub answered: usize,
    /// From the call to the first byte back: the median, and the 90th and 99th percentiles.
    pub latency_ms: Option<[f64; 3]>,
}

struct Guest {
    socket: Socket,
    manner: Crowd,
    called: Instant,
    sent: usize,
    /// It has nothing to wait for, but keeps its connection.
    is_still: bool,
}

pub fn listener(port: u16) -> Option<SocketAddr> {
    let addresses = [SocketAddr::from((Ipv4Addr::LOCALHOST, port)), (Ipv6Addr::LOCALHOST, port).into()];
    addresses.into_iter().find(|address| TcpStream::connect_timeout(address, LAST_WAIT).is_ok())
}

pub fn is_answered(address: SocketAddr, request: &[u8]) -> bool {
    let ask = |mut stream: TcpStream| {
        stream.set_write_timeout(Some(LAST_WAIT)).and(stream.set_read_timeout(Some(LAST_WAIT)))?;
        stream.write_all(request).and_then(|()| stream.read_exact(&mut [0]))
    };
    TcpStream::connect_timeout(&address, LAST_WAIT).and_then(ask).is_ok()
}

impl Guest {
    fn call(address: SocketAddr, manner: Crowd) -> Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None);
        let socket = socket.context("cannot open that many connections. Raise `ulimit -Hn`, or lower --connections")?;
        let (called, _) = (Instant::now(), socket.connect(&address.into()));
        Ok(Self { socket, manner, called, sent: 0, is_still: manner == Crowd::Idle })
    }

    /// How much of a request this long it has to have sent by now.
    fn due(&self, len: usize) -> usize {
        match self.manner {
            Crowd::Slow => (self.called.elapsed().div_duration_f64(BEAT) as usize + 1).min(len - 1),
            Crowd::HalfClosed => len.div_ceil(2),
            _ => len,
        }
    }

    fn wants(&self, len: usize) -> Option<PollFlags> {
        match self.manner {
            _ if self.is_still => None,
            _ if self.sent < self.due(len) => Some(PollFlags::POLLOUT),
            manner => (manner == Crowd::Many).then_some(PollFlags::POLLIN),
        }
    }

    /// Returns whether it has been answered.
    fn go_on(&mut self, request: &[u8]) -> bool {
        let due = self.due(request.len());
        let (result, is_sending) = match self.sent < due {
            true => (self.socket.send_with_flags(&request[self.sent..due], libc::MSG_NOSIGNAL), true),
            false => ((&self.socket).read(&mut [0; 4096]), false),
        };
        match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(sent) if is_sending => self.sent += sent,
            _ => {
                self.is_still = true;
                let _ = self.socket.shutdown(Shutdown::Write);
                return matches!(result, Ok(1..));
            }
        }
        if self.manner == Crowd::HalfClosed && self.sent == due {
            let _ = self.socket.shutdown(Shutdown::Write);
        }
        false
    }
}

/// Brings a crowd of so many, and ordinary clients beside it.
pub fn come(address: SocketAddr, request: &[u8], crowd: Crowd, count: usize) -> Result<Served> {
    let (arrival, mut guests) = (Instant::now(), Vec::new());
    while guests.len() < count {
        // A call that finds the server's queue full would be made again only after a second, when the others have gone.
        match Guest::call(address, crowd)? {
            guest if crowd == Crowd::Many || guest.socket.peer_addr().is_ok() || arrival.elapsed() > LAST_WAIT => {
                guests.push(guest)
            }
            _ => std::thread::sleep(Duration::from_millis(1)),
        }
    }
    let (start, mut clients, mut waits) = (Instant::now(), 0, Vec::new());
    let is_asking = |guest: &Guest| guest.manner == Crowd::Many && !guest.is_still;
    while clients < CLIENTS || guests.iter().any(is_asking) && start.elapsed() < CLIENTS * BETWEEN_CLIENTS + LAST_WAIT {
        if clients < CLIENTS && start.elapsed() >= clients * BETWEEN_CLIENTS {
            guests.push(Guest::call(address, Crowd::Many)?);
            clients += 1;
        }
        let wants = guests
            .iter()
            .enumerate()
            .filter_map(|(index, guest)| Some((index, PollFd::new(guest.socket.as_fd(), guest.wants(request.len())?))));
        let (indexes, mut polled): (Vec<_>, Vec<_>) = wants.unzip();
        let _ = poll(&mut polled, 2u8);
        let ready = Vec::from_iter(
            indexes.into_iter().zip(polled).filter(|(_, polled)| polled.any() == Some(true)).map(|(index, _)| index),
        );
        for index in ready {
            if guests[index].go_on(request) {
                waits.push(guests[index].called.elapsed().as_secs_f64() * 1000.0);
            }
        }
    }
    waits.sort_by(f64::total_cmp);
    let latency_ms =
        (!waits.is_empty()).then(|| [50, 90, 99].map(|percent| waits[(waits.len() * percent).div_ceil(100) - 1]));
    Ok(Served {
        asked: guests.iter().filter(|guest| guest.manner == Crowd::Many).count(),
        answered: waits.len(),
        latency_ms,
    })
}
