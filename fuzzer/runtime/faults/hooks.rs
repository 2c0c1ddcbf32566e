//! Sends calls of libc's functions, and the allocator's, through the runtime.
//!
//! Each function's first instructions make way for a jump. Unlike a symbol of the same name, that also catches stdio's
//! calls inside libc, other threads and children, and costs nothing in a campaign without faults.

use super::{IS_ARMED, descriptors, disk, memory, network, set_inside, transfers, waits};
use crate::abi::PAGE;
use crate::abi::faults::Function;
use crate::intercept::Arguments;
use crate::prologue::{self, MAX_READ, MAX_WRITTEN};
use crate::sys::{self, List, nr};
use crate::{IS_TWIN, objects, patch};
use core::arch::naked_asm;
use core::ffi::CStr;

const STUB: usize = 32;
const SPACE: usize = 4 * PAGE;

type Handler = fn(&Hooked) -> isize;

/// Functions that never fail here, but tell what the others need to know.
const WATCHED: [(&CStr, Handler); 21] = [
    (c"free", memory::free),
    (c"dup", descriptors::duplicate),
    (c"dup2", descriptors::duplicate),
    (c"dup3", descriptors::duplicate),
    (c"unlink", |call| disk::destroy(call, sys::AT_FDCWD as usize, call.arguments[0])),
    (c"unlinkat", |call| disk::destroy(call, call.arguments[0], call.arguments[1])),
    (c"socket", network::socket),
    (c"socketpair", network::socket_pair),
    (c"getsockopt", network::socket_option),
    (c"epoll_ctl", network::watch),
    (c"clock_nanosleep", waits::sleep),
    (c"poll", |call| waits::wait(call, call.arguments[2] as i32 >= 0)),
    (c"epoll_wait", |call| waits::wait(call, call.arguments[3] as i32 >= 0)),
    (c"epoll_pwait", |call| waits::wait(call, call.arguments[3] as i32 >= 0)),
    (c"ppoll", |call| waits::wait(call, call.arguments[2] != 0)),
    (c"select", |call| waits::wait(call, call.arguments[4] != 0)),
    (c"pselect", |call| waits::wait(call, call.arguments[4] != 0)),
    (c"pthread_cond_timedwait", |call| waits::wait(call, true)),
    (c"pthread_cond_clockwait", |call| waits::wait(call, true)),
    (c"sem_timedwait", |call| waits::wait(call, true)),
    (c"sem_clockwait", |call| waits::wait(call, true)),
];

/// A call, as [`enter`] leaves it on the stack.
#[repr(C)]
pub struct Hooked {
    pub arguments: Arguments,
    original: extern "C" fn(usize, usize, usize, usize, usize, usize) -> isize,
    /// Into the functions, and after those into [`WATCHED`].
    index: usize,
    pub frame_pointer: usize,
    pub return_address: usize,
}

impl Hooked {
    #[inline]
    pub fn function(&self) -> Function {
        Function::ALL[self.index.min(Function::ALL.len() - 1)]
    }

    pub fn descriptor(&self) -> i32 {
        self.arguments[0] as i32
    }

    /// The caller's, once the call has returned.
    pub fn stack_pointer(&self) -> usize {
        (&raw const self.return_address).addr() + 8
    }

    #[inline]
    pub fn pass(&self) -> isize {
        self.pass_with(self.arguments)
    }

    /// For a function that returns an `int`.
    pub fn pass_narrow(&self) -> isize {
        self.pass() as i32 as isize
    }

    #[inline]
    pub fn pass_with(&self, [a, b, c, d, e, f]: Arguments) -> isize {
        (self.original)(a, b, c, d, e, f)
    }
}

pub fn errno() -> &'static mut i32 {
    // SAFETY: it is this thread's own, and no caller holds on to it.
    unsafe { &mut *sys::__errno_location() }
}

pub fn fail(error: i32) -> isize {
    *errno() = error;
    -1
}

pub fn install() {
    let Some(libc) = objects::libc() else { return };
    let has_sanitizer = IS_TWIN && objects::defining(c"__interceptor_malloc").is_some();
    let (mut spaces, mut hooked) = (List::new(16), List::new(256));
    let mut hook = |address: Option<usize>, index: usize| {
        if let Some(address) = address.filter(|address| !hooked.contains(address)) {
            hooked.push(address);
            divert(address, index, &mut spaces);
        }
    };
    for &function in Function::ALL.iter().filter(|function| has_sanitizer || !function.is_only_a_sanitizers()) {
        // A sanitizer's own `write` goes on to libc's, and its `malloc` does not.
        let find = |name| if function.allocates() { objects::defining(name) } else { libc.symbol(name) };
        function.symbols().iter().for_each(|name| hook(find(name), function as usize));
    }
    hook(objects::defining(WATCHED[0].0).filter(|_| !IS_TWIN), Function::ALL.len());
    for (index, (name, _)) in WATCHED.iter().enumerate().skip(1) {
        hook(libc.symbol(name), Function::ALL.len() + index);
    }
}

/// `spaces` holds the next free address and the end of each block of room for code.
fn divert(address: usize, index: usize, spaces: &mut List<(usize, usize)>) -> Option<()> {
    let fits = |&(next, end): &(usize, usize)| next.abs_diff(address) < 1 << 30 && next + STUB + MAX_WRITTEN <= end;
    if !spaces.iter().any(fits) {
        spaces.push(space_near(address).map(|start| (start, start + SPACE))?);
    }
    let space = spaces.iter_mut().find(|space| fits(space))?;
    let stub = space.0;
    space.0 += STUB + MAX_WRITTEN;
    // SAFETY: more code or padding follows every function.
    let (len, moved) = prologue::relocate(unsafe { &*(address as *const [u8; MAX_READ]) }, address, stub + STUB)?;
    let parts: [&[u8]; 5] = [
        &[0x4c, 0x8d, 0x15, STUB as u8 - 7, 0, 0, 0], // lea r10, moved
        &[0x41, 0xbb],                                // mov r11d, index
        &(index as u32).to_le_bytes(),
        &[0xff, 0x25, 0, 0, 0, 0], // jmp [rip]
        &(enter as *const ()).addr().to_le_bytes(),
    ];
    let (mut code, mut entry) = ([0xcc; STUB + MAX_WRITTEN], [0xcc; MAX_READ]);
    code.iter_mut().zip(parts.into_iter().flatten()).for_each(|(to, from)| *to = *from);
    code[STUB..].copy_from_slice(&moved);
    entry[..prologue::JUMP_LEN].copy_from_slice(&prologue::jump(address, stub)?);
    // SAFETY: there is one thread, and the stub does what the moved instructions did.
    unsafe { (patch::write(stub, &code) && patch::write(address, &entry[..len])).then_some(()) }
}

/// Below the address, since the heap grows above an executable.
fn space_near(address: usize) -> Option<usize> {
    const PRIVATE_ANONYMOUS_UNLESS_TAKEN: usize = 0x10_0022;
    let mut places = (1..1024).map_while(|step| (address >> 20).checked_sub(step)).map(|megabyte| megabyte << 20);
    // SAFETY: the kernel refuses a place that is in use.
    places.find(|&place| unsafe { syscall!(nr::MMAP, place, SPACE, 0, PRIVATE_ANONYMOUS_UNLESS_TAKEN, -1i32, 0) } == place as isize)
}

/// Takes the original function in `r10` and its index in `r11`. Exceptions and cancellation unwind through it.
#[unsafe(naked)]
extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "cmp byte ptr [rip + {is_armed}], 0",
        "jne 2f",
        "jmp r10",
        "2: push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push r11; push r10; push r9; push r8; push rcx; push rdx; push rsi; push rdi",
        "mov rdi, rsp; and rsp, -16",
        "call {dispatch}",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        is_armed = sym IS_ARMED,
        dispatch = sym dispatch,
    )
}

extern "C" fn dispatch(call: &Hooked) -> isize {
    use Function::*;
    if set_inside(true) {
        return call.pass();
    }
    set_inside(false);
    let Some(function) = Function::ALL.get(call.index) else {
        return WATCHED[call.index - Function::ALL.len()].1(call);
    };
    match function {
        Mmap => memory::map(call),
        Open | OpenAt | Creat => disk::open(call),
        Mkdir | MkdirAt => disk::make_folder(call),
        Fallocate | PosixFallocate | Ftruncate => disk::resize(call),
        Fsync | Fdatasync => disk::sync(call),
        Close => disk::close(call),
        Rename | RenameAt => disk::rename(call),
        Read | Pread | Readv | Preadv | Recv | RecvFrom | RecvMsg => transfers::receive(call),
        Write | Pwrite | Writev | Pwritev | Send | SendTo | SendMsg => transfers::send(call),
        SendFile | CopyFileRange => disk::copy(call),
        Connect => network::connect(call),
        Accept | Accept4 => network::accept(call),
        GetAddrInfo | GetHostByName => network::look_up(call),
        _ => memory::allocate(call),
    }
}
