//! Socket addresses, and the options that say what a socket is.

use crate::arch::{nr, syscall};
use crate::sys::{self, SOL_SOCKET};

/// A `sockaddr_in`, a `sockaddr_in6` or the start of a `sockaddr_un`.
pub type Address = [u8; 28];

pub const AF_UNIX: u8 = 1;
pub const AF_INET: u8 = 2;
pub const AF_INET6: u8 = 10;
pub const SOCK_STREAM: usize = 1;
pub const SOCK_DGRAM: usize = 2;

pub fn family(address: &Address) -> u8 {
    address[0]
}

pub fn port(address: &Address) -> u16 {
    u16::from_be_bytes([address[2], address[3]])
}

/// Reads an address, given its place and its length.
///
/// # Safety
/// The place must be one that the target has passed to the current call, with that length.
pub unsafe fn read_address([start, len]: [usize; 2]) -> Option<Address> {
    // SAFETY: passed on to the caller.
    let bytes = unsafe { sys::passed::<u8>(start, (len as u32 as usize).min(size_of::<Address>())) }?;
    Some(core::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
}

/// Copies bytes into a buffer whose length is passed by pointer, as for an address or an option.
///
/// # Safety
/// The buffer and its length must be ones that the target has passed to the current call.
pub unsafe fn give(bytes: &[u8], [start, len]: [usize; 2]) -> Option<isize> {
    if start != 0 {
        // SAFETY: passed on to the caller.
        let len: &mut u32 = unsafe { sys::passed_mut(len, 1) }?.first_mut()?;
        // SAFETY: passed on to the caller.
        let buffer = unsafe { sys::passed_mut::<u8>(start, *len as usize) }?;
        buffer.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        *len = bytes.len() as u32;
    }
    Some(0)
}

/// The value of a socket's integer option, or 0.
pub fn option(socket: usize, level: usize, name: usize) -> usize {
    let (mut value, mut len) = (0u32, 4u32);
    // SAFETY: the length is that of the value.
    unsafe { syscall!(nr::GETSOCKOPT, socket, level, name, &raw mut value, &raw mut len) };
    value as usize
}

/// [`SOCK_STREAM`], [`SOCK_DGRAM`] or another type, or 0 if the descriptor is not a socket.
pub fn socket_type(socket: usize) -> usize {
    const SO_TYPE: usize = 3;
    option(socket, SOL_SOCKET, SO_TYPE)
}
