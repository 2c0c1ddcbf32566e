//! Saves the writable memory, and puts it back.
//!
//! A small region is copied back whole. A large one is mapped privately from a saved copy, so that dropping its pages
//! restores it, at a cost that follows what the run touched and not its size.

use super::heap;
use crate::abi::PAGE;
use crate::objects;
use crate::sys::{self, AT_FDCWD, File, List, nr};
use core::ops::Range;

/// Copying this much costs about as much as a few page faults.
const LARGE: usize = 384 << 10;
const MAX_COPIED: usize = 64 << 20;
const MAX_REGIONS: usize = 1 << 16;
const MAX_MAPS_TEXT: usize = 4 << 20;

#[derive(Clone, Copy)]
struct Region {
    start: usize,
    len: usize,
    /// Null for a large region.
    copy: *const u8,
    /// The bytes after this many are zero.
    copy_len: usize,
}

pub struct Snapshot {
    regions: List<Region>,
    copies: &'static mut [u8],
    used: usize,
    maps: &'static mut [u8],
}

/// A private, writable mapping.
struct Mapping {
    range: Range<usize>,
    is_anonymous: bool,
    protection: usize,
}

impl Snapshot {
    pub fn new() -> Self {
        Self {
            regions: List::new(MAX_REGIONS),
            copies: sys::allocate(MAX_COPIED),
            used: 0,
            maps: sys::allocate(MAX_MAPS_TEXT),
        }
    }

    /// `stack` is the lowest address in use on the program's stack. Returns whether everything could be saved.
    pub fn take(&mut self, stack: usize) -> bool {
        self.regions.clear();
        self.used = 0;
        let Some(file) = File::open(AT_FDCWD, c"/proc/self/maps", 0) else { return false };
        let maps = core::mem::take(&mut self.maps);
        let len = file.read_all(maps);
        let mut saved = len < maps.len();
        let (own, has_sanitizer) = (sys::arena(), objects::sanitizer().is_some());
        for mapping in maps[..len].split(|&byte| byte == b'\n').filter_map(parse) {
            let mut save = |part: Range<usize>| {
                let range = part.start.max(mapping.range.start)..part.end.min(mapping.range.end);
                saved &= range.is_empty() || self.save(range, &mapping);
            };
            if mapping.range.contains(&stack) {
                saved &= self.copy(stack..mapping.range.end);
            } else if has_sanitizer {
                // Its mappings cannot be told from others, so only what is known to be the program's is saved.
                objects::each_data_range(&mut save);
            } else {
                save(0..own.start);
                save(own.end..usize::MAX);
            }
        }
        heap::each_kept_range(|range| saved &= self.copy(range));
        self.maps = maps;
        saved
    }

    fn save(&mut self, range: Range<usize>, mapping: &Mapping) -> bool {
        let pages = range.start.next_multiple_of(PAGE)..range.end / PAGE * PAGE;
        if pages.len() < LARGE {
            return self.copy(range);
        }
        let region = Region { start: pages.start, len: pages.len(), copy: core::ptr::null(), copy_len: 0 };
        self.copy(range.start..pages.start)
            && self.copy(pages.end..range.end)
            && back_with_copy(pages, mapping).is_some()
            && self.regions.push(region)
    }

    fn copy(&mut self, range: Range<usize>) -> bool {
        // SAFETY: the range is mapped and readable.
        let live = unsafe { core::slice::from_raw_parts(range.start as *const u8, range.len()) };
        let zeros =
            live.rchunks(64).take_while(|chunk| chunk.iter().fold(0, |any, byte| any | byte) == 0).map(<[u8]>::len);
        let live = &live[..live.len() - zeros.sum::<usize>()];
        // With the same place in a cache line, the copy is faster.
        self.used = self.used.next_multiple_of(64) + range.start % 64;
        let Some(copy) = self.copies.get_mut(self.used..self.used + live.len()) else { return false };
        copy.copy_from_slice(live);
        self.used += live.len();
        range.is_empty()
            || self.regions.push(Region {
                start: range.start,
                len: range.len(),
                copy: copy.as_ptr(),
                copy_len: live.len(),
            })
    }

    /// Where the copy has `old` and memory now has `new`, makes `new` part of the snapshot.
    #[cfg(any(twin, clippy))]
    pub fn keep_change(&mut self, old: [u32; 2], new: [u32; 2]) {
        for region in self.regions.iter().filter(|region| !region.copy.is_null()) {
            for offset in (region.start.wrapping_neg() % 8..region.copy_len.saturating_sub(7)).step_by(8) {
                let (copy, live) =
                    (region.copy.wrapping_add(offset).cast::<[u32; 2]>(), (region.start + offset) as *const [u32; 2]);
                // SAFETY: both are aligned, and inside the region.
                unsafe {
                    if copy.read() == old && live.read() == new {
                        copy.cast_mut().write(new);
                    }
                }
            }
        }
    }

    pub fn restore(&self) {
        const MADV_DONTNEED: usize = 4;
        for &Region { start, len, copy, copy_len } in self.regions.iter() {
            // SAFETY: a run that unmaps or protects any of this escapes, and nothing is using it.
            unsafe {
                if copy.is_null() {
                    syscall!(nr::MADVISE, start, len, MADV_DONTNEED);
                } else {
                    (start as *mut u8).copy_from_nonoverlapping(copy, copy_len);
                    ((start + copy_len) as *mut u8).write_bytes(0, len - copy_len);
                }
            }
        }
    }
}

/// From a line such as `7f00-7f10 rw-p 00000000 00:00 0`.
fn parse(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.split(|&byte| byte == b' ');
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    let protection = match fields.next()? {
        b"rw-p" => 3,
        b"rwxp" => 7,
        _ => return None,
    };
    Some(Mapping { range, protection, is_anonymous: fields.nth(2)? == b"0" })
}

/// Replaces these pages with a private mapping of a file that holds what they do.
fn back_with_copy(pages: Range<usize>, mapping: &Mapping) -> Option<()> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const PRIVATE_FIXED_NORESERVE: usize = 0x4012;
    let page_map = File::open(AT_FDCWD, c"/proc/self/pagemap", 0).filter(|_| mapping.is_anonymous);
    // SAFETY: the name is a C string, the pages are readable, and the new mapping has their contents.
    unsafe {
        let file = File(syscall!(nr::MEMFD_CREATE, c"snapshot".as_ptr(), 1) as i32);
        let mut is_whole = syscall!(nr::FTRUNCATE, file.0, pages.len()) == 0;
        let mut is_blank = true;
        for start in pages.clone().step_by(512 * PAGE) {
            // An anonymous page that was never touched is zero, as the file is.
            let mut entries = [PRESENT_OR_SWAPPED; 512];
            let entries = &mut entries[..512.min((pages.end - start) / PAGE)];
            if let Some(page_map) = &page_map {
                syscall!(nr::PREAD, page_map.0, entries.as_mut_ptr(), size_of_val(entries), start / PAGE * 8);
            }
            let mut at = start;
            for run in entries.chunk_by(|a, b| (a & PRESENT_OR_SWAPPED == 0) == (b & PRESENT_OR_SWAPPED == 0)) {
                let len = run.len() * PAGE;
                if run[0] & PRESENT_OR_SWAPPED != 0 {
                    is_blank = false;
                    is_whole &= syscall!(nr::PWRITE, file.0, at, len, at - pages.start) == len as isize;
                }
                at += len;
            }
        }
        let remap =
            || syscall!(nr::MMAP, pages.start, pages.len(), mapping.protection, PRIVATE_FIXED_NORESERVE, file.0, 0) > 0;
        (is_blank || is_whole && remap()).then_some(())
    }
}
