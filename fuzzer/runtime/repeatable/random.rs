//! Replacements for libc's random sources.

use crate::mutate::Mutator;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// How often each length has been asked for. The lengths are counted apart because glibc's `malloc` asks for eight bytes
/// and AddressSanitizer's does not, which must not change the bytes that the program gets.
static DRAWS: [AtomicU32; 64] = [const { AtomicU32::new(0) }; _];

/// Makes all later values different.
pub fn vary() {
    DRAWS.iter().for_each(|draws| draws.store(1 << 16, Relaxed));
}

/// # Safety
/// `bytes` must have room for `len` bytes.
pub unsafe extern "C" fn fill(bytes: *mut u8, len: usize) -> usize {
    let draws = DRAWS[len % 64].fetch_add(1, Relaxed).wrapping_add(1);
    let mut random = Mutator::new(draws.wrapping_mul(64) | (len % 64) as u32);
    for index in 0..len {
        // SAFETY: passed on to the caller.
        unsafe { bytes.add(index).write(random.below(256) as u8) };
    }
    len
}

/// # Safety
/// `bytes` must have room for `len` bytes.
pub unsafe extern "C" fn getentropy(bytes: *mut u8, len: usize) -> i32 {
    // SAFETY: passed on to the caller.
    unsafe { fill(bytes, len) };
    0
}

pub extern "C" fn arc4random() -> u32 {
    let mut bytes = [0; 4];
    // SAFETY: the length is that of the array.
    unsafe { fill(bytes.as_mut_ptr(), bytes.len()) };
    u32::from_le_bytes(bytes)
}
