//! Runs a libFuzzer harness, for many inputs in each process.

use crate::abi::{MAX_HINTS, MAX_INPUT, PAGE, Request, SlotResult, Span, WARM_UP_INPUT};
use crate::abi::{batch, ending, notice, phase, request, setup, traits};
use crate::entry::{self, Strings};
use crate::mutate::Mutator;
use crate::session::{self, header, shared};
use crate::sys::{self, Global, nr};
use crate::{IS_TWIN, counters, faults, scratch, server, slot, twin};
use core::sync::atomic::Ordering::Relaxed;

type TestOneInput = unsafe extern "C" fn(*const u8, usize) -> i32;
type CustomMutator = unsafe extern "C" fn(*mut u8, usize, usize, u32) -> usize;
type CustomCrossOver = unsafe extern "C" fn(*const u8, usize, *const u8, usize, *mut u8, usize, u32) -> usize;

static MUTATOR: Global<Mutator> = Global::new(Mutator::new(0));

/// A jump to `LLVMFuzzerTestOneInput`, which is there only in a program with no `main` of its own.
fn harness() -> Option<TestOneInput> {
    optional!("__squall_harness_main" as TestOneInput)
}

fn custom_mutator() -> Option<CustomMutator> {
    optional!("LLVMFuzzerCustomMutator" as CustomMutator)
}

fn custom_crossover() -> Option<CustomCrossOver> {
    optional!("LLVMFuzzerCustomCrossOver" as CustomCrossOver)
}

pub fn traits() -> u32 {
    harness().map_or(0, |_| traits::HARNESS)
        | custom_mutator().map_or(0, |_| traits::CUSTOM_MUTATOR)
        | custom_crossover().map_or(0, |_| traits::CUSTOM_CROSSOVER)
}

/// # Safety
/// The arguments must be those of `main`.
pub unsafe fn initialize(argc: &mut i32, argv: &mut Strings) {
    if let Some(initialize) = optional!("LLVMFuzzerInitialize" as unsafe extern "C" fn(*mut i32, *mut Strings) -> i32) {
        twin::define(core::ptr::from_mut(argc).cast(), size_of::<i32>());
        twin::define(core::ptr::from_mut(argv).cast(), size_of::<Strings>());
        // SAFETY: passed on to the caller.
        unsafe { initialize(argc, argv) };
    }
}

/// Calls the harness on a copy of `input`. In the twin the copy is a block of exactly that size, so that the sanitizer
/// sees a read past its end; otherwise it is in `buffer`.
#[inline]
pub fn test_one_input(input: &[u8], buffer: &mut [u8], is_slot: bool) -> i32 {
    // SAFETY: the copy has room for the input, and lives until the harness returns.
    unsafe {
        // The sanitizer's `malloc(0)` has one usable byte, so the empty input points just past that.
        let block = if IS_TWIN { sys::malloc(input.len().max(1)) } else { buffer[..input.len()].as_mut_ptr() };
        let copy = block.add(usize::from(IS_TWIN && input.is_empty()));
        copy.copy_from_nonoverlapping(input.as_ptr(), input.len());
        twin::define(copy, input.len());
        if is_slot {
            faults::arm();
        }
        let verdict = harness().map_or(0, |test| test(copy, input.len()));
        faults::disarm();
        if IS_TWIN {
            sys::free(block);
        }
        verdict
    }
}

/// glibc gives freed memory back to the kernel, and the next run then faults each page in again. That was a quarter of a
/// font engine's time. What is kept instead is small beside the memory limit.
fn keep_freed_memory() {
    const M_TRIM_THRESHOLD: i32 = -1;
    const M_MMAP_THRESHOLD: i32 = -3;
    let largest = (header().memory_limit.load(Relaxed) / 64).clamp(128 << 10, 32 << 20) as i32;
    if let Some(set) = optional!("mallopt" as extern "C" fn(i32, i32) -> i32).filter(|_| !IS_TWIN) {
        set(M_MMAP_THRESHOLD, largest);
        set(M_TRIM_THRESHOLD, 2 * largest);
    }
}

pub fn run() -> ! {
    keep_freed_memory();
    let buffer = sys::allocate(MAX_INPUT + PAGE);
    if session::set_up_with(setup::WARM_UP) {
        test_one_input(WARM_UP_INPUT, buffer, false);
    }
    entry::after_setup();
    if session::set_up_with(setup::FORK_EARLY) {
        scratch::remember();
        counters::clear();
    }
    if session::batch_has(batch::WARM) {
        test_one_input(WARM_UP_INPUT, buffer, false);
        counters::clear();
    }
    let is_runner = page_that_children_lose();
    loop {
        while header().next.load(Relaxed) < header().end.load(Relaxed) {
            if !run_slot(buffer, is_runner) {
                break;
            }
        }
        if session::batch_has(batch::CHECK_LEAKS) && header().next.load(Relaxed) >= header().end.load(Relaxed) {
            header().phase.store(phase::CHECKING_LEAKS, Relaxed);
            twin::check_leaks();
        }
        if session::batch_has(batch::CAPTURE) {
            server::flush_output();
        }
        if !session::batch_has(batch::KEEP_FILES) && scratch::tidy() {
            session::notify(notice::LEFT_FILES);
        }
        server::end_turn();
    }
}

/// A byte that is 1 here and 0 in any process that the harness forks, which must not go on to run inputs too.
fn page_that_children_lose() -> *const u8 {
    const MADV_WIPEONFORK: usize = 18;
    let page = sys::allocate(PAGE);
    // SAFETY: the page is this function's own.
    unsafe { syscall!(nr::MADVISE, page.as_ptr(), PAGE, MADV_WIPEONFORK) };
    page[0] = 1;
    page.as_ptr()
}

/// Returns whether the batch goes on.
#[inline]
fn run_slot(buffer: &mut [u8], is_runner: *const u8) -> bool {
    let request = slot::request();
    let (input, mutated) = match request.flags & (request::MUTATE | request::CROSS_OVER) {
        0 => (slot::bytes(request.input), Span::default()),
        _ => mutate(&request, buffer),
    };
    slot::begin(mutated);
    let mut ending = if test_one_input(input, buffer, true) == -1 { ending::REJECTED } else { ending::RETURNED };
    // SAFETY: the page is never unmapped.
    if unsafe { is_runner.read_volatile() } == 0 {
        sys::exit(0);
    }
    if slot::is_too_heavy() {
        ending = ending::OVER_MEMORY;
    }
    if session::batch_has(batch::TIDY) && scratch::tidy() {
        session::notify(notice::LEFT_FILES);
    }
    slot::finish(SlotResult { ending, mutated, flags: faults::take_flags(), ..SlotResult::default() })
}

/// Lets the target's own mutator or crossover make the input, and keeps that where the engine can read it.
fn mutate(request: &Request, buffer: &mut [u8]) -> (&'static [u8], Span) {
    header().phase.store(phase::MUTATING, Relaxed);
    let max_len = (header().max_len.load(Relaxed) as usize).min(MAX_INPUT);
    let (input, other) = (slot::bytes(request.input), slot::bytes(request.other));
    let out = buffer.as_mut_ptr();
    // SAFETY: the buffer has room for the longest input, and the functions have libFuzzer's signatures.
    let len = unsafe {
        *MUTATOR.get() = Mutator::new(request.seed);
        if request.flags & request::CROSS_OVER != 0 {
            let (first, second) = (input.as_ptr(), other.as_ptr());
            custom_crossover()
                .map_or(0, |cross| cross(first, input.len(), second, other.len(), out, max_len, request.seed))
        } else {
            let len = input.len().min(max_len);
            out.copy_from_nonoverlapping(input.as_ptr(), len);
            custom_mutator().map_or(0, |mutate| mutate(out, len, max_len, request.seed))
        }
    };
    counters::clear();
    // A length of 0 means that the mutator had nothing to offer.
    let made = if len == 0 { input } else { &buffer[..len.min(max_len)] };
    let span = Span::new(header().mutated_len.fetch_add(made.len() as u32, Relaxed) as usize, made.len());
    shared().mutated_inputs.write(span.start as usize, made);
    match shared().mutated_inputs.pointer(span.range()) {
        // SAFETY: the range is inside the shared memory, which is never unmapped.
        Some(start) => (unsafe { core::slice::from_raw_parts(start, made.len()) }, span),
        None => (&[], Span::default()),
    }
}

/// What a custom mutator calls to change plain bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerMutate(data: *mut u8, len: usize, max_len: usize) -> usize {
    if max_len == 0 {
        return 0;
    }
    // SAFETY: the caller has room for `max_len` bytes, and only the batch loop's thread runs mutators.
    let (buffer, mutator) = unsafe { (core::slice::from_raw_parts_mut(data, max_len), MUTATOR.get()) };
    let hint = session::attached().and_then(|shared| {
        let count = (shared.header.hint_count.load(Relaxed) as usize).min(MAX_HINTS);
        shared.hints.get(mutator.below(count)).filter(|_| count > 0)
    });
    mutator.mutate(buffer, len.min(max_len), hint.as_ref())
}
