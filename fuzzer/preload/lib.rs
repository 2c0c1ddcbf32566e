//! Preloaded into the programs that `stress` runs, since allocations and name lookups are not system calls.
#![cfg_attr(not(test), no_std)]

#[path = "../abi/ask.rs"]
mod ask;
#[allow(dead_code)]
#[path = "../abi/faults/functions.rs"]
mod functions;

use core::arch::{asm, naked_asm};
use core::ffi::{c_char, c_int};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use functions::Function;

const ENOMEM: c_int = 12;
const EAI_AGAIN: c_int = -3;
const RTLD_NEXT: isize = -1;

static WANTED: AtomicU32 = AtomicU32::new(ask::ALL);
static LATELY: [AtomicU32; 1 << 12] = [const { AtomicU32::new(0) }; _];
static IS_LOOKING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn dlsym(handle: isize, name: *const c_char) -> usize;
    safe fn __errno_location() -> &'static mut c_int;
}

/// Each one jumps to the real function or to a failure, and so leaves no frame of its own.
macro_rules! stand_ins {
    ($($name:ident $function:ident,)*) => {$(
        const _: () = {
            static REAL: AtomicUsize = AtomicUsize::new(0);

            extern "C" fn enter(saved: &ask::Saved) -> usize {
                choose(saved, Function::$function, concat!(stringify!($name), "\0"), &REAL)
            }

            #[cfg_attr(not(test), unsafe(no_mangle))]
            #[cfg_attr(test, allow(dead_code))]
            #[unsafe(naked)]
            extern "C" fn $name() {
                naked_asm!(
                    "push rbp; push rdi; push rsi; push rdx; push rcx",
                    "mov rdi, rsp; call {}",
                    "pop rcx; pop rdx; pop rsi; pop rdi; pop rbp; jmp rax",
                    sym enter
                )
            }
        };
    )*};
}

stand_ins! {
    malloc Malloc,
    calloc Calloc,
    realloc Realloc,
    aligned_alloc AlignedAlloc,
    memalign AlignedAlloc,
    posix_memalign PosixMemalign,
    getaddrinfo GetAddrInfo,
}

extern "C" fn null() -> usize {
    *__errno_location() = ENOMEM;
    0
}

extern "C" fn error<const NUMBER: c_int>() -> c_int {
    NUMBER
}

fn choose(saved: &ask::Saved, function: Function, name: &str, real: &AtomicUsize) -> usize {
    let failure = match function {
        Function::PosixMemalign => error::<ENOMEM> as *const (),
        Function::GetAddrInfo => error::<EAI_AGAIN> as *const (),
        _ => null as *const (),
    };
    if real.load(Relaxed) == 0 {
        // Before glibc 2.34, `dlsym` calls `calloc`, and does without.
        if IS_LOOKING.swap(true, Relaxed) && function == Function::Calloc {
            return failure.addr();
        }
        // SAFETY: the name ends with a NUL.
        real.store(unsafe { dlsym(RTLD_NEXT, name.as_ptr().cast()) }, Relaxed);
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
    let answer: i64;
    // SAFETY: the kernel only refuses it, and the tracer only reads.
    unsafe {
        asm!("syscall", inlateout("rax") ask::CALL => answer, in("rdi") u64::from(ask::MARK), in("rsi") function as usize,
             in("rdx") saved, in("r10") u64::from(key), lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    WANTED.store(if answer < 0 { ask::NONE } else { (answer >> 1) as u32 }, Relaxed);
    answer > 0 && answer & 1 != 0
}

#[cfg(not(test))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: it only ends the process.
    unsafe { asm!("ud2", options(noreturn)) }
}
