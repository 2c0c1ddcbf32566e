//! Undoes a run's changes to its signal actions, signal mask, umask and working folder.

use crate::arch::{Arguments, nr, syscall};
use crate::sys::signal::{self, SIG_SETMASK, SIG_UNBLOCK, SIGSYS};

/// Whether the call would block or take over SIGSYS, which interception needs.
///
/// # Safety
/// The arguments must be valid for the call.
pub unsafe fn takes_trap_away(number: usize, &[a, b, ..]: &Arguments) -> bool {
    match number {
        _ if b == 0 => false,
        nr::RT_SIGACTION => a as i32 == SIGSYS,
        nr::RT_SIGPROCMASK => {
            // SAFETY: the target passed a mask.
            a != SIG_UNBLOCK as usize && unsafe { (b as *const usize).read_unaligned() } & signal::bit(SIGSYS) != 0
        }
        _ => false,
    }
}

/// The kernel's `sigaction`.
type Action = [usize; 4];

/// The earlier values of the settings that a run has changed.
pub struct Settings {
    /// A bit for each signal in `actions`.
    changed_actions: u64,
    actions: [Action; 64],
    mask: Option<u64>,
    umask: Option<usize>,
    folder: [u8; 4096],
    has_moved: bool,
}

impl Settings {
    pub fn new() -> Self {
        let mut folder = [0; 4096];
        // SAFETY: the buffer is writable for its length.
        unsafe { syscall!(nr::GETCWD, folder.as_mut_ptr(), folder.len()) };
        Self { changed_actions: 0, actions: [[0; 4]; 64], mask: None, umask: None, folder, has_moved: false }
    }

    /// Whether the present settings can become part of a checkpoint.
    pub fn can_stay(&self) -> bool {
        !self.has_moved
    }

    /// Makes the present state part of the checkpoint.
    pub fn keep(&mut self) {
        (self.changed_actions, self.mask, self.umask) = (0, None, None);
    }

    pub fn save_mask(&mut self) {
        self.mask.get_or_insert_with(signal::blocked);
    }

    /// Saves the setting that a call is about to change. Returns `None` if the call cannot be undone.
    ///
    /// # Safety
    /// The arguments must be valid for the call.
    pub unsafe fn save_before(&mut self, number: usize, arguments @ &[a, b, ..]: &Arguments) -> Option<()> {
        let signal = (a as u32 as usize).wrapping_sub(1);
        // SAFETY: each call here only reads a setting or puts it straight back.
        unsafe {
            match number {
                nr::RT_SIGACTION | nr::RT_SIGPROCMASK if b == 0 => {}
                _ if takes_trap_away(number, arguments) => return None,
                nr::RT_SIGACTION if signal >= 64 => return None,
                nr::RT_SIGACTION if self.changed_actions & (1 << signal) == 0 => {
                    self.changed_actions |= 1 << signal;
                    syscall!(number, a, 0, self.actions[signal].as_mut_ptr(), 8);
                }
                nr::RT_SIGPROCMASK => self.save_mask(),
                nr::UMASK if self.umask.is_none() => {
                    let umask = syscall!(nr::UMASK, 0) as usize;
                    syscall!(nr::UMASK, umask);
                    self.umask = Some(umask);
                }
                nr::CHDIR | nr::FCHDIR => {
                    self.has_moved = true;
                }
                _ => {}
            }
        }
        Some(())
    }

    pub fn restore(&mut self) {
        // SAFETY: each setting goes back to what the kernel said that it was.
        unsafe {
            while self.changed_actions != 0 {
                let signal = self.changed_actions.trailing_zeros() as usize;
                syscall!(nr::RT_SIGACTION, signal + 1, self.actions[signal].as_ptr(), 0, 8);
                self.changed_actions &= self.changed_actions - 1;
            }
            if let Some(mask) = self.mask.take() {
                syscall!(nr::RT_SIGPROCMASK, SIG_SETMASK, &raw const mask, 0, 8);
            }
            if let Some(umask) = self.umask.take() {
                syscall!(nr::UMASK, umask);
            }
            if core::mem::take(&mut self.has_moved) {
                syscall!(nr::CHDIR, self.folder.as_ptr());
            }
        }
    }
}
