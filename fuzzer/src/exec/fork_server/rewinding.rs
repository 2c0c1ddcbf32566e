//! Decides whether a whole program is rewound or forked.
//!
//! A run *escapes* when it does something that rewinding cannot undo. Each rewound run earns one credit, each escape costs
//! some, and rewinding stops when the credit runs out.

use crate::abi::{SlotResult, escape};
use crate::exec::Outcome;
use crate::model::Mode;

/// A run that escapes costs a fork and a snapshot, so rewinding stops paying at about one such run in three.
const ESCAPE_PENALTY: u32 = 2;
const FIRST_CREDIT: u32 = 64;
/// This is large enough that a few corpus entries which always escape cannot stop rewinding for all the others.
const MAX_CREDIT: u32 = 20_000;
const MAX_STRAY_CRASHES: u32 = 3;

pub struct Rewinding {
    /// The user chose the mode, so rewinding stops only if it cannot work at all.
    is_forced: bool,
    credit: u32,
    stray_crashes: u32,
    /// Why rewinding has stopped, if it has.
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

    /// Notes that an input crashed when rewound, and did not in a new process.
    pub fn note_stray_crash(&mut self) {
        self.stray_crashes += 1;
        if self.stray_crashes >= MAX_STRAY_CRASHES && !self.is_forced {
            self.stop("rewound runs crashed where new processes do not");
        }
    }

    /// Takes in a turn that was meant to be rewound. `unfinished` is a slot that has to run again over real sockets, and
    /// `last_escape` is the [`escape`] of the last run that could not be rewound.
    pub fn end_turn(&mut self, outcomes: &[Outcome], unfinished: Option<SlotResult>, last_escape: u32) {
        // A code of 1 says that the escape was in the target's set-up, so every other run would escape too.
        if unfinished.is_some_and(|slot| slot.code != 0) {
            self.stop(describe(last_escape));
        }
        let ran = outcomes.iter().filter(|outcome| outcome.uneventful);
        let forked = ran.clone().filter(|outcome| outcome.was_forked).count() as u32;
        self.count(ran.count() as u32 - forked, forked + u32::from(unfinished.is_some()), last_escape);
    }

    fn count(&mut self, rewound: u32, escaped: u32, last_escape: u32) {
        self.credit = (self.credit + rewound).saturating_sub(escaped * ESCAPE_PENALTY).min(MAX_CREDIT);
        let is_hopeless = escaped > 0 && rewound == 0 && matches!(last_escape, escape::KERNEL | escape::SANITIZER);
        if is_hopeless || self.credit == 0 && !self.is_forced {
            self.stop(describe(last_escape));
        }
    }
}

/// Explains an [`escape`] to the user.
fn describe(reason: u32) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    const PIPE: u32 = escape::CALL + libc::SYS_pipe as u32;

    /// Why rewinding has stopped after many turns that each have so many rewound runs and one escape.
    fn after_many_turns(wanted: Option<Mode>, rewound: u32, last_escape: u32) -> Option<String> {
        let mut rewinding = Rewinding::new(wanted);
        (0..1000).for_each(|_| rewinding.count(rewound, 1, last_escape));
        rewinding.reason
    }

    #[test]
    fn rewinding_stops_when_over_a_third_of_the_runs_escape() {
        assert_eq!(after_many_turns(None, 2, PIPE), None);
        assert_eq!(after_many_turns(None, 1, PIPE).unwrap(), "it makes pipes");
    }

    #[test]
    fn rewinding_that_the_user_chose_stops_only_if_it_cannot_work() {
        assert_eq!(after_many_turns(Some(Mode::Rewind), 0, PIPE), None);
        assert!(after_many_turns(Some(Mode::Rewind), 0, escape::KERNEL).unwrap().contains("Linux 5.11"));
    }
}
