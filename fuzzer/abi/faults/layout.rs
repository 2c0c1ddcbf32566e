//! The memory through which the engine plans faults and learns what came of them.

use super::records::{Fault, FileNote, Reached, Trace};
use crate::abi::area::Area;
use crate::abi::limits::MAX_SLOTS;
use core::sync::atomic::{AtomicU32, AtomicU64};

/// The most faults that are recorded for one run. If more calls fail, the last record stands for the rest.
pub const MAX_FAULTS: usize = 6;
pub const MAX_REACHED: usize = 2048;
pub const MAX_SITES: usize = 1 << 18;
pub const MAX_SITE_LOG: usize = 4 << 20;
pub const MAX_FILES: usize = 256;
/// In place of a context: the engine has not looked at the site yet.
pub const UNKNOWN: u64 = 0;
/// In place of a context: the site's calls must not fail.
pub const SPARED: u64 = 1;

/// The part of the shared memory that concerns faults.
#[repr(C)]
pub struct Memory {
    /// The budgets are in bytes, and apply to requests with the `BUDGET` flag. 0 means no limit.
    pub memory_budget: AtomicU64,
    pub disk_budget: AtomicU64,
    /// The inode of the input file that the runtime wrote.
    pub input_inode: AtomicU64,
    /// How many of the target's own frames go into a site.
    pub depth: AtomicU32,
    pub site_log_len: AtomicU32,
    pub reached_count: AtomicU32,
    pub file_count: AtomicU32,
    pub plans: Area<Fault, { 4 * MAX_SLOTS * MAX_FAULTS }>,
    pub traces: Area<Trace, MAX_SLOTS>,
    /// The faults that fired, with room for [`MAX_FAULTS`] in each slot.
    pub fired: Area<Fault, { MAX_SLOTS * MAX_FAULTS }>,
    /// The contexts that were reached by the last request with the `SURVEY` flag.
    pub reached: Area<Reached, MAX_REACHED>,
    /// A hash table of sites, each paired with its context.
    pub sites: Area<[u64; 2], MAX_SITES>,
    /// The sites that are new. Each is the field `#HASH FUNCTION`, followed by a field `OFFSET OBJECT` for each frame.
    /// Fields end with a NUL, and numbers are in hex.
    pub site_log: Area<u8, MAX_SITE_LOG>,
    /// The files that the last run left or destroyed, if the batch has the `CAPTURE` flag.
    pub files: Area<FileNote, MAX_FILES>,
}

impl Memory {
    /// Returns the index and the contents of the site's entry in `sites`, or of the free entry where it would go.
    pub fn find_site(&self, site: u64) -> Option<(usize, [u64; 2])> {
        let places = (0..16).map(|step| ((site >> 40) as usize + step) % MAX_SITES);
        places
            .filter_map(|place| Some((place, self.sites.get(place)?)))
            .find(|(_, [there, _])| *there == site || *there == 0)
    }
}
