//! The log of a run's comparisons.

#![cfg_attr(not(twin), allow(dead_code, reason = "only the twin's hooks add to the log"))]

use crate::abi::{Comparison, MAX_COMPARISONS, batch};
use crate::session::{self, header, shared};
use crate::sys::Global;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// Distinct pairs of operands that one site may add, so that a loop cannot fill the log.
const MAX_PER_SITE: u8 = 48;

static LOGGING: AtomicBool = AtomicBool::new(false);
/// Unlike an edge counter this does not wrap, so it tells a long loop from a short one.
static MADE: AtomicU32 = AtomicU32::new(0);

struct Seen {
    pairs: [u8; 1 << 15],
    sites: [u8; 1 << 14],
}

static SEEN: Global<Seen> = Global::new(Seen { pairs: [0; _], sites: [0; _] });

pub fn begin() {
    MADE.store(0, Relaxed);
    if session::batch_has(batch::LOG_COMPARISONS) {
        // SAFETY: nothing is logged until the store below.
        let seen = unsafe { SEEN.get() };
        seen.pairs.fill(0);
        seen.sites.fill(0);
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

/// The same number in every process: the distance from the runtime, or for a site in a library, from libc.
fn relative(site: usize) -> usize {
    let [own, libc] = [relative as *const (), crate::sys::__errno_location as *const ()]
        .map(|anchor| site.wrapping_sub(anchor.addr()) as isize);
    (if own.unsigned_abs() < libc.unsigned_abs() { own } else { libc }) as usize
}

/// Whether this site is wanted, has room for another pair, and has not logged one with this hash.
pub fn admits(site: usize, pair: u64) -> bool {
    let site = relative(site);
    if session::watched().len() > 0 && !session::watched().any(|watched| watched == site as u32) {
        return false;
    }
    let mix = |value: u64| (value ^ (value >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    // SAFETY: threads that race here can only lose or repeat an entry.
    let seen = unsafe { SEEN.get() };
    let bit = (mix(mix(pair) ^ site as u64) >> 46) as usize;
    let (pairs, count) = (&mut seen.pairs[bit / 8], &mut seen.sites[(mix(site as u64) >> 50) as usize]);
    let fresh = *pairs & (1 << (bit % 8)) == 0 && *count < MAX_PER_SITE;
    *pairs |= 1 << (bit % 8);
    *count += u8::from(fresh);
    fresh
}

pub fn add(site: usize, operands: u16, left: &[u8], right: &[u8]) {
    let count = &header().comparison_count;
    if (count.load(Relaxed) as usize) < MAX_COMPARISONS {
        let comparison = Comparison::new(relative(site) as u32, operands, left, right);
        shared().comparisons.set(count.fetch_add(1, Relaxed) as usize, comparison);
    }
}
