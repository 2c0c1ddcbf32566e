//! How the library that `stress` preloads asks the tracer whether a call is to fail.
//!
//! It makes the system call [`CALL`] with [`MARK`], the function's number, the address of its [`Saved`] registers, and its key.
//! The answer is which calls to ask about from then on, doubled, plus 1 if this one fails. Without a tracer it is an error.

/// `sched_getscheduler`, which refuses a negative process and which no container forbids.
pub const CALL: i64 = 145;
pub const MARK: u32 = 0xd371_616c;

/// Any other value is the one key to ask about. A key is a hash of where a call returns to and how deep the stack is.
pub const ALL: u32 = 0;
pub const NONE: u32 = 1;
/// Those whose key has not come up lately.
pub const FRESH: u32 = 2;
/// None, and every allocation fails.
pub const EXHAUSTED: u32 = 3;

#[repr(C)]
pub struct Saved {
    /// The first four, last first.
    pub arguments: [u64; 4],
    pub frame_pointer: u64,
    pub return_address: u64,
}
