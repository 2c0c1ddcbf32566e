//! Decides whether a whole program is rewound or forked.

use crate::abi::escape;
use crate::model::Mode;

/// A run that escapes costs a fork and a snapshot, so rewinding stops paying at about one such run in three.
const ESCAPE_PENALTY: u32 = 2;
const FIRST_CREDIT: u32 = 64;
/// Enough that a few corpus entries which always escape do not decide for the rest.
const MAX_CREDIT: u32 = 20_000;
const MAX_STRAY_CRASHES: u32 = 3;

pub struct Rewinding {
    is_forced: bool,
    credit: u32,
    stray_crashes: u32,
    /// Why it has stopped, if it has.
    reason: Option<String>,
}

impl Rewinding {
    pub fn new(wanted: Option<Mode>) -> Self {
        let reason = wanted.filter(|&mode| mode != Mode::Rewind).map(|_| "--mode chose it".into());
        Self { is_forced: wanted.is_some(), credit: FIRST_CREDIT, stray_crashes: 0, reason }
    }

    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    pub fn is_forced(&self) -> bool {
        self.is_forced
    }

    pub fn stop(&mut self, reason: impl Into<String>) {
        self.reason.get_or_insert(reason.into());
    }

    /// A rewound run crashed, and new processes did not.
    pub fn note_stray_crash(&mut self) {
        self.stray_crashes += 1;
        if self.stray_crashes >= MAX_STRAY_CRASHES && !self.is_forced {
            self.stop("rewound runs crashed where new processes do not");
        }
    }

    /// Takes in how many runs were rewound and how many escaped, the last of them for this [`escape`].
    pub fn count(&mut self, rewound: u32, escaped: u32, last_escape: u32) {
        self.credit = (self.credit + rewound).saturating_sub(escaped * ESCAPE_PENALTY).min(MAX_CREDIT);
        let is_hopeless = escaped > 0 && rewound == 0 && matches!(last_escape, escape::KERNEL | escape::SANITIZER);
        if is_hopeless || self.credit == 0 && !self.is_forced {
            self.stop(describe(last_escape));
        }
    }
}

pub fn describe(reason: u32) -> String {
    let call = i64::from(reason) - i64::from(escape::CALL);
    let what = match (reason, call) {
        (escape::KERNEL, _) => "rewinding needs Syscall User Dispatch, which came with Linux 5.11",
        (escape::SANITIZER, _) => "its sanitizer cannot be rewound",
        (escape::MEMORY, _) => "its memory cannot be saved",
        (escape::SIGNAL, _) => "it handles faults of its own",
        // glibc blocks every signal just before it starts a thread or spawns a process.
        (_, libc::SYS_clone | libc::SYS_clone3 | libc::SYS_fork | libc::SYS_vfork | libc::SYS_rt_sigprocmask) => {
            "it starts threads or processes"
        }
        (_, libc::SYS_exit_group) => "it exits before it waits for its peer",
        (
            _,
            libc::SYS_poll
            | libc::SYS_ppoll
            | libc::SYS_select
            | libc::SYS_pselect6
            | libc::SYS_epoll_wait
            | libc::SYS_epoll_pwait
            | libc::SYS_accept
            | libc::SYS_accept4,
        ) => "it waits for something that Squall cannot stand in for",
        (_, libc::SYS_execve) => "it runs another program",
        (_, libc::SYS_pipe | libc::SYS_pipe2 | libc::SYS_socketpair) => "it makes pipes",
        (_, libc::SYS_alarm | libc::SYS_setitimer | libc::SYS_timer_create) => "it sets timers",
        (_, libc::SYS_kill | libc::SYS_tgkill) => "it sends signals",
        (_, libc::SYS_mmap | libc::SYS_munmap | libc::SYS_mprotect | libc::SYS_mremap) => {
            "it changes mappings that it did not make"
        }
        (_, ..0) => "its runs do not come back",
        _ => return format!("it makes system call {call} in a way that cannot be undone"),
    };
    what.into()
}
