//! The engine's sockets in the target's network. Making a socket there costs a process, so each socket is reused.

use crate::abi::session::PEER_PORT;
use crate::model::{Address, Endpoint};
use crate::sys::{process, socket};
use anyhow::{Result, ensure};
use socket2::{Domain, SockAddr, Socket, Type};
use std::io::{ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

const MAX_DATAGRAM: usize = 65_507;

/// Something that the target has done to its end of the connection.
pub enum SocketEvent<'a> {
    /// A client has made a connection.
    Call,
    Bytes(&'a [u8]),
    /// The target has made room for more of a long message.
    Room,
    End,
}

pub struct Sockets {
    endpoint: Endpoint,
    /// A process in the target's namespaces.
    insider: i32,
    folder: PathBuf,
    /// A socket for each version of IP that the machine has, with the server's address.
    sockets: Vec<(Socket, SockAddr)>,
    /// The open connection: a copy of one of `sockets`, an accepted socket or a Unix socket.
    open: Option<Socket>,
    has_ended: bool,
    /// Where a client's last datagram came from.
    caller: Option<SockAddr>,
    /// The bytes that the target has had no room for yet.
    unsent: Vec<u8>,
    /// Whether to hang up once those bytes have been sent.
    hangs_up: bool,
    buffer: Vec<u8>,
}

impl Sockets {
    pub fn new(endpoint: &Endpoint, insider: i32, folder: PathBuf) -> Result<Self> {
        let mut sockets = Vec::new();
        if let Address::Tcp(port) | Address::Udp(port) = endpoint.address {
            let kind = if endpoint.is_datagram() { Type::DGRAM } else { Type::STREAM };
            let hosts: [[IpAddr; 2]; 2] = [
                [Ipv4Addr::LOCALHOST.into(), Ipv4Addr::UNSPECIFIED.into()],
                [Ipv6Addr::LOCALHOST.into(), Ipv6Addr::UNSPECIFIED.into()],
            ];
            for [local, any] in hosts {
                let server = SockAddr::from(SocketAddr::new(local, port));
                let socket = match socket::in_network_of(insider, server.domain(), kind) {
                    Err(_) if local.is_ipv6() => continue,
                    socket => socket?,
                };
                if local.is_ipv6() {
                    socket.set_only_v6(true)?;
                }
                socket.set_nonblocking(true)?;
                ensure!(endpoint.is_client || port != PEER_PORT, "port {port} is the one that Squall calls from");
                socket.bind(&SocketAddr::new(any, if endpoint.is_client { port } else { PEER_PORT }).into())?;
                if endpoint.is_client && !endpoint.is_datagram() {
                    socket.listen(64)?;
                }
                sockets.push((socket, server));
            }
        }
        let (open, has_ended, caller, unsent, hangs_up) = Default::default();
        Ok(Self {
            endpoint: endpoint.clone(),
            insider,
            folder,
            sockets,
            open,
            has_ended,
            caller,
            unsent,
            hangs_up,
            buffer: vec![0; 1 << 16],
        })
    }

    fn replace_connection(&mut self, socket: Option<Socket>) {
        if let Some(old) =
            std::mem::replace(&mut self.open, socket).filter(|_| matches!(self.endpoint.address, Address::Tcp(_)))
        {
            socket::disconnect(&old);
        }
        if let Some(new) = &self.open {
            let _ = (new.set_nonblocking(true), new.set_tcp_nodelay(true));
        }
        (self.has_ended, self.hangs_up) = (false, false);
        self.unsent.clear();
    }

    /// Drops the connections and datagrams that an earlier run has left.
    pub fn reset(&mut self) {
        self.replace_connection(None);
        for (socket, _) in &self.sockets {
            while socket.accept().is_ok() || self.endpoint.is_datagram() && socket::next_datagram(socket, 0).is_some() {
            }
        }
        self.caller = None;
    }

    /// Returns whether anything listens.
    pub fn connect(&mut self) -> bool {
        self.replace_connection(None);
        let call = |(socket, server): &(Socket, SockAddr)| {
            // On loopback, the connection has been made or refused by the time that `connect` returns.
            let _ = socket.connect(server);
            socket.peer_addr().and_then(|_| socket.try_clone()).inspect_err(|_| socket::disconnect(socket)).ok()
        };
        let socket = match &self.endpoint.address {
            Address::Unix(path) => self.call_unix(path),
            _ => self.sockets.iter().find_map(call),
        };
        self.replace_connection(socket);
        self.open.is_some()
    }

    /// A symbolic link could lead to one of the machine's own sockets, so this checks that the listener is the target.
    fn call_unix(&self, path: &str) -> Option<Socket> {
        let inside = self.folder.join(path);
        let path = PathBuf::from(format!("/proc/{}/root", self.insider)).join(inside.strip_prefix("/").ok()?);
        let (socket, real) = socket::unix_file(&path).ok()?;
        socket.metadata().ok().filter(|status| status.file_type().is_socket())?;
        let caller = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None).ok()?;
        caller.connect(&SockAddr::unix(real).ok()?).ok()?;
        let listener = socket::peer_process(&caller);
        (listener == self.insider || process::is_descendant(listener, self.insider)).then_some(caller)
    }

    /// Returns whether anything listens.
    pub fn send(&mut self, message: &[u8]) -> bool {
        if !self.endpoint.is_datagram() {
            self.unsent.extend(message);
            self.flush();
            return true;
        }
        let datagram = &message[..message.len().min(MAX_DATAGRAM)];
        if let Some((socket, caller)) = self.open.as_ref().zip(self.caller.as_ref()) {
            return socket.send_to(datagram, caller).is_ok();
        }
        // A port where nothing listens answers with an error at once.
        self.sockets.iter().any(|(socket, server)| {
            let _ = socket.take_error();
            socket.connect(server).and_then(|()| socket.send(datagram)).is_ok()
                && matches!(socket.take_error(), Ok(None))
        })
    }

    pub fn hang_up(&mut self) -> bool {
        self.hangs_up = true;
        self.flush();
        true
    }

    /// Returns whether any more could be sent.
    fn flush(&mut self) -> bool {
        let Some(socket) = &self.open else { return false };
        let sent = match self.unsent.is_empty() {
            true => 0,
            false => match socket.send_with_flags(&self.unsent, libc::MSG_NOSIGNAL) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
                sent => sent.unwrap_or(self.unsent.len()),
            },
        };
        self.unsent.drain(..sent);
        if self.unsent.is_empty() && std::mem::take(&mut self.hangs_up) {
            let _ = socket.shutdown(Shutdown::Write);
        }
        sent > 0
    }

    /// Returns the next thing that the target has done, without waiting.
    pub fn hear(&mut self) -> Option<SocketEvent<'_>> {
        if self.endpoint.is_datagram() {
            let (socket, caller) =
                self.sockets.iter().find_map(|(socket, _)| Some((socket, socket.peek_sender().ok()?)))?;
            if self.endpoint.is_client {
                (self.open, self.caller) = (socket.try_clone().ok(), Some(caller));
            }
            let len = { socket }.read(&mut self.buffer).ok()?;
            return Some(SocketEvent::Bytes(&self.buffer[..len]));
        }
        if self.flush() {
            return Some(SocketEvent::Room);
        }
        if let Some(mut socket) = self.open.as_ref().filter(|_| !self.has_ended) {
            // The target may be holding a small write back until its previous write is acknowledged.
            let _ = socket.set_tcp_quickack(true);
            match socket.read(&mut self.buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(len @ 1..) => return Some(SocketEvent::Bytes(&self.buffer[..len])),
                _ => {
                    self.has_ended = true;
                    return Some(SocketEvent::End);
                }
            }
        }
        let (call, _) =
            self.sockets.iter().filter(|_| self.endpoint.is_client).find_map(|(socket, _)| socket.accept().ok())?;
        self.replace_connection(Some(call));
        Some(SocketEvent::Call)
    }
}
