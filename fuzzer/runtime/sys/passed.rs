//! Turns the addresses that a target passes to a call into references.
//!
//! An address that is plainly bad gives `None`, so that the kernel can fail the call where a copy would crash.

use crate::abi::PAGE;
use crate::arch::layout::USER_END;
use core::ffi::CStr;
use core::slice;

/// Whether `count` values at this address could be in a process's memory.
fn is_plausible<T>(start: usize, count: usize) -> bool {
    let end = count.checked_mul(size_of::<T>()).and_then(|len| start.checked_add(len));
    start >= PAGE && start.is_multiple_of(align_of::<T>()) && end.is_some_and(|end| end < USER_END)
}

/// # Safety
/// If the address is plausible, it must point to `count` values that nothing changes during `'a`.
pub unsafe fn passed<'a, T>(start: usize, count: usize) -> Option<&'a [T]> {
    match count {
        0 => Some(&[]),
        // SAFETY: passed on to the caller.
        _ => is_plausible::<T>(start, count).then(|| unsafe { slice::from_raw_parts(start as *const T, count) }),
    }
}

/// # Safety
/// If the address is plausible, it must point to `count` writable values that nothing else uses during `'a`.
pub unsafe fn passed_mut<'a, T>(start: usize, count: usize) -> Option<&'a mut [T]> {
    match count {
        0 => Some(&mut []),
        // SAFETY: passed on to the caller.
        _ => is_plausible::<T>(start, count).then(|| unsafe { slice::from_raw_parts_mut(start as *mut T, count) }),
    }
}

/// # Safety
/// If the address is plausible, it must point to a C string that nothing changes during `'a`.
pub unsafe fn string_at<'a>(address: usize) -> Option<&'a CStr> {
    // SAFETY: passed on to the caller.
    is_plausible::<u8>(address, 0).then(|| unsafe { CStr::from_ptr(address as *const _) })
}
