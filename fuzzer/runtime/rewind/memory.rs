//! Saves the writable memory, and puts it back.
//!
//! A small region is copied back whole, and a large region is left to [`pages`](super::pages).

use super::pages::Pages;
use super::{early, heap};
use crate::abi::PAGE;
use crate::objects;
use crate::sys::{self, AT_FDCWD, File, List, PROT_EXEC, PROT_READ, PROT_WRITE};
use core::ops::Range;

/// The size from which a region is large. Copying this much costs about as much as finding out which pages to copy.
const LARGE: usize = 48 << 10;
const MAX_COPIED: usize = 64 << 20;
const MAX_REGIONS: usize = 1 << 16;
const MAX_MAPS_TEXT: usize = 4 << 20;

#[derive(Clone, Copy)]
struct Region {
    start: usize,
    len: usize,
    copy: *const u8,
    /// The length of the copy. The rest of the region is zero.
    copy_len: usize,
}

// SAFETY: the copy is in the arena, which belongs to no one thread.
unsafe impl Send for Region {}

pub struct Snapshot {
    regions: List<Region>,
    large: Pages,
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
            large: Pages::new(),
            copies: sys::allocate(MAX_COPIED),
            used: 0,
            maps: sys::allocate(MAX_MAPS_TEXT),
        }
    }

    /// Saves the memory, and returns whether all of it could be saved. `stack` is the lowest address in use on the
    /// program's stack. `is_inside_main` says whether that stack has frames of the program's own.
    ///
    /// # Safety
    /// The process must have one thread, which is not running on the program's stack.
    pub unsafe fn take(&mut self, stack: usize, is_inside_main: bool) -> bool {
        self.regions.clear();
        self.large.forget();
        self.used = 0;
        let Some(file) = File::open(AT_FDCWD, c"/proc/self/maps", 0) else { return false };
        let maps = core::mem::take(&mut self.maps);
        let len = file.read_all(maps);
        let mut saved = len < maps.len();
        let (own, has_sanitizer) = (sys::arena(), objects::sanitizer().is_some());
        let fake_stack = (has_sanitizer && is_inside_main).then(heap::fake_stack).flatten();
        // SAFETY: each range is inside a mapping that the kernel has just listed, or is a block of the sanitizer's.
        unsafe {
            for mapping in maps[..len].split(|&byte| byte == b'\n').filter_map(parse) {
                let mut save = |part: Range<usize>| {
                    let range = part.start.max(mapping.range.start)..part.end.min(mapping.range.end);
                    saved &= range.is_empty() || self.save(range, &mapping);
                };
                if mapping.range.contains(&stack) {
                    let frames = stack..mapping.range.end;
                    saved &= (fake_stack.is_none() || self.copy(heap::shadow_of(&frames))) && self.copy(frames);
                } else if has_sanitizer {
                    // The sanitizer's mappings cannot be told from others, so only what is known to be the program's is
                    // saved.
                    objects::each_data_range(&mut save);
                    early::each_range(&mut save);
                    fake_stack.iter().flat_map(|range| [heap::shadow_of(range), range.clone()]).for_each(&mut save);
                } else {
                    save(0..own.start);
                    save(own.end..usize::MAX);
                }
            }
            heap::each_kept_range(|range| saved &= self.copy(range));
        }
        self.maps = maps;
        saved
    }

    /// # Safety
    /// The range must be inside the mapping, and nothing may be using it.
    unsafe fn save(&mut self, range: Range<usize>, mapping: &Mapping) -> bool {
        let pages = range.start.next_multiple_of(PAGE)..range.end / PAGE * PAGE;
        // SAFETY: passed on to the caller.
        unsafe {
            if pages.len() < LARGE {
                return self.copy(range);
            }
            self.copy(range.start..pages.start)
                && self.copy(pages.end..range.end)
                && self.large.save(pages, mapping.protection, mapping.is_anonymous)
        }
    }

    /// # Safety
    /// The range must be readable, and nothing may be changing it.
    unsafe fn copy(&mut self, range: Range<usize>) -> bool {
        // SAFETY: the range is mapped and readable.
        let live = unsafe { core::slice::from_raw_parts(range.start as *const u8, range.len()) };
        let zeros =
            live.rchunks(64).take_while(|chunk| chunk.iter().fold(0, |any, byte| any | byte) == 0).map(<[u8]>::len);
        let live = &live[..live.len() - zeros.sum::<usize>()];
        // The copy gets the same offset in a cache line as the original, which makes copying faster.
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

    /// Wherever the snapshot has `old` and memory now has `new`, makes `new` part of the snapshot.
    ///
    /// # Safety
    /// The saved memory must still be mapped.
    #[cfg(any(twin, clippy))]
    pub unsafe fn keep_change(&mut self, old: [u32; 2], new: [u32; 2]) {
        let small = self.regions.iter().map(|region| (region.start, region.copy, region.copy_len));
        for (start, copy, len) in small.chain(self.large.copies()) {
            for offset in (start.wrapping_neg() % 8..len.saturating_sub(7)).step_by(8) {
                let (copy, live) = (copy.wrapping_add(offset).cast::<[u32; 2]>(), (start + offset) as *const [u32; 2]);
                // SAFETY: both are aligned, and inside the region.
                unsafe {
                    if copy.read() == old && live.read() == new {
                        copy.cast_mut().write(new);
                    }
                }
            }
        }
    }

    /// # Safety
    /// The saved memory must still be mapped and writable. The run must be over, and this thread must be on another
    /// stack.
    pub unsafe fn restore(&mut self) {
        // SAFETY: passed on to the caller.
        unsafe { self.large.restore() };
        for &Region { start, len, copy, copy_len } in self.regions.iter() {
            // SAFETY: a run that unmaps or protects any of this escapes, and nothing is using it.
            unsafe {
                (start as *mut u8).copy_from_nonoverlapping(copy, copy_len);
                ((start + copy_len) as *mut u8).write_bytes(0, len - copy_len);
            }
        }
    }
}

/// Reads a line of `/proc/self/maps`, such as `7f00-7f10 rw-p 00000000 00:00 0`.
fn parse(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.split(|&byte| byte == b' ');
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    let protection = match fields.next()? {
        b"rw-p" => PROT_READ | PROT_WRITE,
        b"rwxp" => PROT_READ | PROT_WRITE | PROT_EXEC,
        _ => return None,
    };
    Some(Mapping { range, protection, is_anonymous: fields.nth(2)? == b"0" })
}
