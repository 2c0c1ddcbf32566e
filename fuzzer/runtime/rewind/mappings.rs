//! Undoes a run's mappings, and its changes to the program break, which is the end of the heap.

use crate::abi::PAGE;
use crate::arch::{self, Arguments, nr, syscall};
use crate::sys::{List, MAP_FIXED, MREMAP_MAYMOVE};
use core::ops::Range;

const MAX_MAPPINGS: usize = 1024;
/// The heap keeps this much from one run to the next, since clearing it costs less than faulting it in again.
const KEPT_HEAP: usize = 1 << 20;

pub struct Mappings {
    /// The start and end of each mapping that has been made since the checkpoint.
    made: List<(usize, usize)>,
    /// Where the heap ended at the checkpoint.
    first_break: usize,
    /// Where the program thinks that the heap ends.
    program_break: usize,
    /// Where the heap really ends.
    real_break: usize,
    /// The snapshot covers the heap up to here.
    lowest_real_break: usize,
}

fn pages(start: usize, len: usize) -> Range<usize> {
    start..start.saturating_add(len).checked_next_multiple_of(PAGE).unwrap_or(usize::MAX)
}

/// Returns the new break.
///
/// # Safety
/// Nothing may use the heap above `end`.
unsafe fn set_break(end: usize) -> usize {
    // SAFETY: passed on to the caller.
    unsafe { syscall!(nr::BRK, end) as usize }
}

fn current_break() -> usize {
    // SAFETY: the kernel refuses a break of 0, and changes nothing.
    unsafe { set_break(0) }
}

impl Mappings {
    pub fn new() -> Self {
        let end = current_break();
        Self {
            made: List::new(MAX_MAPPINGS),
            first_break: end,
            program_break: end,
            real_break: end,
            lowest_real_break: end,
        }
    }

    /// Makes what is there now part of the checkpoint.
    pub fn keep(&mut self) {
        self.made.clear();
        (self.first_break, self.lowest_real_break) = (self.program_break, self.real_break);
    }

    /// # Safety
    /// The run must be over.
    pub unsafe fn restore(&mut self) {
        while let Some((start, end)) = self.made.pop() {
            // SAFETY: the run that made the mapping is over.
            unsafe { syscall!(nr::MUNMAP, start, end - start) };
        }
        // SAFETY: passed on to the caller.
        unsafe { self.brk(self.first_break) };
    }

    /// Serves `brk`. Memory past the program's break is always zero, as new memory would be.
    ///
    /// # Safety
    /// `end` must be 0, or the program must have given up the heap above it.
    pub unsafe fn brk(&mut self, end: usize) -> usize {
        if end > self.real_break {
            // SAFETY: this only grows the heap.
            self.real_break = unsafe { set_break(end) };
        }
        if end > self.real_break || end == 0 {
            return self.program_break;
        }
        let kept = (end + KEPT_HEAP).next_multiple_of(PAGE).max(self.lowest_real_break);
        if self.real_break > kept {
            // SAFETY: the new break is above the program's.
            self.real_break = unsafe { set_break(kept) };
        }
        let dirty = end..self.program_break.min(self.real_break);
        // SAFETY: the range is in the heap, and the program has given it up.
        unsafe { (dirty.start as *mut u8).write_bytes(0, dirty.len()) };
        self.program_break = end;
        end
    }

    /// What has been mapped, and what the heap has grown by, since the checkpoint.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let heap = self.first_break..current_break();
        self.made.iter().map(|&(start, end)| start..end).chain([heap])
    }

    pub fn is_own(&self, start: usize, len: usize) -> bool {
        let range = pages(start, len);
        self.made.iter().any(|&(start, end)| start <= range.start && range.end <= end)
    }

    /// Makes a call on a mapping, if everything that the call changes is the run's own.
    ///
    /// # Safety
    /// The target must be making this call.
    pub unsafe fn call(&mut self, number: usize, arguments: &Arguments) -> Option<isize> {
        let [start, len, new_len, flags, ..] = *arguments;
        let is_new = number == nr::MMAP && flags & MAP_FIXED == 0;
        let has_room = self.made.len() + 2 <= MAX_MAPPINGS;
        if !has_room || !is_new && !self.is_own(start, len) || number == nr::MREMAP && flags > MREMAP_MAYMOVE {
            return None;
        }
        // SAFETY: the target's own call.
        let result = unsafe { arch::call(number, arguments) };
        if result >= 0 && matches!(number, nr::MUNMAP | nr::MREMAP) {
            self.forget(pages(start, len));
        }
        if result >= 0 && (is_new || number == nr::MREMAP) {
            let made = pages(result as usize, if is_new { len } else { new_len });
            self.made.push((made.start, made.end));
        }
        Some(result)
    }

    fn forget(&mut self, gone: Range<usize>) {
        let Some(index) = self.made.iter().position(|&(start, end)| (start..end).contains(&gone.start)) else { return };
        let (start, end) = self.made.swap_remove(index);
        for rest in [(start, gone.start), (gone.end, end)].into_iter().filter(|(start, end)| start < end) {
            self.made.push(rest);
        }
    }
}
