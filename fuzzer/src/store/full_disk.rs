//! Waits for space when the disk is full. Only a running campaign waits. Every other command fails at once.

use crate::sys::Stop;
use anyhow::Result;
use std::io::ErrorKind;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub const PAUSED: &str = "the campaign's disk is full, so fuzzing is paused. It goes on when there is room";
const RETRY: Duration = Duration::from_millis(200);

/// How long a write may wait for space, and how the user is told.
pub struct WaitPolicy {
    pub stop: Stop,
    pub until: Option<Instant>,
    /// Shows a message to the user. The waiting thread calls it directly, because any other thread may be waiting too.
    pub tell: fn(&str),
}

static POLICY: OnceLock<WaitPolicy> = OnceLock::new();
static WAITING: AtomicUsize = AtomicUsize::new(0);

/// Makes this process's writes to the campaign wait for space. Only the first call has an effect.
pub fn wait_when_full(policy: WaitPolicy) {
    let _ = POLICY.set(policy);
}

/// Whether any thread is waiting for space now.
pub fn is_full() -> bool {
    WAITING.load(Relaxed) > 0
}

/// Calls `write`, and repeats it for as long as the disk is full and the policy allows. `write` has to be safe to
/// repeat.
pub(super) fn retrying<T>(mut write: impl FnMut() -> Result<T>) -> Result<T> {
    let is_out_of_space = |result: &Result<T>| {
        let causes = result.as_ref().err().into_iter().flat_map(anyhow::Error::chain);
        causes
            .filter_map(|cause| cause.downcast_ref::<std::io::Error>())
            .any(|error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
    };
    let mut result = write();
    let Some(WaitPolicy { stop, until, tell }) = POLICY.get().filter(|_| is_out_of_space(&result)) else {
        return result;
    };
    if WAITING.fetch_add(1, Relaxed) == 0 {
        tell(PAUSED);
    }
    while is_out_of_space(&result) && stop.check().is_ok() && until.is_none_or(|until| Instant::now() < until) {
        std::thread::sleep(RETRY);
        result = write();
    }
    if WAITING.fetch_sub(1, Relaxed) == 1 && result.is_ok() {
        tell("there is room on the disk again");
    }
    result
}
