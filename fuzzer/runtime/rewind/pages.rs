//! Restores large regions, at a cost that depends only on how many pages the runs write to.
//!
//! Each region becomes a private mapping of a saved copy, so the first write to a page faults and gives the process its
//! own page. The written pages are listed and restored in place, so the next run writes to them without a fault. The
//! list can therefore have grown only if the process has had a page fault, which one cheap system call reveals.

use super::files::set_aside;
use crate::abi::PAGE;
use crate::arch::{nr, syscall};
use crate::sys::{self, AT_FDCWD, File, List, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, Usage};
use core::ops::Range;

const MAX_REGIONS: usize = 1 << 12;
const MAX_WRITTEN: usize = 1 << 13;
/// Listing the pages of a region larger than this costs more than faulting them in again, so its pages are dropped
/// after each run.
const MAX_LISTED: usize = 32 << 20;
/// After this many runs all written pages are dropped, so that pages which runs no longer write to are no longer
/// copied.
const RUNS_PER_LIST: u32 = 256;
/// Bits of an entry in the kernel's page map.
const PRESENT_OR_SWAPPED: u64 = 3 << 62;
const OF_A_FILE: u64 = 1 << 61;
const MADV_DONTNEED: usize = 4;
const MADV_NOHUGEPAGE: usize = 15;

#[derive(Clone, Copy)]
struct Region {
    start: usize,
    len: usize,
    /// The saved contents, or null if they are all zero.
    copy: *const u8,
}

// SAFETY: the copy is a mapping that belongs to no one thread.
unsafe impl Send for Region {}

pub struct Pages {
    regions: List<Region>,
    /// The pages that have been written to, each as a region of its own.
    written: List<Region>,
    /// How many pages the first run after the last drop wrote to.
    first_written: usize,
    runs: u32,
    faults: u64,
    page_map: Option<File>,
}

impl Pages {
    pub fn new() -> Self {
        Self {
            regions: List::new(MAX_REGIONS),
            written: List::new(MAX_WRITTEN),
            first_written: 0,
            runs: 0,
            faults: 0,
            page_map: File::open(AT_FDCWD, c"/proc/self/pagemap", 0).and_then(|file| set_aside(file.0)),
        }
    }

    pub fn forget(&mut self) {
        while let Some(Region { len, copy, .. }) = self.regions.pop() {
            if !copy.is_null() {
                // SAFETY: only this module knows of the copy.
                unsafe { syscall!(nr::MUNMAP, copy, len) };
            }
        }
        self.written.clear();
        (self.runs, self.faults) = (0, 0);
    }

    /// Replaces these pages with a private mapping of a file that has their contents. Returns whether that worked.
    ///
    /// # Safety
    /// The pages must be a private mapping with this protection, and nothing may be using them.
    pub unsafe fn save(&mut self, pages: Range<usize>, protection: usize, is_anonymous: bool) -> bool {
        const FLAGS: usize = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
        // SAFETY: the name is a C string, the pages are readable, and the new mapping has their contents.
        unsafe {
            let file = File(syscall!(nr::MEMFD_CREATE, c"snapshot".as_ptr(), 1) as i32);
            let mut is_whole = syscall!(nr::FTRUNCATE, file.0, pages.len()) == 0;
            let mut is_blank = true;
            let mut write = |run: Range<usize>| {
                is_blank = false;
                is_whole &=
                    syscall!(nr::PWRITE64, file.0, run.start, run.len(), run.start - pages.start) == run.len() as isize;
            };
            // An anonymous page that was never touched is zero, as the file is.
            if !is_anonymous || !each_own_run(&self.page_map, pages.clone(), &mut write) {
                write(pages.clone());
            }
            let region = Region { start: pages.start, len: pages.len(), copy: core::ptr::null() };
            if is_blank {
                // With huge pages, the kernel could make pages writable in the background, and a write would then cause
                // no fault.
                syscall!(nr::MADVISE, pages.start, pages.len(), MADV_NOHUGEPAGE);
                return self.regions.push(region);
            }
            is_whole
                && syscall!(nr::MMAP, pages.start, pages.len(), protection, FLAGS, file.0, 0) > 0
                && sys::map_shared(&file, pages.len()).is_some_and(|copy| self.regions.push(Region { copy, ..region }))
        }
    }

    /// The saved contents of each region that is not blank, with where they go.
    #[cfg(any(twin, clippy))]
    pub fn copies(&self) -> impl Iterator<Item = (usize, *const u8, usize)> {
        self.regions
            .iter()
            .filter(|region| !region.copy.is_null() && region.len <= MAX_LISTED)
            .map(|region| (region.start, region.copy, region.len))
    }

    /// # Safety
    /// As for [`Snapshot::restore`](super::memory::Snapshot::restore).
    pub unsafe fn restore(&mut self) {
        if self.regions.is_empty() {
            return;
        }
        let faults = Usage::own().faults();
        let is_listed = core::mem::replace(&mut self.faults, faults) == faults || self.list_written();
        if self.runs == 0 {
            self.first_written = self.written.len();
        }
        self.runs += 1;
        let drops_all = !is_listed || self.runs >= RUNS_PER_LIST || self.written.len() > 8 * self.first_written + 64;
        if drops_all {
            self.written.clear();
            (self.runs, self.faults) = (0, 0);
        }
        // SAFETY: a run that unmaps or protects any of this escapes, and nothing is using it.
        unsafe {
            for region in self.regions.iter().filter(|region| drops_all || region.len > MAX_LISTED) {
                syscall!(nr::MADVISE, region.start, region.len, MADV_DONTNEED);
            }
            for &Region { start, len, copy } in self.written.iter() {
                match copy.is_null() {
                    true => (start as *mut u8).write_bytes(0, len),
                    false => (start as *mut u8).copy_from_nonoverlapping(copy, len),
                }
            }
        }
    }

    /// Lists the pages that have been written to. Returns whether the list is complete.
    fn list_written(&mut self) -> bool {
        self.written.clear();
        let mut listed = self.regions.iter().filter(|region| region.len <= MAX_LISTED);
        let was_read = listed.all(|region| {
            each_own_run(&self.page_map, region.start..region.start + region.len, &mut |run| {
                for start in run.step_by(PAGE) {
                    let offset = if region.copy.is_null() { 0 } else { start - region.start };
                    self.written.push(Region { start, len: PAGE, copy: region.copy.wrapping_add(offset) });
                }
            })
        });
        was_read && !self.written.is_full()
    }
}

/// Visits each stretch of pages that the process does not share with a file. Returns false if the kernel would not say
/// which they are.
fn each_own_run(page_map: &Option<File>, pages: Range<usize>, visit: &mut dyn FnMut(Range<usize>)) -> bool {
    let is_own = |entry: &u64| entry & PRESENT_OR_SWAPPED != 0 && entry & OF_A_FILE == 0;
    let mut entries = [0u64; 512];
    pages.clone().step_by(entries.len() * PAGE).all(|mut at| {
        let entries = &mut entries[..512.min((pages.end - at) / PAGE)];
        let len = size_of_val(entries);
        // SAFETY: the buffer is writable for its length.
        let read = |file: &File| unsafe { syscall!(nr::PREAD64, file.0, entries.as_mut_ptr(), len, at / PAGE * 8) };
        if page_map.as_ref().map(read) != Some(len as isize) {
            return false;
        }
        for run in entries.chunk_by(|a, b| is_own(a) == is_own(b)) {
            if is_own(&run[0]) {
                visit(at..at + run.len() * PAGE);
            }
            at += run.len() * PAGE;
        }
        true
    })
}
