//! The load clients: the connections of a crowd, and the ordinary clients beside them whose waits are measured.

use crate::model::Crowd;
use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// This many ordinary clients connect, one after another. After the last, all have [`LAST_WAIT`] to get an answer.
const CLIENTS: u32 = 100;
const BETWEEN_CLIENTS: Duration = Duration::from_millis(10);
const LAST_WAIT: Duration = Duration::from_secs(2);
/// The time between two bytes of a slow request.
const BEAT: Duration = Duration::from_millis(100);

/// What came of the clients that sent a whole request.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Served {
    pub asked: usize,
    pub answered: usize,
    /// The time from connecting to the first byte of the answer: the median, and the 90th and 99th percentiles.
    pub latency_ms: Option<[f64; 3]>,
}

struct Client {
    socket: Socket,
    manner: Crowd,
    called: Instant,
    sent: usize,
    /// The client has nothing more to send or to wait for, but keeps its connection.
    is_done: bool,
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

impl Client {
    fn connect(address: SocketAddr, manner: Crowd) -> Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None);
        let socket = socket.context("cannot open that many connections. Raise `ulimit -Hn`, or lower --connections")?;
        let (called, _) = (Instant::now(), socket.connect(&address.into()));
        Ok(Self { socket, manner, called, sent: 0, is_done: manner == Crowd::Idle })
    }

    /// How many bytes of a request of this length the client should have sent by now.
    fn due(&self, len: usize) -> usize {
        match self.manner {
            Crowd::Slow => (self.called.elapsed().div_duration_f64(BEAT) as usize + 1).min(len - 1),
            Crowd::HalfClosed => len.div_ceil(2),
            _ => len,
        }
    }

    fn wants(&self, len: usize) -> Option<PollFlags> {
        match self.manner {
            _ if self.is_done => None,
            _ if self.sent < self.due(len) => Some(PollFlags::POLLOUT),
            manner => (manner == Crowd::Many).then_some(PollFlags::POLLIN),
        }
    }

    /// Sends or receives what the socket is ready for. Returns whether the client has got its answer.
    ///
    /// A shutdown fails only if the server has ended the connection already, so its result is ignored.
    fn advance(&mut self, request: &[u8]) -> bool {
        let due = self.due(request.len());
        let (result, is_sending) = match self.sent < due {
            true => (self.socket.send_with_flags(&request[self.sent..due], libc::MSG_NOSIGNAL), true),
            false => ((&self.socket).read(&mut [0; 4096]), false),
        };
        match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(sent) if is_sending => self.sent += sent,
            _ => {
                self.is_done = true;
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

/// Opens a crowd of `count` connections, and then measures ordinary clients beside them.
pub fn send_crowd(address: SocketAddr, request: &[u8], crowd: Crowd, count: usize) -> Result<Served> {
    let (arrival, mut connections) = (Instant::now(), Vec::new());
    while connections.len() < count {
        // A connection that finds the server's queue full is dropped and made again here. The kernel would retry it
        // only after a second, when the others have gone.
        match Client::connect(address, crowd)? {
            client if crowd == Crowd::Many || client.socket.peer_addr().is_ok() || arrival.elapsed() > LAST_WAIT => {
                connections.push(client)
            }
            _ => std::thread::sleep(Duration::from_millis(1)),
        }
    }
    let (start, mut clients, mut waits) = (Instant::now(), 0, Vec::new());
    let is_asking = |client: &Client| client.manner == Crowd::Many && !client.is_done;
    while clients < CLIENTS
        || connections.iter().any(is_asking) && start.elapsed() < CLIENTS * BETWEEN_CLIENTS + LAST_WAIT
    {
        if clients < CLIENTS && start.elapsed() >= clients * BETWEEN_CLIENTS {
            connections.push(Client::connect(address, Crowd::Many)?);
            clients += 1;
        }
        let wants = connections.iter().enumerate().filter_map(|(index, client)| {
            Some((index, PollFd::new(client.socket.as_fd(), client.wants(request.len())?)))
        });
        let (indexes, mut polled): (Vec<_>, Vec<_>) = wants.unzip();
        // If a signal interrupts the wait, nothing is ready and the loop comes round again.
        let _ = poll(&mut polled, 2u8);
        let ready = Vec::from_iter(
            indexes.into_iter().zip(polled).filter(|(_, polled)| polled.any() == Some(true)).map(|(index, _)| index),
        );
        for index in ready {
            if connections[index].advance(request) {
                waits.push(connections[index].called.elapsed().as_secs_f64() * 1000.0);
            }
        }
    }
    waits.sort_by(f64::total_cmp);
    let latency_ms =
        (!waits.is_empty()).then(|| [50, 90, 99].map(|percent| waits[(waits.len() * percent).div_ceil(100) - 1]));
    Ok(Served {
        asked: connections.iter().filter(|client| client.manner == Crowd::Many).count(),
        answered: waits.len(),
        latency_ms,
    })
}
