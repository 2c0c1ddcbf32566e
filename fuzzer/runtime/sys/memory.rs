//! The runtime's own memory. It all lies in one arena, which rewinding leaves alone.

use super::{File, Global, fail, nr};
use crate::abi::PAGE;
use core::ops::{Deref, DerefMut, Range};

/// Address space only. Trampolines in it have to be within 2 GiB of libc.
const ARENA: usize = 768 << 20;
const READ_WRITE: usize = 3;

/// The arena's first word counts how much of it has been given out.
static START: Global<*mut usize> = Global::new(core::ptr::null_mut());

fn map(len: usize, protection: usize, flags: usize, descriptor: i32) -> Option<*mut u8> {
    // SAFETY: the kernel picks an unused address.
    let address = unsafe { syscall!(nr::MMAP, 0, len, protection, flags, descriptor, 0) };
    (address > 0).then_some(address as *mut u8)
}

pub fn arena() -> Range<usize> {
    // SAFETY: only written by the first allocation.
    let start = unsafe { START.get().addr() };
    start..start + ARENA
}

/// Zeroed pages that take no room until they are touched, and are never freed.
pub fn allocate(len: usize) -> &'static mut [u8] {
    const PRIVATE_ANONYMOUS_NORESERVE: usize = 0x4022;
    // SAFETY: one thread allocates at a time, and each part of the arena is given out once.
    unsafe {
        let start = START.get();
        let open = |address: usize, len: usize| syscall!(nr::MPROTECT, address, len, READ_WRITE) == 0;
        if start.is_null() {
            let arena = map(ARENA, 0, PRIVATE_ANONYMOUS_NORESERVE, -1).filter(|arena| open(arena.addr(), PAGE));
            *start = arena.unwrap_or_else(|| fail(b"cannot map memory")).cast();
        }
        **start += len.next_multiple_of(PAGE);
        if **start >= ARENA || !open(arena().end - **start, len) {
            fail(b"cannot map memory");
        }
        core::slice::from_raw_parts_mut((arena().end - **start) as *mut u8, len)
    }
}

/// Moves a value into the arena.
pub fn keep<T>(value: T) -> &'static mut T {
    let place = allocate(size_of::<T>()).as_mut_ptr().cast::<T>();
    // SAFETY: the place is page-aligned, large enough and unused.
    unsafe {
        place.write(value);
        &mut *place
    }
}

pub fn map_shared(file: &File, len: usize) -> Option<*mut u8> {
    map(len, READ_WRITE, 1, file.0)
}

pub fn map_file(file: &File) -> Option<&'static [u8]> {
    let len = file.size();
    // SAFETY: the mapping is readable, and is never unmapped.
    map(len, 1, 2, file.0).map(|start| unsafe { core::slice::from_raw_parts(start, len) })
}

/// A vector in the arena, which never grows.
pub struct List<T> {
    start: *mut T,
    len: usize,
    capacity: usize,
}

impl<T: Copy> List<T> {
    pub fn new(capacity: usize) -> Self {
        Self { start: allocate(capacity * size_of::<T>()).as_mut_ptr().cast(), len: 0, capacity }
    }

    pub fn is_full(&self) -> bool {
        self.len >= self.capacity
    }

    /// Returns whether there was room.
    #[inline]
    pub fn push(&mut self, item: T) -> bool {
        let len = self.len;
        if len < self.capacity {
            // SAFETY: the place is inside the allocation.
            unsafe { self.start.add(len).write(item) };
            self.len = len + 1;
        }
        len < self.capacity
    }

    pub fn pop(&mut self) -> Option<T> {
        let last = *self.last()?;
        self.len -= 1;
        Some(last)
    }

    pub fn swap_remove(&mut self, index: usize) -> T {
        let (item, last) = (self[index], self.len - 1);
        self.swap(index, last);
        self.len = last;
        item
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: this many have been written.
        unsafe { core::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: this many have been written.
        unsafe { core::slice::from_raw_parts_mut(self.start, self.len) }
    }
}
