//! Socket operations that the libraries do not offer.

use socket2::{Domain, Socket, Type};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

/// Reads an integer option at the `SOL_SOCKET` level. Returns 0 if the socket has no such option.
pub fn option(socket: impl AsFd, name: i32) -> i32 {
    let (mut value, mut len) = (0, 4);
    // SAFETY: the length is that of the value.
    unsafe { libc::getsockopt(socket.as_fd().as_raw_fd(), libc::SOL_SOCKET, name, (&raw mut value).cast(), &mut len) };
    value
}

pub fn set_option(socket: impl AsFd, name: i32, value: i32) {
    // SAFETY: the length is that of the value.
    unsafe { libc::setsockopt(socket.as_fd().as_raw_fd(), libc::SOL_SOCKET, name, (&raw const value).cast(), 4) };
}

pub fn blocks(socket: impl AsFd) -> bool {
    nix::fcntl::fcntl(socket, nix::fcntl::F_GETFL).is_ok_and(|flags| flags & libc::O_NONBLOCK == 0)
}

/// The length of the next datagram, if there is one. Unless `flags` say to peek, the datagram is thrown away.
pub fn next_datagram(socket: impl AsFd, flags: i32) -> Option<usize> {
    let flags = flags | libc::MSG_TRUNC | libc::MSG_DONTWAIT;
    // SAFETY: there is no room for data, so none is written.
    unsafe { libc::recv(socket.as_fd().as_raw_fd(), std::ptr::null_mut(), 0, flags) }.try_into().ok()
}

/// Whether the given process is in another network namespace than the calling thread.
pub fn has_own_network(process: i32) -> bool {
    let network = |of: &str| std::fs::read_link(format!("/proc/{of}/ns/net")).ok();
    network(&process.to_string()).is_some_and(|theirs| Some(theirs) != network("thread-self"))
}

/// Makes a socket in the network namespace of another process.
///
/// Only a process with one thread can enter a user namespace. So a short-lived child, which shares this process's table
/// of descriptors, enters the namespaces and makes the socket.
pub fn in_network_of(process: i32, domain: Domain, kind: Type) -> anyhow::Result<Socket> {
    anyhow::ensure!(has_own_network(process), "it has no network of its own");
    let namespace = |name| File::open(format!("/proc/{process}/ns/{name}"));
    let (user, network, place) = (namespace("user")?, namespace("net")?, File::open("/dev/null")?);
    // SAFETY: the child has a copy of the memory, makes only system calls, and changes no descriptor but `place`.
    let child = unsafe {
        let child = libc::syscall(libc::SYS_clone, libc::CLONE_FILES | libc::SIGCHLD, 0, 0, 0, 0);
        if child == 0 {
            // This fails harmlessly if the child is in that user namespace already.
            libc::setns(user.as_raw_fd(), libc::CLONE_NEWUSER);
            let has_entered = libc::setns(network.as_raw_fd(), libc::CLONE_NEWNET) == 0;
            let socket = if has_entered { libc::socket(domain.into(), kind.cloexec().into(), 0) } else { -1 };
            let is_placed = socket >= 0 && libc::dup3(socket, place.as_raw_fd(), libc::O_CLOEXEC) >= 0;
            let error = if is_placed { libc::close(socket) } else { nix::Error::last_raw() };
            libc::_exit(error);
        }
        nix::Error::result(child)?
    };
    match nix::sys::wait::waitpid(nix::unistd::Pid::from_raw(child as i32), None)? {
        nix::sys::wait::WaitStatus::Exited(_, 0) => Ok(OwnedFd::from(place).into()),
        nix::sys::wait::WaitStatus::Exited(_, error) => Err(std::io::Error::from_raw_os_error(error).into()),
        other => anyhow::bail!("its maker ended with {other:?}"),
    }
}

/// Resets a TCP connection, and leaves the socket ready for another.
pub fn disconnect(socket: &Socket) {
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; _] };
    // SAFETY: the length is that of the address.
    unsafe { libc::connect(socket.as_raw_fd(), &nowhere, size_of_val(&nowhere) as u32) };
    let _ = socket.take_error();
}

/// Opens a path without following a final link. Also returns a name for the file that is short enough for a Unix
/// socket's address, and that stays valid while the file is open.
pub fn unix_file(path: &std::path::Path) -> std::io::Result<(File, String)> {
    let file =
        std::os::unix::fs::OpenOptionsExt::custom_flags(File::options().read(true), libc::O_PATH | libc::O_NOFOLLOW)
            .open(path)?;
    let name = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok((file, name))
}

/// The process that listens at the other end of a Unix socket. Its id is the first field of `SO_PEERCRED`.
pub fn peer_process(socket: &Socket) -> i32 {
    option(socket, libc::SO_PEERCRED)
}
