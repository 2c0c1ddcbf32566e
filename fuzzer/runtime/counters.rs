//! The edge counters of every loaded object, moved into the shared memory.

use crate::abi::scan::{self, LINE, Line, Map, Scan, Summary};
use crate::abi::{Hit, MAX_EDGES, MAX_REGIONS, PAGE, Region, Span, notice};
use crate::session::{self, header, shared};
use crate::sys::{self, Global, nr};
use crate::{IS_TWIN, objects};
use core::sync::atomic::Ordering::Relaxed;

struct State {
    scan: Scan,
    maps: &'static mut [Map],
    map_count: usize,
    lines: *mut Line,
    line_count: usize,
    /// The executable's first edge, and the address at which its code counts. Reading at the same address keeps the
    /// counters in the first-level cache. Libraries can be unloaded, so theirs are read through the shared mapping.
    executable: (usize, *mut u8),
}

static STATE: Global<Option<State>> = Global::new(None);

#[inline]
fn state() -> &'static mut State {
    // SAFETY: used by one thread at a time, and each caller lets go before the next call. The arrays are zeroed, which
    // is valid for their types.
    unsafe {
        STATE.get().get_or_insert_with(|| State {
            scan: scan::best(),
            maps: core::slice::from_raw_parts_mut(
                sys::allocate(MAX_REGIONS * size_of::<Map>()).as_mut_ptr().cast(),
                MAX_REGIONS,
            ),
            map_count: 0,
            lines: sys::allocate((MAX_EDGES / LINE + 1) * size_of::<Line>()).as_mut_ptr().cast(),
            line_count: 0,
            executable: (usize::MAX, core::ptr::null_mut()),
        })
    }
}

/// Called by each instrumented object as it loads. `squall cc` gives its counters whole pages to themselves.
#[unsafe(no_mangle)]
extern "C" fn __squall_register(start: *mut u8, end: *mut u8) {
    if IS_TWIN || session::attached().is_none() || start >= end || !start.addr().is_multiple_of(PAGE) {
        return;
    }
    let len = end.addr() - start.addr();
    let Some(object) = objects::containing(start.addr()) else { return };
    let Some(first_edge) = place(object.path().to_bytes(), len) else {
        return session::notify(notice::TOO_MANY_EDGES);
    };
    const MAY_MOVE_FIXED: usize = 3;
    let pages = shared().counters.as_ptr().wrapping_add(first_edge);
    // SAFETY: an old size of 0 maps the shared pages a second time, over pages that hold only counters. This needs no
    // descriptor, which the target may have closed.
    if unsafe { syscall!(nr::MREMAP, pages, 0, len.next_multiple_of(PAGE), MAY_MOVE_FIXED, start) } < 0 {
        sys::fail(b"cannot map the edge counters");
    }
    if object.is_executable() {
        state().executable = (first_edge, start);
        state().map_count = 0;
    }
}

/// The first edge of an object's region, which is made if this is its first time in any process.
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

/// Picks up regions that were added since the last scan, perhaps by another process.
#[cold]
fn add_maps(state: &mut State, count: usize) {
    let mut free = state.maps[..state.map_count].last().map_or(0, |map| map.first_edge + map.lines * LINE);
    for index in state.map_count..count {
        let edges = shared().regions.get(index).map_or(0..0, |region| region.edges.range());
        let sound = edges.start >= free && edges.start.is_multiple_of(PAGE) && edges.end <= MAX_EDGES;
        let edges = if sound { edges } else { free..free };
        let shared_counters = shared().counters.as_ptr().wrapping_add(edges.start);
        state.maps[index] = Map {
            counters: if edges.start == state.executable.0 { state.executable.1 } else { shared_counters },
            max_counts: shared().max_counts.as_ptr().wrapping_add(edges.start),
            first_edge: edges.start,
            lines: edges.len().div_ceil(LINE),
        };
        free = edges.end.next_multiple_of(LINE);
    }
    state.map_count = count;
}

#[inline]
pub fn scan() -> Summary {
    let state = state();
    let count = (header().region_count.load(Relaxed) as usize).min(MAX_REGIONS);
    if count > state.map_count {
        add_maps(state, count);
    }
    let mut summary = Summary::default();
    state.line_count = 0;
    for map in &state.maps[..state.map_count] {
        // SAFETY: `add_maps` admits only aligned regions that do not overlap, so their lines fit in the list.
        state.line_count += unsafe { (state.scan)(map, state.lines.add(state.line_count), &mut summary) };
    }
    summary
}

#[inline]
fn scanned() -> &'static [Line] {
    let state = state();
    // SAFETY: the last scan wrote this many.
    unsafe { core::slice::from_raw_parts(state.lines, state.line_count) }
}

pub fn each_hit(mut visit: impl FnMut(Hit)) {
    for line in scanned() {
        // SAFETY: neither the executable nor the shared memory is ever unmapped.
        unsafe { line.each_hit(&mut visit) }
    }
}

#[inline]
pub fn clear_scanned() {
    for line in scanned() {
        // SAFETY: neither the executable nor the shared memory is ever unmapped.
        unsafe { line.clear() }
    }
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

pub fn set(hit: Hit) {
    let maps = &state().maps[..state().map_count];
    if let Some(map) = maps.iter().find(|map| (map.first_edge..map.first_edge + map.lines * LINE).contains(&hit.edge()))
    {
        // SAFETY: the edge is inside the map.
        unsafe { map.counters.add(hit.edge() - map.first_edge).write(hit.count()) };
    }
}
