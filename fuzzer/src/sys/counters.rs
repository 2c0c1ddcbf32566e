//! A safe way to run the runtime's scan over edge counters that are in another program's shared memory.

use super::segment::Segment;
use crate::abi::scan::{self, LINE, Line, Map, Scan, Summary};
use crate::abi::{Hit, MAX_EDGES, Shared};
use anyhow::{Result, ensure};

pub struct Counters {
    segment: Segment,
    /// How many lines of the segment are in use.
    line_count: usize,
    scan: Scan,
    /// Room for the scan to list the lines that are not zero.
    lines: Vec<Line>,
}

impl Counters {
    /// The first `edges` bytes of the segment are the counters.
    pub fn new(segment: Segment, edges: usize) -> Result<Self> {
        let (line_count, most) = (edges.div_ceil(LINE), segment.as_raw().len().min(MAX_EDGES));
        ensure!(line_count <= most / LINE, "it has over {most} edges");
        Ok(Self { segment, line_count, scan: scan::best(), lines: Vec::with_capacity(line_count + 1) })
    }

    pub fn get(&self, edge: usize) -> u8 {
        self.segment.get(edge)
    }

    /// Compares the counters with the maximum counts in `shared`, and clears them. `visit` gets each edge that was
    /// taken, if the run is new or `wants_hits` is set.
    pub fn take(&mut self, shared: &Shared, wants_hits: bool, mut visit: impl FnMut(Hit)) -> Summary {
        let map = Map {
            counters: self.segment.as_raw().cast(),
            max_counts: shared.max_counts.as_ptr(),
            first_edge: 0,
            lines: self.line_count,
        };
        let mut summary = Summary::default();
        // SAFETY: both mappings are page-aligned, `new` has checked that both hold this many lines, and `lines` has room
        // for one more.
        unsafe {
            let count = (self.scan)(&map, self.lines.as_mut_ptr(), &mut summary);
            for line in std::slice::from_raw_parts(self.lines.as_ptr(), count) {
                if wants_hits || summary.new {
                    line.each_hit(&mut visit);
                }
                line.clear();
            }
        }
        summary
    }
}
