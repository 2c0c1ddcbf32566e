//! Changes code in this process's own copy of libc, the vDSO or the sanitizer.

use crate::abi::PAGE;
use crate::sys::nr;

pub const READ_WRITE_EXECUTE: usize = 7;
const READ_EXECUTE: usize = 5;

/// Returns whether the kernel allowed it.
///
/// # Safety
/// `address` must be code that no thread is in the middle of, and `code` must do its job.
pub unsafe fn write(address: usize, code: &[u8]) -> bool {
    let start = address / PAGE * PAGE;
    // The vDSO cannot be split, so the protection of its second page changes with its first.
    let lens = [address + code.len() - start, 2 * PAGE];
    // SAFETY: passed on to the caller.
    unsafe {
        let Some(len) = lens.into_iter().find(|&len| syscall!(nr::MPROTECT, start, len, READ_WRITE_EXECUTE) == 0)
        else {
            return false;
        };
        (address as *mut u8).copy_from_nonoverlapping(code.as_ptr(), code.len());
        syscall!(nr::MPROTECT, start, len, READ_EXECUTE);
    }
    true
}

/// Makes every call of the function at `address` go to `replacement`.
///
/// # Safety
/// As for [`write`]. The function must have twelve bytes to itself.
pub unsafe fn replace_function(address: Option<usize>, replacement: *const ()) -> Option<Replaced> {
    // mov rax, replacement; jmp rax
    let mut code = [0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xe0];
    code[2..10].copy_from_slice(&replacement.addr().to_le_bytes());
    let address = address?;
    // SAFETY: passed on to the caller.
    unsafe {
        let original = (address as *const [u8; 12]).read();
        write(address, &code).then_some(Replaced { address, original })
    }
}

pub struct Replaced {
    address: usize,
    original: [u8; 12],
}

impl Replaced {
    /// # Safety
    /// As for [`write`].
    pub unsafe fn undo(self) {
        // SAFETY: passed on to the caller.
        unsafe { write(self.address, &self.original) };
    }
}
