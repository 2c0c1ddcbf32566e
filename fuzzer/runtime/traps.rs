//! Catches the target's system calls, and passes them to `rewind` or `redirect`.
//!
//! A trap costs microseconds. So where a trap comes from a familiar sequence of instructions in libc, that place is
//! patched to call the runtime directly from then on.

use crate::abi::PAGE;
use crate::arch::code::CallPatch;
use crate::arch::{self, Arguments, Context, nr, syscall};
use crate::sys::signal::{self, Information, SIGSYS};
use crate::sys::{self, List, Lock, StaticRef};
use crate::{interception, objects, patch, redirect, rewind};
use core::ops::Range;

const TRAMPOLINE_BYTES: usize = 16 * PAGE;

struct Patcher {
    /// The addresses of libc's code.
    libc: Range<usize>,
    /// The addresses of the sanitizer's code. Its calls look after its own state, which is not rewound.
    sanitizer: Range<usize>,
    patches: Lock<Patches>,
}

struct Patches {
    /// The room that is left for trampolines.
    room: &'static mut [u8],
    /// The address of each call that has been patched, and where the code after the call now is.
    made: List<(usize, usize)>,
}

/// It is in the arena, because patches outlast a rewind.
static PATCHER: StaticRef<Patcher> = StaticRef::new();

/// Gets interception ready, but leaves it switched off. Returns whether the kernel can intercept.
pub fn install() -> bool {
    let code = |object: Option<objects::Object>| object.map_or(0..0, |object| object.code());
    let room = sys::allocate(TRAMPOLINE_BYTES);
    // SAFETY: the pages are the runtime's own.
    let can_patch = unsafe { syscall!(nr::MPROTECT, room.as_ptr(), TRAMPOLINE_BYTES, patch::READ_WRITE_EXECUTE) } == 0;
    let made = List::new(TRAMPOLINE_BYTES / CallPatch::MIN_TRAMPOLINE_LEN);
    PATCHER.set(sys::keep(Patcher {
        libc: code(objects::libc()),
        sanitizer: code(objects::sanitizer()),
        patches: Lock::new(Patches { room: if can_patch { room } else { &mut [] }, made }),
    }));
    catch();
    interception::install()
}

/// Handles SIGSYS, which comes both from interception and from the filter in `redirect`.
pub fn catch() {
    // SAFETY: the handler is for this signal.
    unsafe { signal::handle_on_own_stack(SIGSYS, on_trap) };
}

/// # Safety
/// The arguments must be those that the kernel passed for SIGSYS.
unsafe extern "C" fn on_trap(_: i32, information: &Information, context: &mut Context) {
    const FROM_FILTER: i32 = 1;
    let (number, arguments, site) = context.system_call();
    let is_from_sanitizer = PATCHER.get().is_some_and(|patcher| patcher.sanitizer.contains(&site));
    // SAFETY: the interrupted code was making this call, and goes on with the call's result.
    unsafe {
        let result = match information.code {
            ..=0 => interception::die(SIGSYS),
            FROM_FILTER => Some(redirect::call(number, &arguments)),
            _ if is_from_sanitizer && number != nr::EXIT_GROUP => Some(arch::call(number, &arguments)),
            _ => rewind::serve(number, &arguments),
        };
        // Without a result, interception is off now, and the program makes the call again itself.
        let Some(result) = result else { return context.jump_to(site) };
        context.set_result(result);
        if let Some(after_call) = PATCHER.get().and_then(|patcher| patcher.patch(site, number)) {
            context.jump_to(after_call);
        }
    }
    if number == nr::RT_SIGPROCMASK {
        // Returning from this handler would otherwise put the old mask back.
        context.mask = signal::blocked();
    }
}

impl Patcher {
    /// Patches a call if it can be patched and has not been. Returns where the code after a patched call now is.
    ///
    /// # Safety
    /// This thread must have trapped on the call at `site`, and must go on at the address that is returned.
    unsafe fn patch(&self, site: usize, number: usize) -> Option<usize> {
        self.patches.try_with(|Patches { room, made }| {
            // A checkpoint may lie inside the handler. The handler then returns in every run, though the first run has
            // patched the call.
            if let Some(&(_, after_call)) = made.iter().find(|(patched, _)| *patched == site) {
                return Some(after_call);
            }
            let entry = match () {
                _ if !interception::is_on() => return None,
                _ if self.sanitizer.contains(&site) => arch::gate::raw_entry(),
                _ if self.libc.contains(&site) => (enter as *const ()).addr(),
                _ => return None,
            };
            // SAFETY: passed on to the caller. While interception is on, there is no other thread.
            unsafe {
                let CallPatch { address, jump, after_call } = CallPatch::new(site, number, entry, room)?;
                patch::write(address, &jump).then(|| made.push((site, after_call))).map(|_| after_call)
            }
        })?
    }
}

/// Makes a system call for the target, or serves it if the run is being rewound.
///
/// # Safety
/// The arguments must be valid for the call. It must not be a call like `clone`, which only works in its own place.
pub unsafe extern "C" fn call(number: usize, arguments: &Arguments) -> isize {
    // SAFETY: passed on to the caller.
    unsafe {
        let served = if interception::is_on() { rewind::serve(number, arguments) } else { None };
        served.unwrap_or_else(|| redirect::call(number, arguments))
    }
}

/// Where the trampolines of libc's calls lead. A call is patched only after it has been served, so `clone` and its like
/// never come here.
///
/// # Safety
/// As for [`call`], but with the call in the kernel's registers.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    arch::enter_patched_call!(call)
}
