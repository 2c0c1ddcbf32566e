//! AddressSanitizer's own state, which is not rewound. What a run leaves allocated is freed through the sanitizer, and
//! blocks from before the checkpoint are restored in place and never really freed.

use crate::abi::{PAGE, traits};
use crate::sys::{self, Global, List};
use crate::{IS_TWIN, objects, patch, session};
use core::ops::Range;

const MAX_BLOCKS: usize = 1 << 22;
const SHADOW_OFFSET: usize = 0x7fff_8000;

/// The sanitizer's header lies this far before each block. Its first byte is the block's state, and the next says which
/// function may free it.
const HEADER: usize = 16;
const ALLOCATED: u8 = 2;
const ORIGIN_BITS: u8 = 3;
const FROM_MALLOC: u8 = 1;

/// Lives outside the memory that is rewound.
struct Heap {
    /// Start and size of each block that was allocated since the checkpoint, whether or not it still is.
    blocks: List<(usize, usize)>,
    /// Those that were in use at the checkpoint, in order.
    kept: List<(usize, usize)>,
    has_failed: bool,
}

static HEAP: Global<*mut Heap> = Global::new(core::ptr::null_mut());

fn heap() -> Option<&'static mut Heap> {
    // SAFETY: threads can only spoil the list of blocks, and a process with threads is not rewound.
    if IS_TWIN { unsafe { HEAP.get().as_mut() } } else { None }
}

/// Starts to list allocations. Called before any constructor.
pub fn watch() {
    extern "C" fn failed() {
        heap().into_iter().for_each(|heap| heap.has_failed = true);
    }
    if objects::sanitizer().is_some()
        && let Some(on_death) = optional!("__sanitizer_set_death_callback" as extern "C" fn(extern "C" fn()))
    {
        on_death(failed);
        // SAFETY: there is one thread.
        unsafe {
            *HEAP.get() =
                sys::keep(Heap { blocks: List::new(MAX_BLOCKS), kept: List::new(MAX_BLOCKS), has_failed: false })
        };
    }
}

#[inline]
pub fn note_allocation(block: usize, size: usize) {
    if let Some(heap) = heap() {
        heap.blocks.push((block, size));
    }
}

/// Whether the sanitizer should leave this block alone. It is poisoned all the same, so that a later use shows.
#[cfg(any(twin, clippy))]
#[unsafe(no_mangle)]
extern "C" fn __sanitizer_ignore_free_hook(block: usize) -> i32 {
    let kept = heap().filter(|_| crate::intercept::is_on()).map_or(&[][..], |heap| &heap.kept);
    let Ok(index) = kept.binary_search_by_key(&block, |(start, _)| *start) else { return 0 };
    if let Some(poison) = optional!("__asan_poison_memory_region" as extern "C" fn(usize, usize)) {
        poison(block, kept[index].1);
    }
    1
}

/// Gets the sanitizer ready for rewinding. Returns false if this is one that cannot be.
pub fn prepare() -> bool {
    extern "C" fn do_nothing() {}
    let (Some(sanitizer), Some(heap)) = (objects::sanitizer(), heap()) else {
        return !session::has_trait(traits::SANITIZER);
    };
    // SAFETY: the header is inside the sanitizer's own block, and the replaced functions return nothing.
    unsafe {
        let block = core::hint::black_box(sys::malloc(1)) as usize;
        let [state, origin] = ((block - HEADER) as *const [u8; 2]).read_volatile();
        sys::free(block as *mut u8);
        // At each exit these would take the red zones off the globals for good.
        for name in [c"__asan_unregister_globals", c"__asan_unregister_elf_globals"] {
            patch::replace_function(sanitizer.symbol(name), do_nothing as _);
        }
        let can_keep_blocks = sanitizer.symbol(c"__sanitizer_ignore_free_hook").is_some();
        state == ALLOCATED && origin & ORIGIN_BITS == FROM_MALLOC && can_keep_blocks && !heap.blocks.is_full()
    }
}

fn is_allocated(block: usize) -> bool {
    optional!("__sanitizer_get_ownership" as extern "C" fn(usize) -> i32).is_some_and(|owns| owns(block) != 0)
}

/// Makes the blocks that are in use now part of the checkpoint.
pub fn keep() {
    let (Some(heap), Some(size_of)) =
        (heap(), optional!("__sanitizer_get_allocated_size" as extern "C" fn(usize) -> usize))
    else {
        return;
    };
    heap.blocks.sort_unstable();
    for same in heap.blocks.chunk_by(|a, b| a.0 == b.0).filter(|same| is_allocated(same[0].0)) {
        heap.kept.push((same[0].0, size_of(same[0].0)));
    }
    heap.kept.sort_unstable();
    heap.blocks.clear();
}

/// Whether a checkpoint here would be worth what it adds to each rewind: copying every block that is in use, and
/// looking after the sanitizer's stack.
pub fn can_move_checkpoint() -> bool {
    const MAX_KEPT: usize = 1 << 14;
    const MAX_KEPT_BYTES: usize = 16 << 20;
    const WORTHWHILE_COMPARISONS: usize = 5000;
    let Some(heap) = heap() else { return true };
    let live = heap.blocks.iter().filter(|(block, _)| is_allocated(*block));
    let (count, bytes) = live.fold((0, 0), |(count, bytes), (_, size)| (count + 1, bytes + size));
    (WORTHWHILE_COMPARISONS + bytes / 256 < crate::twin::comparisons_made() as usize)
        && count < MAX_KEPT
        && bytes < MAX_KEPT_BYTES
        && fake_stack().is_some()
}

/// Where the sanitizer keeps the variables of live frames, so that it sees a use after they return. None if it is not
/// laid out as expected: a page with a word for each size of frame and then the size of a stack, a flag for each frame,
/// and a stack for each size.
pub fn fake_stack() -> Option<Range<usize>> {
    const SIZES: usize = 11;
    let start = optional!("__asan_get_current_fake_stack" as extern "C" fn() -> *const usize)?();
    if start.is_null() {
        return Some(0..0);
    }
    // SAFETY: the word is in the structure's first page.
    let log = Some(unsafe { start.add(SIZES).read() }).filter(|log| (16..=28).contains(log))?;
    Some(start.addr()..start.addr() + PAGE + (1 << (log - 5)) + (SIZES << log))
}

pub fn shadow_of(range: &Range<usize>) -> Range<usize> {
    range.start / 8 + SHADOW_OFFSET..range.end.div_ceil(8) + SHADOW_OFFSET
}

/// Each kept block, and its shadow.
pub fn each_kept_range(mut visit: impl FnMut(Range<usize>)) {
    for &(start, size) in heap().iter().flat_map(|heap| heap.kept.iter()) {
        visit(start..start + size);
        visit(shadow_of(&(start..start + size)));
    }
}

/// Returns false if the run made too many blocks to list, or the sanitizer ended it.
pub fn free_all() -> bool {
    let Some(heap) = heap() else { return true };
    if heap.has_failed || heap.blocks.is_full() {
        return false;
    }
    while let Some((block, _)) = heap.blocks.pop() {
        if is_allocated(block) {
            // SAFETY: the run is over, and `prepare` checked the header's layout. `free` must not object to `new`.
            unsafe {
                let origin = (block - HEADER + 1) as *mut u8;
                origin.write_volatile(origin.read_volatile() & !ORIGIN_BITS | FROM_MALLOC);
                sys::free(block as *mut u8);
            }
        }
    }
    true
}
