//! A call that a hook has caught.

use crate::abi::faults::Function;
use crate::arch::CallFrame;
use crate::sys;
use core::ops::Deref;

/// A handler that gets one of these must return the call's result: either by passing the call on, or by failing it.
#[repr(transparent)]
pub struct Hooked(CallFrame);

impl Deref for Hooked {
    type Target = CallFrame;

    fn deref(&self) -> &CallFrame {
        &self.0
    }
}

impl Hooked {
    /// It has no meaning for a function that is only watched.
    #[inline]
    pub fn function(&self) -> Function {
        Function::ALL[self.index.min(Function::ALL.len() - 1)]
    }

    pub fn descriptor(&self) -> i32 {
        self.arguments[0] as i32
    }

    /// Makes the call as the target made it.
    ///
    /// # Safety
    /// The call must not have been passed on before, unless it is safe to repeat.
    #[inline]
    pub unsafe fn pass(&self) -> isize {
        // SAFETY: these are the target's own arguments.
        unsafe { self.pass_with(self.arguments) }
    }

    /// Like [`Self::pass`], for a function that returns an `int`.
    ///
    /// # Safety
    /// As for [`Self::pass`].
    pub unsafe fn pass_narrow(&self) -> isize {
        // SAFETY: passed on to the caller.
        unsafe { self.pass() as i32 as isize }
    }
}

/// Sets `errno`, and returns the result of a call that has failed.
pub fn fail(error: i32) -> isize {
    sys::set_errno(error);
    -1
}
