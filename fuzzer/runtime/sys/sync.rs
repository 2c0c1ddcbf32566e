//! Safe homes for the runtime's global state.
//!
//! The runtime is entered from any of the target's threads and from signal handlers, so its state is either atomic, or
//! read-only behind a [`StaticRef`], or inside a [`Lock`].
//!
//! A `static` is part of the memory that is rewound. State that must survive a rewind goes into the arena, with a
//! [`StaticRef`] that points to it.

use super::process::has_threads;
use crate::arch::{nr, syscall};
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, compiler_fence};

/// An `Option<&'static T>` that can be set while the program runs.
pub struct StaticRef<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T> StaticRef<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()), PhantomData)
    }

    pub fn set(&self, value: &'static T) {
        self.0.store(core::ptr::from_ref(value).cast_mut(), Release);
    }

    #[inline]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null, or comes from a reference that lives for ever.
        unsafe { self.0.load(Acquire).as_ref() }
    }
}

/// Gives one caller at a time a mutable reference to a value.
///
/// It never blocks for good, because the holder may be the code that a signal handler has interrupted, or a thread that
/// a fork has left behind. While the process has one thread, taking the lock needs no atomic exchange.
pub struct Lock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that holds the lock can reach the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    /// Calls `work`, or returns `None` if the lock is held.
    #[inline]
    pub fn try_with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: the lock has just been taken.
        self.take().then(|| unsafe { self.use_and_release(work) })
    }

    /// Like [`Self::try_with`], but gives another thread that holds the lock a while to finish.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: the lock has just been taken.
        (self.take() || self.wait_and_take()).then(|| unsafe { self.use_and_release(work) })
    }

    /// Frees a lock whose holder was left by `exit` or `longjmp`.
    ///
    /// # Safety
    /// If the lock is held, its holder must never use the value again.
    pub unsafe fn force_release(&self) {
        self.is_held.store(false, Release);
    }

    #[inline]
    fn take(&self) -> bool {
        if has_threads() {
            return !self.is_held.swap(true, Acquire);
        }
        // A signal handler that runs between these two steps has released the lock again by the time it returns.
        let was_held = self.is_held.load(Relaxed);
        self.is_held.store(true, Relaxed);
        compiler_fence(SeqCst);
        !was_held
    }

    #[cold]
    fn wait_and_take(&self) -> bool {
        const MAX_YIELDS: usize = 10_000;
        has_threads()
            && (0..MAX_YIELDS).any(|_| {
                // SAFETY: takes no pointer.
                unsafe { syscall!(nr::SCHED_YIELD) };
                self.take()
            })
    }

    /// # Safety
    /// The caller must have taken the lock.
    #[inline]
    unsafe fn use_and_release<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the lock keeps every other reference away.
        let result = work(unsafe { &mut *self.value.get() });
        self.is_held.store(false, Release);
        result
    }
}

/// An array that signal handlers can use without a lock. A reader that races with a writer may see a mixture of old and
/// new words.
pub struct AtomicWords<const N: usize>([AtomicUsize; N]);

impl<const N: usize> AtomicWords<N> {
    pub const fn zeroed() -> Self {
        Self([const { AtomicUsize::new(0) }; N])
    }

    pub fn load(&self) -> [usize; N] {
        self.0.each_ref().map(|word| word.load(Relaxed))
    }

    pub fn store(&self, words: [usize; N]) {
        self.0.iter().zip(words).for_each(|(to, from)| to.store(from, Relaxed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_lock_gives_no_second_reference() {
        let lock = Lock::new(1);
        assert_eq!(lock.try_with(|_| lock.try_with(|value| *value)), Some(None));
        assert_eq!(lock.try_with(|value| *value), Some(1));
    }

    #[test]
    fn threads_lose_no_update() {
        let lock = Lock::new(0);
        let add =
            || (0..100_000).filter_map(|_| lock.try_with(|count| *count = std::hint::black_box(*count) + 1)).count();
        let added =
            std::thread::scope(|scope| [scope.spawn(add), scope.spawn(add)].map(|thread| thread.join().unwrap()));
        assert_eq!(lock.try_with(|count| *count), Some(added[0] + added[1]));
    }
}
