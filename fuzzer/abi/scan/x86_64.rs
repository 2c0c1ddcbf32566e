//! The scan in SSE2 and AVX2. It is here, and not in the runtime's `arch`, because the engine runs it too.

use super::lines::{LINE, Line, Map, Scan, Summary, mix};
use core::arch::x86_64::*;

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
                        above = $or(above, $subtract(counters, load(map.max_counts.add(offset), part)));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::Hit;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    const EDGES: usize = 20 * LINE;

    #[repr(align(64))]
    #[derive(Clone)]
    struct Bytes([u8; EDGES]);

    fn run(scan: Scan, mut counters: Bytes, max_counts: &Bytes) -> (Summary, Vec<Hit>) {
        let map =
            Map { counters: counters.0.as_mut_ptr(), max_counts: max_counts.0.as_ptr(), first_edge: 4096, lines: 20 };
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
            let mut max_counts = counters.clone();
            for _ in 0..30 {
                max_counts.0[random.random_range(0..EDGES)] = random.random();
            }
            let (summary, hits) = run(best(), counters.clone(), &max_counts);
            let taken = counters.0.iter().enumerate().filter(|(_, count)| **count > 0);
            assert_eq!(hits, taken.map(|(edge, &count)| Hit::new(4096 + edge, count)).collect::<Vec<_>>());
            assert_eq!(summary.cost, counters.0.iter().map(|&count| u32::from(count)).sum::<u32>());
            assert_eq!(summary.new, counters.0.iter().zip(max_counts.0).any(|(&count, most)| count > most));
            assert_eq!((summary, hits), run(sse2, counters, &max_counts));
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
