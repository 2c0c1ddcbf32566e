//! The runtime's own memory. It all lies in one arena, which rewinding leaves alone.

use super::file::File;
use super::flags::*;
use super::process::fail;
use crate::abi::PAGE;
use crate::arch::{nr, syscall};
use core::ops::{Deref, DerefMut, Range};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

/// The size of the arena, which takes only address space. It is limited because trampolines in the arena must be within
/// 2 GiB of libc.
const ARENA: usize = 768 << 20;
const READ_WRITE: usize = PROT_READ | PROT_WRITE;

/// The start of the arena. Its first word counts how many bytes have been given out, from the end downwards.
static START: AtomicPtr<AtomicUsize> = AtomicPtr::new(core::ptr::null_mut());

fn map(len: usize, protection: usize, flags: usize, descriptor: i32) -> Option<*mut u8> {
    // SAFETY: the kernel picks an unused address.
    let address = unsafe { syscall!(nr::MMAP, 0, len, protection, flags & !MAP_FIXED, descriptor, 0) };
    (address > 0).then_some(address as *mut u8)
}

fn out_of_memory() -> ! {
    fail(b"cannot map memory")
}

fn make_writable(start: usize, len: usize) {
    // SAFETY: allowing more access cannot invalidate a reference.
    if unsafe { syscall!(nr::MPROTECT, start, len, READ_WRITE) } != 0 {
        out_of_memory();
    }
}

/// The arena's first word. The arena is mapped on first use.
fn used() -> &'static AtomicUsize {
    if START.load(Acquire).is_null() {
        let new =
            map(ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1).unwrap_or_else(|| out_of_memory());
        make_writable(new.addr(), PAGE);
        // If another thread has come first, its arena is used, and this one only wastes address space.
        _ = START.compare_exchange(core::ptr::null_mut(), new.cast(), AcqRel, Acquire);
    }
    // SAFETY: the page is writable, and is never unmapped or given out.
    unsafe { &*START.load(Acquire) }
}

pub fn arena() -> Range<usize> {
    let start = core::ptr::from_ref(used()).addr();
    start..start + ARENA
}

/// Zeroed pages that take no room until they are touched, and are never freed.
pub fn allocate(len: usize) -> &'static mut [u8] {
    let pages = len.min(ARENA).next_multiple_of(PAGE);
    let total = used().fetch_add(pages, Relaxed) + pages;
    if total >= ARENA {
        out_of_memory();
    }
    let start = arena().end - total;
    make_writable(start, len);
    // SAFETY: the pages are writable, and the counter gives each of them out once.
    unsafe { core::slice::from_raw_parts_mut(start as *mut u8, len) }
}

/// Uninitialised room for `count` values.
fn allocate_for<T>(count: usize) -> *mut T {
    const { assert!(align_of::<T>() <= PAGE) };
    allocate(count.saturating_mul(size_of::<T>())).as_mut_ptr().cast()
}

/// Moves a value into the arena.
pub fn keep<T>(value: T) -> &'static mut T {
    let place = allocate_for::<T>(1);
    // SAFETY: the place is page-aligned, large enough and unused.
    unsafe {
        place.write(value);
        &mut *place
    }
}

pub fn map_shared(file: &File, len: usize) -> Option<*mut u8> {
    map(len, READ_WRITE, MAP_SHARED, file.0)
}

/// Zeroed memory outside the arena, which this process shares with the processes that it forks.
pub fn map_for_children(len: usize) -> *mut u8 {
    map(len, READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1).unwrap_or_else(|| out_of_memory())
}

/// Maps a whole file for reading.
///
/// # Safety
/// Nothing may change the file while the bytes are in use.
pub unsafe fn map_file(file: &File) -> Option<&'static [u8]> {
    let len = file.size();
    // SAFETY: the mapping is readable, and is never unmapped.
    map(len, PROT_READ, MAP_PRIVATE, file.0).map(|start| unsafe { core::slice::from_raw_parts(start, len) })
}

/// A vector in the arena, with a fixed capacity.
pub struct List<T> {
    start: *mut T,
    len: usize,
    capacity: usize,
}

// SAFETY: a list owns its items, as a `Vec` does.
unsafe impl<T: Send> Send for List<T> {}
// SAFETY: a shared list gives only shared references to its items.
unsafe impl<T: Sync> Sync for List<T> {}

impl<T: Copy> List<T> {
    pub fn new(capacity: usize) -> Self {
        Self { start: allocate_for(capacity), len: 0, capacity }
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
        // SAFETY: the first `len` items have been written.
        unsafe { core::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the first `len` items have been written.
        unsafe { core::slice::from_raw_parts_mut(self.start, self.len) }
    }
}
