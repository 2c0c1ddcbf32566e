//! The handlers for allocations. In the fast variant they also count blocks, which shows the runs that may leak.

use super::call::{Hooked, fail};
use super::run::{Run, set_inside, with_run};
use crate::abi::faults::{Call, Effect, Facts, Function};
use crate::objects;
use crate::sys::{self, MAP_ANONYMOUS, StaticRef};
use crate::variant::IS_TWIN;
use core::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

/// Blocks allocated minus blocks freed. Threads may lose counts, which at worst costs a needless check by the twin.
static BALANCE: AtomicIsize = AtomicIsize::new(0);
static HAS_BUDGET: AtomicBool = AtomicBool::new(false);

/// Functions of the allocator and of the C++ library, if the program has them.
#[derive(Clone, Copy, Default)]
struct Helpers {
    size_of: Option<unsafe extern "C" fn(usize) -> usize>,
    new_handler: Option<extern "C" fn() -> Option<extern "C" fn()>>,
    throw: Option<extern "C" fn() -> !>,
}

static HELPERS: StaticRef<Helpers> = StaticRef::new();

pub fn find_helpers() {
    let addresses =
        [c"malloc_usable_size", c"_ZSt15get_new_handlerv", c"_ZSt17__throw_bad_allocv"].map(objects::defining);
    let [size_of, new_handler, throw] = addresses.map(Option::unwrap_or_default);
    // SAFETY: these are the functions' signatures.
    let helpers = unsafe {
        use core::mem::transmute;
        Helpers {
            size_of: transmute::<usize, Option<unsafe extern "C" fn(usize) -> usize>>(size_of),
            new_handler: transmute::<usize, Option<extern "C" fn() -> Option<extern "C" fn()>>>(new_handler),
            throw: transmute::<usize, Option<extern "C" fn() -> !>>(throw),
        }
    };
    HELPERS.set(sys::keep(helpers));
}

fn helpers() -> Helpers {
    HELPERS.get().copied().unwrap_or_default()
}

pub fn begin() {
    BALANCE.store(0, Relaxed);
    HAS_BUDGET.store(false, Relaxed);
}

#[inline]
pub fn take_balance() -> isize {
    let balance = BALANCE.load(Relaxed);
    BALANCE.store(0, Relaxed);
    balance
}

/// How many bytes a block counts against the memory budget.
///
/// # Safety
/// `block` must be allocated, or null.
unsafe fn weight(block: usize) -> isize {
    if !HAS_BUDGET.load(Relaxed) || block == 0 {
        return 0;
    }
    // SAFETY: passed on to the caller.
    helpers().size_of.map_or(0, |size_of| unsafe { size_of(block) } as isize)
}

#[inline]
fn account(blocks: isize, bytes: isize) {
    BALANCE.store(BALANCE.load(Relaxed) + blocks, Relaxed);
    if bytes != 0 {
        with_run(|run| run.injector.memory_left = run.injector.memory_left.map(|left| left.saturating_sub(bytes)));
    }
}

/// Decides whether an allocation fails.
///
/// # Safety
/// `old` must be the block that the new one would replace, or null.
#[inline]
unsafe fn is_refused(call: &Hooked, size: usize, old: usize) -> bool {
    let decide = |run: &mut Run| {
        HAS_BUDGET.store(!IS_TWIN && run.injector.memory_left.is_some(), Relaxed);
        // SAFETY: passed on to the caller.
        let growth = size.saturating_sub(unsafe { weight(old) } as usize).max(size.min(1));
        run.injector.decide(call, size, Some(Facts::of(Call::Allocate, growth)), 0)
    };
    with_run(decide).flatten().is_some()
}

/// # Safety
/// `call` must be a call of an allocating function that has not been passed on.
pub unsafe fn allocate(call: &Hooked) -> isize {
    use Function::*;
    let ([a, b, c, ..], function) = (call.arguments, call.function());
    // SAFETY: the function is about to read the same string.
    let length =
        |limit: usize| (0..limit).take_while(|at| unsafe { ((a + at) as *const u8).read_volatile() } != 0).count();
    let (size, old) = match function {
        Calloc => (a.saturating_mul(b), 0),
        Realloc => (b, a),
        ReallocArray => (b.saturating_mul(c), a),
        AlignedAlloc => (b, 0),
        PosixMemalign => (c, 0),
        // SAFETY: passed on to the caller.
        Strdup | Strndup if a == 0 => return unsafe { call.pass() },
        Strdup => (length(usize::MAX) + 1, 0),
        Strndup => (length(b) + 1, 0),
        _ => (a, 0),
    };
    let handler = || helpers().new_handler.and_then(|get| get());
    // A C++ new-handler may throw, and the `nothrow` form of `new` would have to catch that. So it fails only if there
    // is no handler.
    let may_fail = function != NothrowNew || handler().is_none();
    // SAFETY: passed on to the caller.
    while may_fail && unsafe { is_refused(call, size, old) } {
        sys::set_errno(Effect::NoMemory.error());
        match (function, helpers().throw) {
            (New, Some(throw)) => handler().map_or_else(|| throw(), |handler| handler()),
            (New, None) => break,
            (PosixMemalign, _) => return Effect::NoMemory.error() as isize,
            _ => return 0,
        }
    }
    set_inside(true);
    // SAFETY: passed on to the caller. The old block is weighed before the call can free it.
    let (old_weight, result) = unsafe { (weight(old), call.pass()) };
    if !IS_TWIN {
        let block = match function {
            // SAFETY: the call has just written the block's address there.
            PosixMemalign if result as i32 == 0 => unsafe { *(a as *const usize) },
            PosixMemalign => 0,
            _ => result as usize,
        };
        if block != 0 || size == 0 {
            // SAFETY: the call has just returned this block.
            account(isize::from(block != 0) - isize::from(old != 0), unsafe { weight(block) } - old_weight);
        }
    }
    set_inside(false);
    result
}

/// # Safety
/// `call` must be a call of `free` that has not been passed on.
pub unsafe fn free(call: &Hooked) -> isize {
    let block = call.arguments[0];
    set_inside(true);
    // SAFETY: passed on to the caller.
    account(-isize::from(block != 0), -unsafe { weight(block) });
    // SAFETY: passed on to the caller.
    let result = unsafe { call.pass() };
    set_inside(false);
    result
}

/// # Safety
/// `call` must be a call of `mmap` that has not been passed on.
pub unsafe fn map(call: &Hooked) -> isize {
    let [_, len, _, flags, ..] = call.arguments;
    // SAFETY: passed on to the caller.
    unsafe {
        if flags & MAP_ANONYMOUS != 0 && is_refused(call, len, 0) {
            fail(Effect::NoMemory.error())
        } else {
            call.pass()
        }
    }
}
