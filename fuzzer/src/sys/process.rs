//! Looks at other processes through `/proc`, and signals them.

use procfs::WithCurrentSystemInfo;
use procfs::process::Process;
use std::time::Duration;

pub fn children(pid: i32) -> Vec<i32> {
    let tasks = Process::new(pid).and_then(|process| process.tasks()).into_iter().flatten().flatten();
    tasks.flat_map(|task| task.children()).flatten().map(|child| child as i32).collect()
}

/// Lists every process below this one. Parents come before their children.
pub fn descendants(pid: i32) -> Vec<i32> {
    let mut all = children(pid);
    let mut next = 0;
    while let Some(&parent) = all.get(next) {
        all.extend(children(parent));
        next += 1;
    }
    all
}

pub fn is_descendant(pid: i32, ancestor: i32) -> bool {
    let parent = |pid: &i32| Some(Process::new(*pid).ok()?.stat().ok()?.ppid);
    std::iter::successors(parent(&pid), parent).any(|parent| parent == ancestor)
}

pub fn group_leader(pid: i32) -> Option<i32> {
    Some(Process::new(pid).ok()?.stat().ok()?.pgrp)
}

/// Sends a signal, to a whole group if `pid` is negative. A process that has ended already is not an error.
pub fn signal(pid: i32, signal: i32) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(pid, signal) };
}

/// What a process and its descendants are doing.
#[derive(Default, Clone, Copy)]
pub struct Activity {
    pub cpu: Duration,
    /// Some thread is running, or waiting for a core.
    pub runnable: bool,
    /// Some thread will go on without any input, because it is running or is waiting for a disk or its tracer.
    pub is_busy: bool,
    /// The resident memory of the largest process.
    pub resident_bytes: u64,
}

impl Activity {
    pub fn of(pid: i32) -> Self {
        let mut activity = Self::default();
        for process in [pid].into_iter().chain(descendants(pid)).flat_map(Process::new) {
            let Ok(stat) = process.stat() else { continue };
            let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).max(0) as u64;
            activity.cpu += Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64);
            activity.resident_bytes = activity.resident_bytes.max(stat.rss_bytes().get());
            for thread in process.tasks().into_iter().flatten().flatten().flat_map(|thread| thread.stat()) {
                activity.runnable |= thread.state == 'R';
                activity.is_busy |= goes_on(thread.state);
            }
        }
        activity
    }
}

fn state(thread: i32) -> Option<char> {
    Some(Process::new(thread).ok()?.stat().ok()?.state)
}

pub fn is_alive(thread: i32) -> bool {
    state(thread).is_some_and(|state| !matches!(state, 'Z' | 'X'))
}

/// Whether the thread is running, or is waiting for a disk or its tracer.
pub fn is_busy(thread: i32) -> bool {
    state(thread).is_some_and(goes_on)
}

fn goes_on(state: char) -> bool {
    !matches!(state, 'S' | 'T' | 'Z')
}
