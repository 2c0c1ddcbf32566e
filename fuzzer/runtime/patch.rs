//! Changes code in this process's own copy of libc, the vDSO or the sanitizer.

use crate::abi::PAGE;
use crate::arch::code::{FAR_JUMP_LEN, far_jump};
use crate::arch::{nr, syscall};
use crate::sys::{PROT_EXEC, PROT_READ, PROT_WRITE};

pub const READ_WRITE_EXECUTE: usize = PROT_READ | PROT_WRITE | PROT_EXEC;

/// Overwrites code. Returns whether the kernel allowed it.
///
/// # Safety
/// `address` must be code that no thread is in the middle of, and `code` must be a correct replacement for it.
pub unsafe fn write(address: usize, code: &[u8]) -> bool {
    let start = address / PAGE * PAGE;
    // The kernel refuses to split the vDSO, so the second try covers both of its pages.
    let lens = [address + code.len() - start, 2 * PAGE];
    // SAFETY: passed on to the caller.
    unsafe {
        let Some(len) = lens.into_iter().find(|&len| syscall!(nr::MPROTECT, start, len, READ_WRITE_EXECUTE) == 0)
        else {
            return false;
        };
        (address as *mut u8).copy_from_nonoverlapping(code.as_ptr(), code.len());
        syscall!(nr::MPROTECT, start, len, PROT_READ | PROT_EXEC);
    }
    true
}

/// Makes every call of the function at `address` go to `replacement`.
///
/// # Safety
/// As for [`write`]. The function must have [`FAR_JUMP_LEN`] bytes to itself.
pub unsafe fn replace_function(address: Option<usize>, replacement: *const ()) -> Option<Replaced> {
    let code = far_jump(replacement.addr());
    let address = address?;
    // SAFETY: passed on to the caller.
    unsafe {
        let original = (address as *const [u8; FAR_JUMP_LEN]).read();
        write(address, &code).then_some(Replaced { address, original })
    }
}

pub struct Replaced {
    address: usize,
    original: [u8; FAR_JUMP_LEN],
}

impl Replaced {
    /// # Safety
    /// As for [`write`].
    pub unsafe fn undo(self) {
        // SAFETY: passed on to the caller.
        unsafe { write(self.address, &self.original) };
    }
}
