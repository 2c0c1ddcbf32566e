//! The options of a socket that the standard library does not have.

use std::os::fd::{AsFd, AsRawFd};

/// 0 if it has none of that name.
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

/// The length of the next datagram, if there is one. Unless `flags` say to peek, it is thrown away.
pub fn next_datagram(socket: impl AsFd, flags: i32) -> Option<usize> {
    let flags = flags | libc::MSG_TRUNC | libc::MSG_DONTWAIT;
    // SAFETY: there is no room for data, so none is written.
    unsafe { libc::recv(socket.as_fd().as_raw_fd(), std::ptr::null_mut(), 0, flags) }.try_into().ok()
}

/// Makes it a descriptor of this process's own. It must have been passed on for that, and be taken only once.
pub fn inherited(number: i32) -> std::os::unix::net::UnixStream {
    // SAFETY: nothing else in the process knows of it.
    unsafe {
        libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC);
        std::os::fd::FromRawFd::from_raw_fd(number)
    }
}
