//! Sends each call of a running session to the code that simulates it.

use super::state::{Answer, End, PEER, Peer, is_running};
use super::waits::Wait;
use crate::arch::Arguments;
use crate::rewind::files::Files;
use crate::rewind::stop::{Served, Stop};

/// Returns `None` if the call is left to the rules for any program.
///
/// # Safety
/// The target must be making this call.
#[inline]
pub unsafe fn serve(files: &mut Files, number: usize, arguments: &Arguments) -> Option<Served> {
    if !is_running() {
        return None;
    }
    let served = PEER.try_with(|peer| {
        // SAFETY: passed on to the caller.
        let answer = unsafe { peer.serve(files, number, arguments) }?;
        Some(answer.ok_or(if peer.is_over { Stop::EndSession } else { Stop::Escape }))
    });
    served.unwrap_or(Some(Err(Stop::Escape)))
}

impl Peer {
    /// # Safety
    /// The target must be making this call.
    #[inline(never)]
    unsafe fn serve(&mut self, files: &mut Files, number: usize, arguments: &Arguments) -> Option<Answer> {
        // SAFETY: passed on to the caller.
        unsafe {
            if let Some(wait) = Wait::of(number, arguments) {
                return Some(self.wait(files, &wait));
            }
            if let Some(address) = self.callee(number, arguments)
                && self.dial(arguments[0], address).is_none()
            {
                return Some(None);
            }
            if matches!(self.end(arguments[0]), End::Listener | End::Open | End::Dropped)
                && let Some(answer) = self.on_socket(number, arguments)
            {
                return Some(answer);
            }
            self.on_other(files, number, arguments)
        }
    }
}
