//! Runs a libFuzzer harness, for many inputs in each process.

use crate::abi::{MAX_HINTS, MAX_INPUT, PAGE, Request, SlotResult, Span, WARM_UP_INPUT};
use crate::abi::{batch, ending, notice, phase, request, setup, traits};
use crate::arch::{nr, optional, syscall};
use crate::engine::{self, header, shared};
use crate::mutate::Mutator;
use crate::sys::{self, Lock, Strings};
use crate::variant::IS_TWIN;
use crate::{counters, faults, runner, scratch, server, slot, twin};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

type TestOneInput = unsafe extern "C" fn(*const u8, usize) -> i32;
type CustomMutator = unsafe extern "C" fn(*mut u8, usize, usize, u32) -> usize;
type CustomCrossOver = unsafe extern "C" fn(*const u8, usize, *const u8, usize, *mut u8, usize, u32) -> usize;

static MUTATOR: Lock<Mutator> = Lock::new(Mutator::new(0));

/// The harness, if the program has no `main` of its own. See `glue/harness.s`.
fn harness() -> Option<TestOneInput> {
    optional!(unsafe "__squall_harness_main" as TestOneInput)
}

fn custom_mutator() -> Option<CustomMutator> {
    optional!(unsafe "LLVMFuzzerCustomMutator" as CustomMutator)
}

fn custom_crossover() -> Option<CustomCrossOver> {
    optional!(unsafe "LLVMFuzzerCustomCrossOver" as CustomCrossOver)
}

pub fn traits() -> u32 {
    harness().map_or(0, |_| traits::HARNESS)
        | custom_mutator().map_or(0, |_| traits::CUSTOM_MUTATOR)
        | custom_crossover().map_or(0, |_| traits::CUSTOM_CROSSOVER)
}

/// # Safety
/// The arguments must be those of `main`.
pub unsafe fn initialize(argc: &mut i32, argv: &mut Strings) {
    if let Some(initialize) =
        optional!(unsafe "LLVMFuzzerInitialize" as unsafe extern "C" fn(*mut i32, *mut Strings) -> i32)
    {
        // SAFETY: passed on to the caller.
        unsafe {
            twin::define(core::ptr::from_mut(argc).cast(), size_of::<i32>());
            twin::define(core::ptr::from_mut(argv).cast(), size_of::<Strings>());
            initialize(argc, argv);
        }
    }
}

/// Calls the harness on a copy of `input`, with the slot's faults if it `is_slot`. In the twin the copy is a block of
/// exactly the input's size, so that the sanitizer sees a read past its end. Otherwise the copy is in `buffer`.
///
/// # Safety
/// The harness must have been initialised, and no other run may be under way.
#[inline]
pub unsafe fn test_one_input(input: &[u8], buffer: &mut [u8], is_slot: bool) -> i32 {
    // SAFETY: the copy has room for the input, and lives until the harness returns.
    unsafe {
        // The sanitizer's `malloc(0)` has one usable byte, so the empty input points just past that.
        let block = if IS_TWIN { sys::malloc(input.len().max(1)).cast() } else { buffer[..input.len()].as_mut_ptr() };
        let copy = block.add(usize::from(IS_TWIN && input.is_empty()));
        copy.copy_from_nonoverlapping(input.as_ptr(), input.len());
        twin::define(copy, input.len());
        if is_slot {
            faults::arm();
        }
        let verdict = harness().map_or(0, |test| test(copy, input.len()));
        faults::disarm();
        if IS_TWIN {
            sys::free(block.cast());
        }
        verdict
    }
}

/// Tells glibc to keep some freed memory. Otherwise it gives the memory back to the kernel, and the next run faults
/// each page in again, which took a quarter of a font engine's time. The amount kept is small beside the memory limit.
fn keep_freed_memory() {
    const M_TRIM_THRESHOLD: i32 = -1;
    const M_MMAP_THRESHOLD: i32 = -3;
    let largest = (header().memory_limit.load(Relaxed) / 64).clamp(128 << 10, 32 << 20) as i32;
    if let Some(set) = optional!(unsafe "mallopt" as extern "C" fn(i32, i32) -> i32).filter(|_| !IS_TWIN) {
        set(M_MMAP_THRESHOLD, largest);
        set(M_TRIM_THRESHOLD, 2 * largest);
    }
}

/// Becomes the fork server, and runs batches in each runner.
///
/// # Safety
/// The harness must have been initialised, and this must be the main thread.
pub unsafe fn run() -> ! {
    keep_freed_memory();
    let buffer = sys::allocate(MAX_INPUT + PAGE);
    if engine::set_up_with(setup::WARM_UP) {
        // SAFETY: passed on to the caller.
        unsafe { test_one_input(WARM_UP_INPUT, buffer, false) };
    }
    // SAFETY: passed on to the caller.
    unsafe { server::serve_after_setup() };
    if engine::set_up_with(setup::FORK_EARLY) {
        scratch::remember();
        counters::clear();
    }
    if engine::batch_has(batch::WARM) {
        // SAFETY: passed on to the caller.
        unsafe { test_one_input(WARM_UP_INPUT, buffer, false) };
        counters::clear();
    }
    let is_runner = flag_that_children_lose();
    loop {
        while header().next.load(Relaxed) < header().end.load(Relaxed) {
            // SAFETY: passed on to the caller.
            if !unsafe { run_slot(buffer, is_runner) } {
                break;
            }
        }
        if engine::batch_has(batch::CHECK_LEAKS) && header().next.load(Relaxed) >= header().end.load(Relaxed) {
            header().phase.store(phase::CHECKING_LEAKS, Relaxed);
            twin::check_leaks();
        }
        if engine::batch_has(batch::CAPTURE) {
            sys::flush_output();
        }
        if !engine::batch_has(batch::KEEP_FILES) && scratch::tidy() {
            engine::notify(notice::LEFT_FILES);
        }
        runner::end_turn();
    }
}

/// Returns a flag that is set in this process and clear in any process that the harness forks. Such a child must not go
/// on to run inputs too.
fn flag_that_children_lose() -> &'static AtomicBool {
    const MADV_WIPEONFORK: usize = 18;
    let flag = sys::keep(AtomicBool::new(true));
    // SAFETY: the flag has a page to itself, and zero is a valid value.
    unsafe { syscall!(nr::MADVISE, flag.as_ptr(), PAGE, MADV_WIPEONFORK) };
    flag
}

/// Runs the current slot. Returns whether the batch goes on.
///
/// # Safety
/// As for [`test_one_input`]. `buffer` must have room for [`MAX_INPUT`] bytes.
#[inline]
unsafe fn run_slot(buffer: &mut [u8], is_runner: &AtomicBool) -> bool {
    let request = engine::request();
    let (input, mutated) = match request.flags & (request::MUTATE | request::CROSS_OVER) {
        // SAFETY: the input is used only during this slot.
        0 => (unsafe { engine::input(request.input) }, Span::default()),
        // SAFETY: passed on to the caller.
        _ => unsafe { mutate(&request, buffer) },
    };
    slot::begin(mutated);
    // SAFETY: passed on to the caller.
    let mut ending =
        if unsafe { test_one_input(input, buffer, true) } == -1 { ending::REJECTED } else { ending::RETURNED };
    if !is_runner.load(Relaxed) {
        sys::exit(0);
    }
    if slot::is_too_heavy() {
        ending = ending::OVER_MEMORY;
    }
    if engine::batch_has(batch::TIDY) && scratch::tidy() {
        engine::notify(notice::LEFT_FILES);
    }
    slot::finish(SlotResult { ending, mutated, flags: faults::take_flags(), ..SlotResult::default() })
}

/// Lets the target's own mutator or crossover make the input, and stores the input where the engine can read it.
///
/// # Safety
/// As for [`run_slot`]. The bytes must not be used after the turn has gone back to the engine.
unsafe fn mutate(request: &Request, buffer: &mut [u8]) -> (&'static [u8], Span) {
    header().phase.store(phase::MUTATING, Relaxed);
    let max_len = (header().max_len.load(Relaxed) as usize).min(MAX_INPUT);
    // SAFETY: the inputs are used only during this slot.
    let (input, other) = (unsafe { engine::input(request.input) }, unsafe { engine::input(request.other) });
    let out = buffer.as_mut_ptr();
    MUTATOR.with(|mutator| *mutator = Mutator::new(request.seed));
    // SAFETY: the buffer has room for the longest input, and the functions have libFuzzer's signatures.
    let len = unsafe {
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

/// What a custom mutator calls to change plain bytes. Returns their new length.
///
/// # Safety
/// `data` must have room for `max_len` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn LLVMFuzzerMutate(data: *mut u8, len: usize, max_len: usize) -> usize {
    if max_len == 0 {
        return 0;
    }
    // SAFETY: passed on to the caller.
    let (buffer, len) = (unsafe { core::slice::from_raw_parts_mut(data, max_len) }, len.min(max_len));
    let mutate = |mutator: &mut Mutator| {
        let hint = engine::attached().and_then(|shared| {
            let count = (shared.header.hint_count.load(Relaxed) as usize).min(MAX_HINTS);
            shared.hints.get(mutator.below(count)).filter(|_| count > 0)
        });
        mutator.mutate(buffer, len, hint.as_ref())
    };
    MUTATOR.with(mutate).unwrap_or(len)
}
