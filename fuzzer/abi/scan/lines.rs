//! What a scan reads, and what it produces.

use crate::abi::records::Hit;

pub const LINE: usize = 64;

/// One object's counters, and the maximum counts for the same edges.
#[derive(Clone, Copy)]
pub struct Map {
    pub counters: *mut u8,
    pub max_counts: *const u8,
    pub first_edge: usize,
    pub lines: usize,
}

/// A line of counters that is not all zero.
#[derive(Clone, Copy)]
pub struct Line {
    pub(super) counters: *mut u8,
    pub(super) first_edge: usize,
    /// A bit for each counter that is not zero.
    pub(super) taken: u64,
}

#[derive(Default, Debug, PartialEq)]
pub struct Summary {
    pub new: bool,
    pub cost: u32,
    pub(super) hash: u64,
}

impl Summary {
    pub fn pattern(&self) -> u32 {
        (self.hash >> 32) as u32
    }
}

/// Adds a map to `summary`, writes its nonzero lines to `lines`, and returns how many there are.
///
/// Safety: the map's pointers must be aligned to and valid for its lines, and `lines` must have room for one more.
pub type Scan = unsafe fn(&Map, *mut Line, &mut Summary) -> usize;

#[inline]
pub(super) fn mix(taken: u64, first_edge: usize) -> u64 {
    let place = (first_edge as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let product = u128::from(taken ^ place) * 0xd6e8_feb8_6659_fd93;
    product as u64 ^ (product >> 64) as u64
}

impl Line {
    /// # Safety
    /// The line's counters must still be mapped.
    pub unsafe fn each_hit(&self, mut visit: impl FnMut(Hit)) {
        let mut taken = self.taken;
        while taken != 0 {
            let index = taken.trailing_zeros() as usize;
            // SAFETY: the index is inside the line.
            visit(Hit::new(self.first_edge + index, unsafe { self.counters.add(index).read() }));
            taken &= taken - 1;
        }
    }

    /// # Safety
    /// The line's counters must still be mapped.
    #[inline]
    pub unsafe fn clear(&self) {
        // SAFETY: passed on to the caller.
        unsafe { self.counters.cast::<[u8; LINE]>().write([0; LINE]) }
    }
}
