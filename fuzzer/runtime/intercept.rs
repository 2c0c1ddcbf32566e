//! Catches a program's system calls.
//!
//! Syscall User Dispatch traps every call that the runtime does not make itself. A trap costs microseconds, so where it
//! comes from a familiar sequence in libc, that place is patched to call the runtime directly from then on.

use crate::abi::PAGE;
use crate::prologue::jump;
use crate::signals::{self, Context, Information, SIGSYS, register};
use crate::sys::{self, Global, List, nr};
use crate::{objects, patch, redirect, rewind};
use core::arch::naked_asm;
use core::ops::Range;

const TRAMPOLINE_BYTES: usize = 16 * PAGE;
/// More than there is room for trampolines.
const MAX_PATCHED: usize = TRAMPOLINE_BYTES / 32;

pub type Arguments = [usize; 6];

/// Lives outside the memory that is rewound.
struct State {
    /// The kernel reads this at each call, and traps if it is 1.
    is_on: u8,
    libc: Range<usize>,
    /// The sanitizer's calls look after its own state, which is not rewound.
    sanitizer: Range<usize>,
    trampolines: &'static mut [u8],
    /// Each call that has been patched, and where the code after it now is.
    patched: List<(usize, usize)>,
}

static STATE: Global<*mut State> = Global::new(core::ptr::null_mut());

fn state() -> Option<&'static mut State> {
    // SAFETY: interception is on only while there is one thread, and no caller holds on to this.
    unsafe { STATE.get().as_mut() }
}

/// Returns whether the kernel can do it. Interception starts switched off.
pub fn install() -> bool {
    const SET_DISPATCH: usize = 59;
    let code = |object: Option<objects::Object>| object.map_or(0..0, |object| object.code());
    let trampolines = sys::allocate(TRAMPOLINE_BYTES);
    // SAFETY: the pages are the runtime's own.
    let can_patch =
        unsafe { syscall!(nr::MPROTECT, trampolines.as_ptr(), TRAMPOLINE_BYTES, patch::READ_WRITE_EXECUTE) } == 0;
    let trampolines = if can_patch { trampolines } else { &mut [] };
    let state = sys::keep(State {
        is_on: 0,
        libc: code(objects::libc()),
        sanitizer: code(objects::sanitizer()),
        trampolines,
        patched: List::new(MAX_PATCHED),
    });
    catch_traps();
    let gate = sys::gate_range();
    // SAFETY: there is one thread, and the switch is never freed.
    unsafe {
        *STATE.get() = state;
        syscall!(nr::PRCTL, SET_DISPATCH, 1, gate.start, gate.len(), &raw const state.is_on) == 0
    }
}

pub fn switch(on: bool) {
    if let Some(state) = state() {
        // SAFETY: the reference is valid. The write is volatile because only the kernel reads it next.
        unsafe { (&raw mut state.is_on).write_volatile(on.into()) }
    }
}

pub fn is_on() -> bool {
    state().is_some_and(|state| state.is_on == 1)
}

/// Also for the traps of [`redirect`]'s filter.
pub fn catch_traps() {
    signals::handle_on_own_stack(SIGSYS, on_trap);
}

extern "C" fn on_trap(_: i32, information: &Information, context: &mut Context) {
    const FROM_FILTER: i32 = 1;
    let (number, site) = (context.registers[register::RAX], context.registers[register::RIP] - 2);
    let arguments = register::ARGUMENTS.map(|register| context.registers[register]);
    let from_sanitizer = state().is_some_and(|state| state.sanitizer.contains(&site));
    let result = match information.code {
        ..=0 => signals::die(SIGSYS),
        // SAFETY: the target's own call.
        FROM_FILTER => Some(unsafe { redirect::call(number, &arguments) }),
        // SAFETY: the sanitizer's own call.
        _ if from_sanitizer && !rewind::ends_run(number) => Some(unsafe { sys::call(number, &arguments) }),
        _ => rewind::serve(number, &arguments),
    };
    let Some(result) = result else {
        // Interception is off now, so the program makes the call again itself.
        context.registers[register::RIP] = site;
        return;
    };
    context.registers[register::RAX] = result as usize;
    if number == nr::RT_SIGPROCMASK {
        // Returning from this handler would put the old mask back.
        // SAFETY: only reads the mask.
        unsafe { syscall!(nr::RT_SIGPROCMASK, 0, 0, &raw mut context.mask, 8) };
    }
    let Some(state) = state() else { return };
    // A checkpoint may lie inside this handler, which then returns in every run, to code that the first has patched.
    if let Some(&(_, after)) = state.patched.iter().find(|(patched, _)| *patched == site) {
        context.registers[register::RIP] = after;
    } else if state.is_on == 1 && (from_sanitizer || state.libc.contains(&site)) {
        let entry = if from_sanitizer { sys::unwatched_call() } else { enter as *const () as usize };
        if let Some(after) = shortcut(state, site, number, entry) {
            state.patched.push((site, after));
            context.registers[register::RIP] = after;
        }
    }
}

/// Patches the call at `site` to go through a trampoline to `entry`. Returns where the code after the call now is.
fn shortcut(state: &mut State, site: usize, number: usize, entry: usize) -> Option<usize> {
    const CLEAR_EAX: [u8; 2] = [0x31, 0xc0];
    const COMPARE_RESULT: [u8; 6] = [0x48, 0x3d, 0x00, 0xf0, 0xff, 0xff];
    let [a, b, c, d] = (number as u32).to_le_bytes();
    let load_number = [0xb8, a, b, c, d];
    // SAFETY: a call is never at the very start or end of an object's code.
    let (before, after) = unsafe { (((site - 5) as *const [u8; 5]).read(), ((site + 2) as *const [u8; 6]).read()) };
    // The jump takes the place of the instruction that loads the number. For `read` that is too short, so it also
    // covers the call and the comparison after it.
    let (start, moved): (usize, &[u8]) = match () {
        _ if before == load_number => (site - 5, &[]),
        _ if number == nr::READ && before[3..] == CLEAR_EAX && after == COMPARE_RESULT => (site - 2, &COMPARE_RESULT),
        _ => return None,
    };
    let call: [&[u8]; 6] = [
        &[0x48, 0x8d, 0x64, 0x24, 0x80], // lea rsp, [rsp - 128], to spare the red zone
        &load_number,
        &[0x49, 0xbb], // mov r11, entry
        &entry.to_le_bytes(),
        &[0x41, 0xff, 0xd3],                      // call r11
        &[0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0], // lea rsp, [rsp + 128]
    ];
    let call_len: usize = call.iter().map(|part| part.len()).sum();
    let trampoline = state.trampolines.split_off_mut(..call_len + moved.len() + 5)?;
    let address = trampoline.as_ptr().addr();
    let back = jump(address + call_len + moved.len(), site + 2 + moved.len())?;
    for (to, from) in trampoline.iter_mut().zip(call.into_iter().chain([moved, &back]).flatten()) {
        *to = *from;
    }
    // SAFETY: there is one thread, and it goes on at the address that is returned.
    unsafe { patch::write(start, &jump(start, address)?) }.then_some(address + call_len)
}

/// Makes a system call for the target, and serves it if the run is being rewound.
///
/// # Safety
/// The arguments must be valid for the call, and it must not be one like `clone`, which has to be made where it stands.
pub unsafe extern "C" fn call(number: usize, arguments: &Arguments) -> isize {
    let served = if is_on() { rewind::serve(number, arguments) } else { None };
    // SAFETY: passed on to the caller.
    served.unwrap_or_else(|| unsafe { redirect::call(number, arguments) })
}

/// Only calls that have been served are patched to come here. Takes a call in the kernel's registers and, like the kernel, changes only `rax`, `rcx` and `r11`.
#[unsafe(naked)]
extern "C" fn enter() {
    naked_asm!(
        "push rbp; mov rbp, rsp",
        "push r9; push r8; push r10; push rdx; push rsi; push rdi",
        "mov rsi, rsp; mov rdi, rax",
        "and rsp, -16; sub rsp, 256",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movaps [rsp + 16 * \\n], xmm\\n; .endr",
        "call {serve}",
        ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; movaps xmm\\n, [rsp + 16 * \\n]; .endr",
        "lea rsp, [rbp - 48]",
        "pop rdi; pop rsi; pop rdx; pop r10; pop r8; pop r9; pop rbp",
        "ret",
        serve = sym call,
    )
}
