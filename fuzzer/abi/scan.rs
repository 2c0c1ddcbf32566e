//! The one pass over the edge counters that follows each run.
//!
//! Counters are read in lines of 64. Most lines are zero, so a first loop lists the others without a branch, and
//! everything else looks only at that list.

use super::Hit;
use core::arch::x86_64::*;

pub const LINE: usize = 64;

/// One object's counters, and the ceilings that belong to them.
#[derive(Clone, Copy)]
pub struct Map {
    pub counters: *mut u8,
    pub ceilings: *const u8,
    pub first_edge: usize,
    pub lines: usize,
}

/// A line that is not all zero.
#[derive(Clone, Copy)]
pub struct Line {
    counters: *mut u8,
    first_edge: usize,
    taken: u64,
}

#[derive(Default, Debug, PartialEq)]
pub struct Summary {
    pub new: bool,
    pub cost: u32,
    hash: u64,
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

/// The fastest scan that this processor can run.
pub fn best() -> Scan {
    const OS_SAVES_REGISTERS: u32 = 1 << 27;
    const AVX2: u32 = 1 << 5;
    // SAFETY: `xgetbv` exists when the first test passes.
    let usable = __cpuid(1).ecx & OS_SAVES_REGISTERS != 0 && unsafe { _xgetbv(0) } & 6 == 6;
    if usable && __cpuid_count(7, 0).ebx & AVX2 != 0 { avx2 } else { sse2 }
}

macro_rules! scan_with {
    ($name:ident, $feature:literal, $vector:ty, $zero:ident, $or:ident, $equal:ident, $mask:ident, $subtract:ident, $sum:ident, $add:ident) => {
        #[target_feature(enable = $feature)]
        unsafe fn $name(map: &Map, lines: *mut Line, summary: &mut Summary) -> usize {
            const WIDTH: usize = size_of::<$vector>();
            const ALL: u64 = (1 << WIDTH) - 1;
            let zero = $zero();
            let nonzero = |vector| !($mask($equal(vector, zero)) as u32 as u64) & ALL;
            // SAFETY: the caller vouches for every line of the map, and for the room in `lines`.
            unsafe {
                let load = |start: *const u8, part: usize| start.cast::<$vector>().add(part).read();
                let mut count = 0;
                for line in 0..map.lines {
                    let counters = map.counters.add(line * LINE);
                    let any = (1..LINE / WIDTH).fold(load(counters, 0), |any, part| $or(any, load(counters, part)));
                    (*lines.add(count)).counters = counters;
                    count += usize::from(nonzero(any) != 0);
                }
                let (mut above, mut sums) = (zero, zero);
                for line in core::slice::from_raw_parts_mut(lines, count) {
                    let offset = line.counters.offset_from_unsigned(map.counters);
                    let mut taken = 0;
                    for part in 0..LINE / WIDTH {
                        let counters = load(line.counters, part);
                        taken |= nonzero(counters) << (part * WIDTH);
                        above = $or(above, $subtract(counters, load(map.ceilings.add(offset), part)));
                        sums = $add(sums, $sum(counters, zero));
                    }
                    (line.first_edge, line.taken) = (map.first_edge + offset, taken);
                    summary.hash = summary.hash.wrapping_add(mix(taken, line.first_edge));
                }
                summary.new |= nonzero(above) != 0;
                let sums: [u64; WIDTH / 8] = core::mem::transmute(sums);
                summary.cost = summary.cost.saturating_add(sums.iter().sum::<u64>() as u32);
                count
            }
        }
    };
}

#[rustfmt::skip]
scan_with!(sse2, "sse2", __m128i, _mm_setzero_si128, _mm_or_si128, _mm_cmpeq_epi8, _mm_movemask_epi8, _mm_subs_epu8, _mm_sad_epu8, _mm_add_epi64);
#[rustfmt::skip]
scan_with!(avx2, "avx2", __m256i, _mm256_setzero_si256, _mm256_or_si256, _mm256_cmpeq_epi8, _mm256_movemask_epi8, _mm256_subs_epu8, _mm256_sad_epu8, _mm256_add_epi64);

#[inline]
fn mix(taken: u64, first_edge: usize) -> u64 {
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

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    const EDGES: usize = 20 * LINE;

    #[repr(align(64))]
    #[derive(Clone)]
    struct Bytes([u8; EDGES]);

    fn run(scan: Scan, mut counters: Bytes, ceilings: &Bytes) -> (Summary, Vec<Hit>) {
        let map = Map { counters: counters.0.as_mut_ptr(), ceilings: ceilings.0.as_ptr(), first_edge: 4096, lines: 20 };
        let mut lines = [Line { counters: map.counters, first_edge: 0, taken: 0 }; 21];
        let (mut summary, mut hits) = (Summary::default(), Vec::new());
        // SAFETY: the arrays have the sizes that the map states.
        unsafe {
            let count = scan(&map, lines.as_mut_ptr(), &mut summary);
            for line in &lines[..count] {
                line.each_hit(|hit| hits.push(hit));
                line.clear();
            }
        }
        assert_eq!(counters.0, [0; EDGES]);
        (summary, hits)
    }

    #[test]
    fn every_instruction_set_agrees_with_a_plain_loop() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let mut counters = Bytes([0; EDGES]);
            for _ in 0..random.random_range(0..40) {
                counters.0[random.random_range(0..EDGES)] = random.random();
            }
            let mut ceilings = counters.clone();
            for _ in 0..30 {
                ceilings.0[random.random_range(0..EDGES)] = random.random();
            }
            let (summary, hits) = run(best(), counters.clone(), &ceilings);
            let taken = counters.0.iter().enumerate().filter(|(_, count)| **count > 0);
            assert_eq!(hits, taken.map(|(edge, &count)| Hit::new(4096 + edge, count)).collect::<Vec<_>>());
            assert_eq!(summary.cost, counters.0.iter().map(|&count| u32::from(count)).sum::<u32>());
            assert_eq!(summary.new, counters.0.iter().zip(ceilings.0).any(|(&count, ceiling)| count > ceiling));
            assert_eq!((summary, hits), run(sse2, counters, &ceilings));
        }
    }

    #[test]
    fn the_pattern_follows_the_set_of_edges_and_not_their_counts() {
        let pattern = |edge: usize, count: u8| {
            let mut counters = Bytes([0; EDGES]);
            counters.0[edge] = count;
            run(best(), counters, &Bytes([0; EDGES])).0.pattern()
        };
        assert_eq!(pattern(7, 1), pattern(7, 200));
        assert_eq!((0..EDGES).map(|edge| pattern(edge, 1)).collect::<std::collections::HashSet<_>>().len(), EDGES);
    }
}
