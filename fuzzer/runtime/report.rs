//! Writes the report for the engine, in the text format that the sanitizers use.

use crate::text::Text;
use crate::{engine, objects};
use core::ffi::c_void;

const MAX_FRAMES: usize = 200;

pub fn append(text: &[u8]) {
    engine::attached().into_iter().for_each(|shared| shared.add_to_report(text));
}

#[repr(C)]
struct Walk {
    /// The runtime's own frames come first. They are skipped until the frame with this address.
    interrupted: usize,
    count: usize,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(step: unsafe extern "C" fn(*mut c_void, &mut Walk) -> i32, walk: &mut Walk) -> i32;
    fn _Unwind_GetIPInfo(context: *mut c_void, exact: &mut i32) -> usize;
}

/// Appends the current stack, from the frame that was interrupted at this address outwards. Each frame is written as it
/// is found, so a smashed stack that crashes the unwinder still leaves its innermost frames.
pub fn append_stack(interrupted: usize) {
    unsafe extern "C" fn step(context: *mut c_void, walk: &mut Walk) -> i32 {
        const GO_ON: i32 = 0;
        const STOP: i32 = 5;
        let mut exact = 0;
        // SAFETY: the unwinder gave this context.
        let address = unsafe { _Unwind_GetIPInfo(context, &mut exact) };
        if walk.count == 0 && address != walk.interrupted {
            return GO_ON;
        }
        // A return address is just past its call.
        let address = address.wrapping_sub(usize::from(exact == 0));
        // SAFETY: an object stays loaded while its code is on the stack.
        let Some(object) = (unsafe { objects::containing(address) }) else { return STOP };
        let mut line = Text::new();
        line.push(b"    #").number(walk.count, 10).push(b" 0x").number(address, 16).push(b"  (");
        line.push(object.path().to_bytes()).push(b"+0x").number(address - object.base, 16).push(b")\n");
        append(line.bytes());
        walk.count += 1;
        if walk.count < MAX_FRAMES { GO_ON } else { STOP }
    }
    // SAFETY: the callback has the expected signature.
    unsafe { _Unwind_Backtrace(step, &mut Walk { interrupted, count: 0 }) };
    append(b"\n");
}
