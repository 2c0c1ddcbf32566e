//! The log of a run's comparisons.

#![cfg_attr(not(twin), allow(dead_code, reason = "only the twin's hooks add to the log"))]

use crate::abi::{Comparison, MAX_COMPARISONS, batch};
use crate::engine::{self, header, shared};
use crate::sys;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

/// How many distinct pairs of operands one site may add, so that a loop cannot fill the log.
const MAX_PER_SITE: u64 = 48;

static LOGGING: AtomicBool = AtomicBool::new(false);
/// How many comparisons the run has made. Unlike an edge counter it does not wrap at 256, so it tells a long loop from
/// a short one.
static MADE: AtomicU32 = AtomicU32::new(0);

/// A bit for the hash of each site and pair of operands that has been logged. Threads that race here, or in the next
/// table, can only lose or repeat an entry.
static SEEN_PAIRS: [AtomicU64; 1 << 12] = [const { AtomicU64::new(0) }; _];
/// A byte for the hash of each site, which counts the site's entries. Whole words are quicker to clear than bytes.
static SITE_COUNTS: [AtomicU64; 1 << 11] = [const { AtomicU64::new(0) }; _];

pub fn begin() {
    MADE.store(0, Relaxed);
    if engine::batch_has(batch::LOG_COMPARISONS) {
        SEEN_PAIRS.iter().chain(&SITE_COUNTS).for_each(|word| word.store(0, Relaxed));
        LOGGING.store(true, Relaxed);
    }
}

pub fn end() {
    LOGGING.store(false, Relaxed);
}

pub fn comparisons_made() -> u32 {
    MADE.load(Relaxed)
}

/// Counts a comparison, and returns whether it should be logged.
#[inline(always)]
pub fn wanted() -> bool {
    MADE.store(MADE.load(Relaxed).wrapping_add(1), Relaxed);
    LOGGING.load(Relaxed)
}

/// Turns a site's address into a number that is the same in every process: its distance from the runtime or from libc,
/// whichever is nearer.
fn relative(site: usize) -> usize {
    let [own, libc] = [relative as *const (), sys::__errno_location as *const ()]
        .map(|anchor| site.wrapping_sub(anchor.addr()) as isize);
    (if own.unsigned_abs() < libc.unsigned_abs() { own } else { libc }) as usize
}

/// Whether this site is wanted, has room for another pair, and has not logged one with this hash.
pub fn admits(site: usize, pair: u64) -> bool {
    let site = relative(site);
    if engine::watched().len() > 0 && !engine::watched().any(|watched| watched == site as u32) {
        return false;
    }
    let mix = |value: u64| (value ^ (value >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (pair, site) = ((mix(mix(pair) ^ site as u64) >> 46) as usize, (mix(site as u64) >> 50) as usize);
    let (pairs, bit) = (&SEEN_PAIRS[pair / 64], 1 << (pair % 64));
    let (counts, shift) = (&SITE_COUNTS[site / 8], site % 8 * 8);
    let (old_pairs, old_counts) = (pairs.load(Relaxed), counts.load(Relaxed));
    let is_fresh = old_pairs & bit == 0 && old_counts >> shift & 0xff < MAX_PER_SITE;
    pairs.store(old_pairs | bit, Relaxed);
    counts.store(old_counts + (u64::from(is_fresh) << shift), Relaxed);
    is_fresh
}

pub fn add(site: usize, operands: u16, left: &[u8], right: &[u8]) {
    let count = &header().comparison_count;
    if (count.load(Relaxed) as usize) < MAX_COMPARISONS {
        let comparison = Comparison::new(relative(site) as u32, operands, left, right);
        shared().comparisons.set(count.fetch_add(1, Relaxed) as usize, comparison);
    }
}
