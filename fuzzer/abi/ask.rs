//! How the library that `stress` preloads asks the tracer whether a call is to fail.
//!
//! The library makes the system call [`CALL`] with four arguments: [`MARK`], the function's number, the address of its
//! [`Saved`] registers, and the call's key. The key is a hash of the return address and the depth of the stack.
//!
//! Bit 0 of the answer is set if this call is to fail. The other bits say which calls to ask about from then on: either
//! one key, or one of the constants below. Without a tracer, the answer is an error.

/// The number of `sched_getscheduler`, which refuses a negative process id and which no container forbids.
pub const CALL: i64 = 145;
pub const MARK: u32 = 0xd371_616c;

/// Ask about every call.
pub const ALL: u32 = 0;
/// Ask about no call.
pub const NONE: u32 = 1;
/// Ask about the calls whose key has not come up lately.
pub const FRESH: u32 = 2;
/// Ask about no call, and fail every allocation.
pub const EXHAUSTED: u32 = 3;

#[repr(C)]
pub struct Saved {
    /// The first four arguments, in reverse order.
    pub arguments: [u64; 4],
    pub frame_pointer: u64,
    pub return_address: u64,
}
