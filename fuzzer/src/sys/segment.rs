//! System V shared memory, which is the kind that AFL++'s runtime expects.

use anyhow::{Context, Result};

/// A segment that goes away with the last process that has attached it.
pub struct Segment {
    id: i32,
    start: *mut u8,
    len: usize,
}

impl Segment {
    pub fn new(len: usize) -> Result<Self> {
        // SAFETY: the kernel picks an unused address. On Linux a removed segment can still be attached.
        unsafe {
            let id = nix::Error::result(libc::shmget(libc::IPC_PRIVATE, len, 0o600))
                .context("cannot make System V shared memory")?;
            let start = nix::Error::result(libc::shmat(id, std::ptr::null(), 0));
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            Ok(Self { id, start: start?.cast(), len })
        }
    }

    /// The number by which another process attaches the segment.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The start is aligned to a page.
    pub(super) fn as_raw(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.start, self.len)
    }

    /// Returns 0 for an index past the end.
    pub fn get(&self, index: usize) -> u8 {
        // SAFETY: the index is inside the segment.
        if index < self.len { unsafe { self.start.add(index).read_volatile() } } else { 0 }
    }

    /// Panics if the bytes do not fit.
    pub fn write(&mut self, start: usize, bytes: &[u8]) {
        assert!(start <= self.len && bytes.len() <= self.len - start);
        // SAFETY: the range is inside the segment.
        unsafe { self.start.add(start).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: nothing points into the segment any more.
        unsafe { libc::shmdt(self.start.cast()) };
    }
}
