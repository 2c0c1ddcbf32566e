//! Rewinds the twin's heap. AddressSanitizer's own state is not rewound, so the blocks that a run leaves allocated are
//! freed through the sanitizer. Blocks from before the checkpoint are restored in place, and are never really freed.

use crate::abi::{PAGE, traits};
use crate::arch::layout::SHADOW_OFFSET;
use crate::arch::optional;
use crate::sys::{self, List, Lock, StaticRef};
use crate::variant::IS_TWIN;
use crate::{engine, objects, patch, twin};
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

const MAX_BLOCKS: usize = 1 << 22;

/// The sanitizer's header lies this far before each block. Its first byte is the block's state, and the next says which
/// function may free it.
const HEADER: usize = 16;
const ALLOCATED: u8 = 2;
const ORIGIN_BITS: u8 = 3;
const FROM_MALLOC: u8 = 1;

struct Heap {
    /// Start and size of each block that was allocated since the checkpoint, whether or not it still is.
    blocks: List<(usize, usize)>,
    /// The blocks that were in use at the checkpoint, sorted by address.
    kept: List<(usize, usize)>,
}

/// It is in the arena, so a rewind leaves it alone.
static HEAP: StaticRef<Lock<Heap>> = StaticRef::new();
/// The sanitizer has found an error and is ending the process, which must then not be rewound.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

fn heap() -> Option<&'static Lock<Heap>> {
    if IS_TWIN { HEAP.get() } else { None }
}

/// A block may go unlisted while another thread holds the lock, but a process with threads is not rewound.
fn with_heap<R>(work: impl FnOnce(&mut Heap) -> R) -> Option<R> {
    heap()?.try_with(work)
}

/// Starts to list allocations. Call it before any constructor.
pub fn watch() {
    extern "C" fn failed() {
        HAS_FAILED.store(true, Relaxed);
    }
    if objects::sanitizer().is_some()
        && let Some(on_death) = optional!(unsafe "__sanitizer_set_death_callback" as extern "C" fn(extern "C" fn()))
    {
        on_death(failed);
        HEAP.set(sys::keep(Lock::new(Heap { blocks: List::new(MAX_BLOCKS), kept: List::new(MAX_BLOCKS) })));
    }
}

#[inline]
pub fn note_allocation(block: usize, size: usize) {
    with_heap(|heap| heap.blocks.push((block, size)));
}

/// Tells the sanitizer not to free a block from before the checkpoint. The block is still poisoned, so that a later use of
/// it is reported.
///
/// # Safety
/// The program must be freeing this block.
#[cfg(any(twin, clippy))]
#[unsafe(no_mangle)]
unsafe extern "C" fn __sanitizer_ignore_free_hook(block: usize) -> i32 {
    let find = |heap: &mut Heap| Some(heap.kept[heap.kept.binary_search_by_key(&block, |(start, _)| *start).ok()?]);
    let Some((_, size)) = crate::interception::is_on().then(|| with_heap(find)?).flatten() else { return 0 };
    if let Some(poison) = optional!(unsafe "__asan_poison_memory_region" as unsafe extern "C" fn(usize, usize)) {
        // SAFETY: the block is the sanitizer's own, and the program is done with it.
        unsafe { poison(block, size) };
    }
    1
}

/// Gets the sanitizer ready for rewinding. Returns false if the program has a sanitizer that cannot be rewound.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn prepare() -> bool {
    extern "C" fn do_nothing() {}
    let Some(sanitizer) = objects::sanitizer().filter(|_| heap().is_some()) else {
        return !engine::has_trait(traits::SANITIZER);
    };
    // SAFETY: the header is inside the sanitizer's own block, and the replaced functions return nothing.
    unsafe {
        let block = core::hint::black_box(sys::malloc(1)) as usize;
        let [state, origin] = ((block - HEADER) as *const [u8; 2]).read_volatile();
        sys::free(block as *mut _);
        // These functions run at each exit, and would remove the globals' red zones for all later runs.
        for name in [c"__asan_unregister_globals", c"__asan_unregister_elf_globals"] {
            patch::replace_function(sanitizer.symbol(name), do_nothing as _);
        }
        let can_keep_blocks = sanitizer.symbol(c"__sanitizer_ignore_free_hook").is_some();
        state == ALLOCATED
            && origin & ORIGIN_BITS == FROM_MALLOC
            && can_keep_blocks
            && with_heap(|heap| !heap.blocks.is_full()) == Some(true)
    }
}

fn is_allocated(block: usize) -> bool {
    optional!(unsafe "__sanitizer_get_ownership" as extern "C" fn(usize) -> i32).is_some_and(|owns| owns(block) != 0)
}

/// Makes the blocks that are in use now part of the checkpoint.
pub fn keep() {
    let Some(size_of) = optional!(unsafe "__sanitizer_get_allocated_size" as unsafe extern "C" fn(usize) -> usize)
    else {
        return;
    };
    with_heap(|heap| {
        heap.blocks.sort_unstable();
        for same in heap.blocks.chunk_by(|a, b| a.0 == b.0).filter(|same| is_allocated(same[0].0)) {
            // SAFETY: the block is allocated.
            heap.kept.push((same[0].0, unsafe { size_of(same[0].0) }));
        }
        heap.kept.sort_unstable();
        heap.blocks.clear();
    });
}

/// Whether a checkpoint here would save more than it adds to each rewind, which must then copy every block that is in
/// use, and the sanitizer's fake stack.
pub fn can_move_checkpoint() -> bool {
    const MAX_KEPT: usize = 1 << 14;
    const MAX_KEPT_BYTES: usize = 16 << 20;
    const WORTHWHILE_COMPARISONS: usize = 5000;
    let measure = |heap: &mut Heap| {
        let live = heap.blocks.iter().filter(|(block, _)| is_allocated(*block));
        live.fold((0, 0), |(count, bytes), (_, size)| (count + 1, bytes + size))
    };
    let Some((count, bytes)) = with_heap(measure) else { return heap().is_none() };
    (WORTHWHILE_COMPARISONS + bytes / 256 < twin::comparisons_made() as usize)
        && count < MAX_KEPT
        && bytes < MAX_KEPT_BYTES
        && fake_stack().is_some()
}

/// The sanitizer's fake stack, where it keeps the variables of live frames so that it can see a use after their return.
///
/// Returns `None` unless it is laid out as expected: a page that holds a word for each size of frame and then the
/// logarithm of a stack's size; a flag for each frame; and a stack for each size of frame.
pub fn fake_stack() -> Option<Range<usize>> {
    const SIZES: usize = 11;
    let start = optional!(unsafe "__asan_get_current_fake_stack" as extern "C" fn() -> *const usize)?();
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

/// Visits each block that is part of the checkpoint, and its shadow.
pub fn each_kept_range(mut visit: impl FnMut(Range<usize>)) {
    with_heap(|heap| {
        for &(start, size) in heap.kept.iter() {
            visit(start..start + size);
            visit(shadow_of(&(start..start + size)));
        }
    });
}

/// Frees the blocks that the run has left. Returns false if the run made too many to list, or the sanitizer ended it.
///
/// # Safety
/// The run must be over, and [`prepare`] must have returned true.
pub unsafe fn free_all() -> bool {
    let free_listed = |heap: &mut Heap| {
        if HAS_FAILED.load(Relaxed) || heap.blocks.is_full() {
            return false;
        }
        while let Some((block, _)) = heap.blocks.pop() {
            if is_allocated(block) {
                // The block is marked as coming from `malloc`, or the sanitizer would refuse to free a block from `new`.
                // SAFETY: the run is over, and `prepare` has checked the header's layout.
                unsafe {
                    let origin = (block - HEADER + 1) as *mut u8;
                    origin.write_volatile(origin.read_volatile() & !ORIGIN_BITS | FROM_MALLOC);
                    sys::free(block as *mut _);
                }
            }
        }
        true
    };
    heap().is_none() || with_heap(free_listed) == Some(true)
}
