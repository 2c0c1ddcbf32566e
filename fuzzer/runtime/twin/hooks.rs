//! The functions that the compiler, the linker and the sanitizers make the twin call.

use super::log;
use crate::abi::{MAX_OPERAND, operands};
use crate::arch::layout::MAPPED_ADDRESSES;
use crate::{arch, report, text};
use core::ffi::{CStr, c_char};

/// Sanitizers print through this, so their reports arrive even if the target has closed standard error.
///
/// # Safety
/// `text` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn __sanitizer_on_print(text: *const c_char) {
    // SAFETY: the sanitizer passes a C string.
    report::append(unsafe { CStr::from_ptr(text) }.to_bytes());
}

#[cold]
fn log_integers(site: usize, operands: u16, size: usize, left: u64, right: u64) {
    // Comparisons of addresses are not logged: an address is nowhere in the input, and may differ between processes.
    let has_address =
        MAPPED_ADDRESSES.contains(&left) || operands == operands::INTEGERS && MAPPED_ADDRESSES.contains(&right);
    if !has_address && log::admits(site, left.rotate_left(32) ^ right) {
        log::add(site, operands, &left.to_le_bytes()[..size], &right.to_le_bytes()[..size]);
    }
}

/// Each hook passes its return address on as the site.
macro_rules! integer_hooks {
    ($($type:ty: $variables:ident $constant:ident;)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        extern "C" fn $variables(_: $type, _: $type) {
            extern "C" fn compare(left: $type, right: $type, site: usize) {
                if log::wanted() {
                    log_integers(site, operands::INTEGERS, size_of::<$type>(), left.into(), right.into());
                }
            }
            arch::pass_return_address!(compare)
        }

        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        extern "C" fn $constant(_: $type, _: $type) {
            extern "C" fn compare(constant: $type, value: $type, site: usize) {
                if log::wanted() {
                    log_integers(site, operands::CONSTANT, size_of::<$type>(), value.into(), constant.into());
                }
            }
            arch::pass_return_address!(compare)
        }
    )*};
}

integer_hooks! {
    u8: __sanitizer_cov_trace_cmp1 __sanitizer_cov_trace_const_cmp1;
    u16: __sanitizer_cov_trace_cmp2 __sanitizer_cov_trace_const_cmp2;
    u32: __sanitizer_cov_trace_cmp4 __sanitizer_cov_trace_const_cmp4;
    u64: __sanitizer_cov_trace_cmp8 __sanitizer_cov_trace_const_cmp8;
}

/// Logs a `switch`. The address of its table stands for the site.
///
/// # Safety
/// `table` must hold the number of cases, their width in bits, and then the cases.
#[unsafe(no_mangle)]
unsafe extern "C" fn __sanitizer_cov_trace_switch(value: u64, table: *const u64) {
    const MAX_CASES: usize = 256;
    if !log::wanted() || !log::admits(table.addr(), value) {
        return;
    }
    // SAFETY: the compiler made the table.
    let (cases, size) =
        unsafe { (core::slice::from_raw_parts(table.add(2), *table as usize), *table.add(1) as usize / 8) };
    let size = size.next_power_of_two().min(8);
    for case in cases.iter().take(MAX_CASES) {
        log::add(table.addr(), operands::CONSTANT, &value.to_le_bytes()[..size], &case.to_le_bytes()[..size]);
    }
}

/// The bytes of an operand: at most `limit` of them, and only up to a NUL if it is `terminated`.
///
/// # Safety
/// `start` must be null, or those bytes must be readable while the result is in use.
unsafe fn operand(start: *const u8, limit: usize, terminated: bool) -> &'static [u8] {
    if start.is_null() {
        return &[];
    }
    // SAFETY: the target is about to hand the same bytes to libc.
    unsafe {
        let len = (0..limit.min(MAX_OPERAND))
            .take_while(|&index| !terminated || start.add(index).read_volatile() != 0)
            .count();
        core::slice::from_raw_parts(start, len)
    }
}

#[cold]
fn log_bytes(site: usize, operands: u16, left: &[u8], right: &[u8]) {
    if log::admits(site, text::hash(text::hash(0, left), right)) {
        log::add(site, operands, left, right);
    }
}

/// Each wrapper logs, then jumps to the real function, so it leaves no frame in a sanitizer's report.
macro_rules! wrappers {
    ($($($wrapper:ident $real:literal),*: |$a:ident, $b:ident, $c:ident, $d:ident| $operands:ident, $left:expr, $right:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $wrapper() {
            unsafe extern "C" fn compare($a: usize, $b: usize, $c: usize, $d: usize, site: usize) {
                if log::wanted() {
                    let ((left, left_limit), (right, right_limit), terminated) = ($left, $right, $real.contains("str"));
                    // SAFETY: these are the arguments of the real function.
                    let (left, right) = unsafe {
                        (operand(left as *const u8, left_limit, terminated), operand(right as *const u8, right_limit, terminated))
                    };
                    log_bytes(site, operands::$operands, left, right);
                }
            }
            arch::observe_then_jump!(compare, $real)
        }
    )*)*};
}

wrappers! {
    __wrap_memcmp "__real_memcmp", __wrap_bcmp "__real_bcmp": |a, b, len, _d| MEMORY, (a, len), (b, len);
    __wrap_strcmp "__real_strcmp", __wrap_strcasecmp "__real_strcasecmp": |a, b, _c, _d| STRINGS, (a, MAX_OPERAND), (b, MAX_OPERAND);
    __wrap_strncmp "__real_strncmp", __wrap_strncasecmp "__real_strncasecmp": |a, b, len, _d| STRINGS, (a, len), (b, len);
    __wrap_strstr "__real_strstr", __wrap_strcasestr "__real_strcasestr": |a, b, _c, _d| SEARCH, (a, MAX_OPERAND), (b, MAX_OPERAND);
    __wrap_memmem "__real_memmem": |a, a_len, b, b_len| SEARCH, (a, a_len), (b, b_len);
}
