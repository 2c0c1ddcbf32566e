//! Allocations that fail. The fast variant also counts blocks, which shows it the runs that may leak.

use super::hooks::{Hooked, errno, fail};
use super::{set_inside, with_run};
use crate::abi::faults::{Call, Effect, Facts, Function};
use crate::sys::Global;
use crate::{IS_TWIN, objects};
use core::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

/// Blocks allocated minus blocks freed. Threads may lose counts, which only costs a look by the twin.
static BALANCE: AtomicIsize = AtomicIsize::new(0);
static HAS_BUDGET: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
struct Helpers {
    size_of: Option<extern "C" fn(usize) -> usize>,
    new_handler: Option<extern "C" fn() -> Option<extern "C" fn()>>,
    throw: Option<extern "C" fn() -> !>,
}

static HELPERS: Global<Helpers> = Global::new(Helpers { size_of: None, new_handler: None, throw: None });

pub fn find_helpers() {
    let addresses =
        [c"malloc_usable_size", c"_ZSt15get_new_handlerv", c"_ZSt17__throw_bad_allocv"].map(objects::defining);
    let [size_of, new_handler, throw] = addresses.map(Option::unwrap_or_default);
    // SAFETY: there is one thread, and these are the functions' signatures.
    unsafe {
        use core::mem::transmute;
        *HELPERS.get() = Helpers {
            size_of: transmute::<usize, Option<extern "C" fn(usize) -> usize>>(size_of),
            new_handler: transmute::<usize, Option<extern "C" fn() -> Option<extern "C" fn()>>>(new_handler),
            throw: transmute::<usize, Option<extern "C" fn() -> !>>(throw),
        }
    };
}

fn helpers() -> Helpers {
    // SAFETY: only written before the first run.
    unsafe { *HELPERS.get() }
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

/// What a block counts against a budget.
fn weight(block: usize) -> isize {
    helpers().size_of.filter(|_| HAS_BUDGET.load(Relaxed) && block != 0).map_or(0, |size_of| size_of(block) as isize)
}

#[inline]
fn account(blocks: isize, bytes: isize) {
    BALANCE.store(BALANCE.load(Relaxed) + blocks, Relaxed);
    if bytes != 0 {
        with_run(|run| run.plan.memory_left = run.plan.memory_left.map(|left| left.saturating_sub(bytes)));
    }
}

/// `old` is a block that the new one would replace.
#[inline]
fn is_refused(call: &Hooked, size: usize, old: usize) -> bool {
    let decide = |run: &mut super::Run| {
        HAS_BUDGET.store(!IS_TWIN && run.plan.memory_left.is_some(), Relaxed);
        let growth = size.saturating_sub(weight(old) as usize).max(size.min(1));
        run.plan.decide(call, size, Some(Facts::of(Call::Allocate, growth)), 0)
    };
    with_run(decide).flatten().is_some()
}

pub fn allocate(call: &Hooked) -> isize {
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
        Strdup | Strndup if a == 0 => return call.pass(),
        Strdup => (length(usize::MAX) + 1, 0),
        Strndup => (length(b) + 1, 0),
        _ => (a, 0),
    };
    let handler = || helpers().new_handler.and_then(|get| get());
    // A handler may throw, which this form would have to catch.
    let may_fail = function != NothrowNew || handler().is_none();
    while may_fail && is_refused(call, size, old) {
        *errno() = Effect::NoMemory.error();
        match (function, helpers().throw) {
            (New, Some(throw)) => handler().map_or_else(|| throw(), |handler| handler()),
            (New, None) => break,
            (PosixMemalign, _) => return Effect::NoMemory.error() as isize,
            _ => return 0,
        }
    }
    set_inside(true);
    let (old_weight, result) = (weight(old), call.pass());
    if !IS_TWIN {
        let block = match function {
            // SAFETY: it has just written there.
            PosixMemalign if result as i32 == 0 => unsafe { *(a as *const usize) },
            PosixMemalign => 0,
            _ => result as usize,
        };
        if block != 0 || size == 0 {
            account(isize::from(block != 0) - isize::from(old != 0), weight(block) - old_weight);
        }
    }
    set_inside(false);
    result
}

pub fn free(call: &Hooked) -> isize {
    let block = call.arguments[0];
    set_inside(true);
    account(-isize::from(block != 0), -weight(block));
    let result = call.pass();
    set_inside(false);
    result
}

pub fn map(call: &Hooked) -> isize {
    const ANONYMOUS: usize = 0x20;
    let [_, len, _, flags, ..] = call.arguments;
    if flags & ANONYMOUS != 0 && is_refused(call, len, 0) { fail(Effect::NoMemory.error()) } else { call.pass() }
}
