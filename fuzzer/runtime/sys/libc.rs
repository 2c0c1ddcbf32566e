//! The few things for which the runtime needs the target's own libc.

use core::ffi::{c_char, c_void};

/// A list of C strings that ends with a null pointer, such as `argv`.
pub type Strings = *mut *mut c_char;

unsafe extern "C" {
    pub fn malloc(size: usize) -> *mut c_void;
    pub fn free(block: *mut c_void);
    /// Unlike the system call, libc's `fork` looks after libc's locks and runs the fork handlers.
    pub fn fork() -> i32;
    pub safe fn __errno_location() -> *mut i32;
    fn fflush(stream: usize) -> i32;
}

pub fn errno() -> i32 {
    // SAFETY: the variable is this thread's own.
    unsafe { *__errno_location() }
}

pub fn set_errno(error: i32) {
    // SAFETY: the variable is this thread's own.
    unsafe { *__errno_location() = error };
}

/// Writes out what the target has left in stdio's buffers.
pub fn flush_output() {
    // SAFETY: null means every stream.
    unsafe { fflush(0) };
}
