//! The library that `stress` preloads into the programs that it runs. Allocations and name lookups are not system
//! calls, so the tracer needs this library's help to fail them.
#![cfg_attr(not(test), no_std)]

mod arch;
#[path = "../abi/ask.rs"]
mod ask;
#[allow(dead_code)]
#[path = "../abi/faults/functions.rs"]
mod functions;

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use functions::Function;

const ENOMEM: c_int = 12;
const EAI_AGAIN: c_int = -3;
const RTLD_NEXT: isize = -1;

/// Which calls the tracer wants to be asked about.
static WANTED: AtomicU32 = AtomicU32::new(ask::ALL);
/// The keys of recent calls.
static LATELY: [AtomicU32; 1 << 12] = [const { AtomicU32::new(0) }; _];
/// A call of `dlsym` is under way.
static IS_LOOKING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> usize;
    safe fn __errno_location() -> *mut c_int;
}

/// Each wrapper jumps to the real function or to a function that fails, so it leaves no frame of its own.
macro_rules! wrappers {
    ($($name:ident $function:ident,)*) => {$(
        const _: () = {
            static REAL: AtomicUsize = AtomicUsize::new(0);

            extern "C" fn enter(saved: &ask::Saved) -> usize {
                const NAME: &CStr = match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                    Ok(name) => name,
                    Err(_) => unreachable!(),
                };
                choose(saved, Function::$function, NAME, &REAL)
            }

            #[cfg_attr(not(test), unsafe(no_mangle))]
            #[cfg_attr(test, allow(dead_code))]
            #[unsafe(naked)]
            unsafe extern "C" fn $name() {
                arch::choose_and_jump!(enter)
            }
        };
    )*};
}

wrappers! {
    malloc Malloc,
    calloc Calloc,
    realloc Realloc,
    aligned_alloc AlignedAlloc,
    memalign AlignedAlloc,
    posix_memalign PosixMemalign,
    getaddrinfo GetAddrInfo,
}

extern "C" fn null() -> usize {
    // SAFETY: the variable is this thread's own.
    unsafe { *__errno_location() = ENOMEM };
    0
}

extern "C" fn error<const NUMBER: c_int>() -> c_int {
    NUMBER
}

/// Returns the address of the function that is to handle the call.
fn choose(saved: &ask::Saved, function: Function, name: &CStr, real: &AtomicUsize) -> usize {
    let failure = match function {
        Function::PosixMemalign => error::<ENOMEM> as *const (),
        Function::GetAddrInfo => error::<EAI_AGAIN> as *const (),
        _ => null as *const (),
    };
    if real.load(Relaxed) == 0 {
        // Before glibc 2.34, `dlsym` calls `calloc`, and copes if that call fails.
        if IS_LOOKING.swap(true, Relaxed) && function == Function::Calloc {
            return failure.addr();
        }
        // SAFETY: the name is a C string.
        real.store(unsafe { dlsym(RTLD_NEXT, name.as_ptr()) }, Relaxed);
        IS_LOOKING.store(false, Relaxed);
    }
    if is_to_fail(saved, function) { failure.addr() } else { real.load(Relaxed) }
}

fn is_to_fail(saved: &ask::Saved, function: Function) -> bool {
    let address = core::ptr::from_ref(saved).addr() as u64;
    let key = ((saved.return_address ^ address << 24).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 34) as u32 | 4;
    let asks = match WANTED.load(Relaxed) {
        ask::ALL => true,
        ask::EXHAUSTED => return function.allocates(),
        ask::FRESH => LATELY[(key >> 3) as usize % LATELY.len()].swap(key, Relaxed) != key,
        wanted => wanted == key,
    };
    if !asks {
        return false;
    }
    let answer = arch::ask_tracer(function as usize, saved, key);
    WANTED.store(if answer < 0 { ask::NONE } else { (answer >> 1) as u32 }, Relaxed);
    answer > 0 && answer & 1 != 0
}

#[cfg(not(test))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    arch::trap()
}
