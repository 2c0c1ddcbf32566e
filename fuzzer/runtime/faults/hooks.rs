//! Sends the calls of libc's functions, and of the allocator's, through the runtime.
//!
//! The first instructions of each function are replaced by a jump. Unlike defining a symbol of the same name, that also
//! catches the calls that stdio makes inside libc, and it costs nothing in a campaign without faults.

use super::call::Hooked;
use super::run::{IS_ARMED, set_inside};
use super::{disk, io, memory, network, waits};
use crate::abi::PAGE;
use crate::abi::faults::Function;
use crate::arch::code::{Hook, REACH};
use crate::arch::{self, nr, syscall};
use crate::sys::{List, MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_NONE};
use crate::variant::IS_TWIN;
use crate::{objects, patch};
use core::ffi::CStr;

/// The size of each block of room for stubs.
const SPACE: usize = 4 * PAGE;

type Handler = unsafe fn(&Hooked) -> isize;

/// Functions that are never made to fail, but whose calls the other handlers need to know about. A hook's index counts
/// through [`Function::ALL`], and then through this table.
const WATCHED: [(&CStr, Handler); 21] = [
    (c"free", memory::free),
    (c"dup", disk::duplicate),
    (c"dup2", disk::duplicate),
    (c"dup3", disk::duplicate),
    (c"unlink", disk::unlink),
    (c"unlinkat", disk::unlink_at),
    (c"socket", network::socket),
    (c"socketpair", network::socket_pair),
    (c"getsockopt", network::socket_option),
    (c"epoll_ctl", network::watch),
    (c"clock_nanosleep", waits::sleep),
    (c"poll", waits::with_milliseconds::<2>),
    (c"epoll_wait", waits::with_milliseconds::<3>),
    (c"epoll_pwait", waits::with_milliseconds::<3>),
    (c"ppoll", waits::with_optional_limit::<2>),
    (c"select", waits::with_optional_limit::<4>),
    (c"pselect", waits::with_optional_limit::<4>),
    (c"pthread_cond_timedwait", waits::with_limit),
    (c"pthread_cond_clockwait", waits::with_limit),
    (c"sem_timedwait", waits::with_limit),
    (c"sem_clockwait", waits::with_limit),
];

/// # Safety
/// The process must have one thread.
pub unsafe fn install() {
    let Some(libc) = objects::libc() else { return };
    let has_sanitizer = IS_TWIN && objects::defining(c"__interceptor_malloc").is_some();
    let (mut spaces, mut hooked) = (List::new(16), List::new(256));
    let mut hook = |address: Option<usize>, index: usize| {
        if let Some(address) = address.filter(|address| !hooked.contains(address)) {
            hooked.push(address);
            // SAFETY: the address is that of the function with this index, and there is one thread.
            unsafe { divert(address, index, &mut spaces) };
        }
    };
    for &function in Function::ALL.iter().filter(|function| has_sanitizer || !function.is_only_a_sanitizers()) {
        // A sanitizer's `write` goes on to libc's, but its `malloc` does not. So an allocating function is hooked in
        // whichever object defines it first.
        let find = |name| if function.allocates() { objects::defining(name) } else { libc.symbol(name) };
        function.symbols().iter().for_each(|name| hook(find(name), function as usize));
    }
    hook(objects::defining(WATCHED[0].0).filter(|_| !IS_TWIN), Function::ALL.len());
    for (index, (name, _)) in WATCHED.iter().enumerate().skip(1) {
        hook(libc.symbol(name), Function::ALL.len() + index);
    }
}

/// Hooks one function. `spaces` holds the start and end of the free part of each block of room for stubs.
///
/// # Safety
/// `address` must be that of the function with this index, and the process must have one thread.
unsafe fn divert(address: usize, index: usize, spaces: &mut List<(usize, usize)>) -> Option<()> {
    let fits = |&(next, end): &(usize, usize)| next.abs_diff(address) < REACH && next + Hook::STUB_LEN <= end;
    if !spaces.iter().any(fits) {
        spaces.push(space_near(address).map(|start| (start, start + SPACE))?);
    }
    let (next, _) = spaces.iter_mut().find(|space| fits(space))?;
    let stub = core::mem::replace(next, *next + Hook::STUB_LEN);
    // SAFETY: passed on to the caller. The stub does what the instructions that it replaces did.
    unsafe {
        let hook = Hook::new(address, stub, index, (enter as *const ()).addr())?;
        (patch::write(stub, &hook.stub) && patch::write(address, hook.start())).then_some(())
    }
}

/// Maps a block of room for stubs. It goes below the address, because the heap grows above an executable.
fn space_near(address: usize) -> Option<usize> {
    const FLAGS: usize = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    let mut places = (1..1024).map_while(|step| (address >> 20).checked_sub(step)).map(|megabyte| megabyte << 20);
    // SAFETY: the kernel refuses a place that is in use.
    places.find(|&place| unsafe { syscall!(nr::MMAP, place, SPACE, PROT_NONE, FLAGS, -1i32, 0) } == place as isize)
}

/// # Safety
/// Only a hook's stub may jump here.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    arch::enter_hook!(IS_ARMED, dispatch)
}

/// # Safety
/// `call` must not have been passed on.
unsafe extern "C" fn dispatch(call: &Hooked) -> isize {
    use Function::*;
    if set_inside(true) {
        // SAFETY: passed on to the caller.
        return unsafe { call.pass() };
    }
    set_inside(false);
    let Some(function) = Function::ALL.get(call.index) else {
        // SAFETY: the table pairs each function with its handler.
        return unsafe { WATCHED[call.index - Function::ALL.len()].1(call) };
    };
    // SAFETY: each handler gets the calls that it is for.
    unsafe {
        match function {
            Mmap => memory::map(call),
            Open | OpenAt | Creat => disk::open(call),
            Mkdir | MkdirAt => disk::make_folder(call),
            Fallocate | PosixFallocate | Ftruncate => disk::resize(call),
            Fsync | Fdatasync => disk::sync(call),
            Close => disk::close(call),
            Rename | RenameAt => disk::rename(call),
            Read | Pread | Readv | Preadv | Recv | RecvFrom | RecvMsg => io::receive(call),
            Write | Pwrite | Writev | Pwritev | Send | SendTo | SendMsg => io::send(call),
            SendFile | CopyFileRange => disk::copy(call),
            Connect => network::connect(call),
            Accept | Accept4 => network::accept(call),
            GetAddrInfo | GetHostByName => network::look_up(call),
            _ => memory::allocate(call),
        }
    }
}
