//! An array that another process may change at any moment.

use core::cell::UnsafeCell;
use core::ops::Range;

/// A type that can be an element of an [`Area`].
///
/// # Safety
/// Every pattern of bits must be a valid value, and the type must hold no pointer.
pub unsafe trait Plain: Copy + Send {}

// SAFETY: it is an integer.
unsafe impl Plain for u8 {}
// SAFETY: it holds only integers.
unsafe impl Plain for [u64; 2] {}

/// Values are copied in and out, and an access past the end does nothing. An area has no constructor: it exists only as
/// a part of the mapped memory.
#[repr(C, align(4096))]
pub struct Area<T, const N: usize>(UnsafeCell<[T; N]>);

// SAFETY: no reference into the array is handed out, and a plain value is valid even if it is torn.
unsafe impl<T: Plain, const N: usize> Sync for Area<T, N> {}

impl<T: Copy, const N: usize> Area<T, N> {
    pub fn as_ptr(&self) -> *mut T {
        self.0.get().cast()
    }

    /// The start of `range`, if all of it is inside.
    pub fn pointer(&self, range: Range<usize>) -> Option<*mut T> {
        (range.start <= range.end && range.end <= N).then(|| self.as_ptr().wrapping_add(range.start))
    }

    pub fn get(&self, index: usize) -> Option<T> {
        // SAFETY: the index is inside the array.
        (index < N).then(|| unsafe { self.as_ptr().add(index).read() })
    }

    pub fn set(&self, index: usize, value: T) {
        if index < N {
            // SAFETY: the index is inside the array.
            unsafe { self.as_ptr().add(index).write(value) }
        }
    }

    pub fn read(&self, start: usize, into: &mut [T]) {
        if let Some(from) = self.pointer(start..start + into.len()) {
            // SAFETY: the range is inside the array, and no slice can point into it.
            unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) }
        }
    }

    pub fn write(&self, start: usize, values: &[T]) {
        if let Some(to) = self.pointer(start..start + values.len()) {
            // SAFETY: the range is inside the array, and no slice can point into it.
            unsafe { to.copy_from_nonoverlapping(values.as_ptr(), values.len()) }
        }
    }
}
