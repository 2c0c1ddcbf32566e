//! The edge counters of every loaded object, moved into the shared memory.

use crate::abi::scan::{self, LINE, Line, Map, Scan, Summary};
use crate::abi::{Hit, MAX_EDGES, MAX_REGIONS, PAGE, Region, Span, notice};
use crate::arch::{nr, syscall};
use crate::engine::{self, header, shared};
use crate::objects;
use crate::sys::{self, List, Lock, MREMAP_FIXED, MREMAP_MAYMOVE};
use crate::variant::IS_TWIN;
use core::sync::atomic::Ordering::Relaxed;

struct Counters {
    scan: Scan,
    maps: List<Map>,
    /// The lines that the last scan found, in room for every line that there can be.
    lines: *mut Line,
    line_count: usize,
    /// The executable's first edge, and the address at which its code counts. Reading at that same address keeps the
    /// counters in the first-level cache. Libraries can be unloaded, so their counters are read in the shared mapping.
    executable: (usize, *mut u8),
}

// SAFETY: the pointers lead to the executable, the arena and the shared memory, which belong to no one thread.
unsafe impl Send for Counters {}

static COUNTERS: Lock<Option<Counters>> = Lock::new(None);

/// Does nothing in a signal handler that has interrupted another use of the counters.
#[inline]
fn with_counters<R: Default>(work: impl FnOnce(&mut Counters) -> R) -> R {
    COUNTERS.with(|counters| work(counters.get_or_insert_with(Counters::new))).unwrap_or_default()
}

/// Maps the shared counters over an object's own. Each instrumented object calls this as it loads.
///
/// # Safety
/// The range must be the counters of a loaded object, with whole pages to themselves, as `squall cc` lays them out.
#[unsafe(no_mangle)]
unsafe extern "C" fn __squall_register(start: *mut u8, end: *mut u8) {
    if IS_TWIN || engine::attached().is_none() || start >= end || !start.addr().is_multiple_of(PAGE) {
        return;
    }
    let len = end.addr() - start.addr();
    // SAFETY: the object is being loaded.
    let Some(object) = (unsafe { objects::containing(start.addr()) }) else { return };
    let Some(first_edge) = place(object.path().to_bytes(), len) else {
        return engine::notify(notice::TOO_MANY_EDGES);
    };
    let pages = shared().counters.as_ptr().wrapping_add(first_edge);
    // SAFETY: an old size of 0 maps the shared pages a second time, over pages that hold only counters. This needs no
    // descriptor, which the target may have closed.
    if unsafe { syscall!(nr::MREMAP, pages, 0, len.next_multiple_of(PAGE), MREMAP_MAYMOVE | MREMAP_FIXED, start) } < 0 {
        sys::fail(b"cannot map the edge counters");
    }
    if object.is_executable() {
        with_counters(|counters| {
            counters.executable = (first_edge, start);
            counters.maps.clear();
        });
    }
}

/// Returns the first edge of an object's region. The region is made when any process first loads the object.
fn place(path: &[u8], len: usize) -> Option<usize> {
    let mut new = Region { edges: Span::new(0, len), path: [0; _] };
    for (to, &from) in new.path.iter_mut().zip(path) {
        *to = from;
    }
    let count = header().region_count.load(Relaxed) as usize;
    for region in (0..count).map_while(|index| shared().regions.get(index)) {
        if region.path == new.path && region.edges.len == new.edges.len {
            return Some(region.edges.start as usize);
        }
        new.edges = Span::new(region.edges.range().end.next_multiple_of(PAGE), len);
    }
    if count >= MAX_REGIONS || new.edges.range().end > MAX_EDGES {
        return None;
    }
    shared().regions.set(count, new);
    header().region_count.store(count as u32 + 1, Relaxed);
    Some(new.edges.start as usize)
}

impl Counters {
    #[cold]
    fn new() -> Self {
        Self {
            scan: scan::best(),
            maps: List::new(MAX_REGIONS),
            lines: sys::allocate((MAX_EDGES / LINE + 1) * size_of::<Line>()).as_mut_ptr().cast(),
            line_count: 0,
            executable: (usize::MAX, core::ptr::null_mut()),
        }
    }

    /// Picks up the regions that were added since the last scan, perhaps by another process.
    #[cold]
    fn add_maps(&mut self, count: usize) {
        let mut free = self.maps.last().map_or(0, |map| map.first_edge + map.lines * LINE);
        for index in self.maps.len()..count {
            let edges = shared().regions.get(index).map_or(0..0, |region| region.edges.range());
            let is_sound = edges.start >= free && edges.start.is_multiple_of(PAGE) && edges.end <= MAX_EDGES;
            let edges = if is_sound { edges } else { free..free };
            let shared_counters = shared().counters.as_ptr().wrapping_add(edges.start);
            self.maps.push(Map {
                counters: if edges.start == self.executable.0 { self.executable.1 } else { shared_counters },
                max_counts: shared().max_counts.as_ptr().wrapping_add(edges.start),
                first_edge: edges.start,
                lines: edges.len().div_ceil(LINE),
            });
            free = edges.end.next_multiple_of(LINE);
        }
    }

    #[inline]
    fn scanned(&self) -> &[Line] {
        // SAFETY: the last scan wrote this many lines.
        unsafe { core::slice::from_raw_parts(self.lines, self.line_count) }
    }
}

/// Reads the counters, and remembers which lines are not zero.
#[inline]
pub fn scan() -> Summary {
    with_counters(|counters| {
        let count = (header().region_count.load(Relaxed) as usize).min(MAX_REGIONS);
        if count > counters.maps.len() {
            counters.add_maps(count);
        }
        let (mut summary, mut found) = (Summary::default(), 0);
        for map in counters.maps.iter() {
            // SAFETY: `add_maps` admits only aligned regions that do not overlap, so their lines fit in the list.
            found += unsafe { (counters.scan)(map, counters.lines.add(found), &mut summary) };
        }
        counters.line_count = found;
        summary
    })
}

/// Visits the edges that the last scan found.
pub fn each_hit(mut visit: impl FnMut(Hit)) {
    // SAFETY: neither the executable nor the shared memory is ever unmapped.
    with_counters(|counters| counters.scanned().iter().for_each(|line| unsafe { line.each_hit(&mut visit) }));
}

#[inline]
pub fn clear_scanned() {
    // SAFETY: neither the executable nor the shared memory is ever unmapped.
    with_counters(|counters| counters.scanned().iter().for_each(|line| unsafe { line.clear() }));
}

/// Forgets what ran outside a slot, such as the target's set-up.
pub fn clear() {
    if !IS_TWIN {
        scan();
        clear_scanned();
    }
}

pub fn get(edge: usize) -> u8 {
    shared().counters.get(edge).unwrap_or(0)
}

/// Sets counters, as if the current run had taken these edges. The twin has no counters.
pub fn set(hits: &[Hit]) {
    if IS_TWIN {
        return;
    }
    with_counters(|counters| {
        for hit in hits {
            let has_edge = |map: &&Map| (map.first_edge..map.first_edge + map.lines * LINE).contains(&hit.edge());
            if let Some(map) = counters.maps.iter().find(has_edge) {
                // SAFETY: the edge is inside the map.
                unsafe { map.counters.add(hit.edge() - map.first_edge).write(hit.count()) };
            }
        }
    });
}
