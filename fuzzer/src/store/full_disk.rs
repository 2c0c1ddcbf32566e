//! Waits out a full disk. Only a running campaign does: any other command fails at once.

use crate::sys::Stop;
use anyhow::Result;
use std::io::ErrorKind;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub const PAUSED: &str = "the campaign's disk is full, so fuzzing is paused. It goes on when there is room";
const RETRY: Duration = Duration::from_millis(200);

pub struct WaitPolicy {
    pub stop: Stop,
    pub until: Option<Instant>,
    /// Any thread may be the one that waits, so this cannot go through another.
    pub tell: fn(&str),
}

static POLICY: OnceLock<WaitPolicy> = OnceLock::new();
static WAITING: AtomicUsize = AtomicUsize::new(0);

pub fn wait_when_full(policy: WaitPolicy) {
    let _ = POLICY.set(policy);
}

pub fn is_full() -> bool {
    WAITING.load(Relaxed) > 0
}

/// `write` has to be safe to repeat.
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
