//! The request to stop, which every thread can see.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[derive(Clone, Default)]
pub struct Stop {
    soon: Arc<AtomicBool>,
    now: Arc<AtomicBool>,
    signalled: Arc<AtomicBool>,
}

/// The error that work returns when [`Stop::now`] has interrupted it.
#[derive(Debug)]
pub struct Stopped;

impl std::fmt::Display for Stopped {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("interrupted")
    }
}

impl std::error::Error for Stopped {}

impl Stop {
    /// A stop that Ctrl-C, SIGTERM and SIGHUP request.
    pub fn on_signals() -> std::io::Result<Self> {
        let stop = Self::default();
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            signal_hook::flag::register(signal, stop.signalled.clone())?;
            signal_hook::flag::register(signal, stop.now.clone())?;
        }
        Ok(stop)
    }

    /// Asks every thread to start nothing new, but to finish checking what has been found.
    pub fn soon(&self) {
        self.soon.store(true, Relaxed);
    }

    /// Asks every thread to drop what it is doing.
    pub fn now(&self) {
        self.now.store(true, Relaxed);
    }

    pub fn is_signalled(&self) -> bool {
        self.signalled.load(Relaxed)
    }

    /// Sleeps for `time`. Returns false, early, if a stop is requested.
    pub fn sleep(&self, time: Duration) -> bool {
        let start = Instant::now();
        while !self.is_requested() && start.elapsed() < time {
            std::thread::sleep(time.saturating_sub(start.elapsed()).min(Duration::from_millis(20)));
        }
        !self.is_requested()
    }

    pub fn is_requested(&self) -> bool {
        self.soon.load(Relaxed) || self.now.load(Relaxed)
    }

    pub fn check(&self) -> Result<(), Stopped> {
        if self.now.load(Relaxed) { Err(Stopped) } else { Ok(()) }
    }
}
