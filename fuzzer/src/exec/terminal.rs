//! Types an input on a pseudo-terminal, as a patient user would: a line at a time, whenever the program waits for more.
//!
//! Keys that came sooner would pass through the settings that the terminal had before the program chose its own.

use crate::sys::process::Activity;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{
    self, FlowArg, FlushArg, InputFlags, LocalFlags, SetArg, SpecialCharacterIndices as Key, Termios,
};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

pub const ENVIRONMENT: [(&str, &str); 3] = [("TERM", "xterm"), ("COLUMNS", "80"), ("LINES", "24")];
/// The same settings in the words of `stty`. A key that sends a signal would race with the keys before it.
pub const STTY: &str = "cols 80 rows 24 -ixon intr undef quit undef susp undef";
/// Few enough that a program deals with them well within its timeout.
const MAX_LINE: usize = 64;
/// A program that has run for this long without waiting may be asking for a key again and again.
const PATIENCE: Duration = Duration::from_millis(50);

pub struct Terminal {
    pub keyboard: File,
    pub line: File,
    pub path: String,
    settings: Termios,
    keys: VecDeque<u8>,
    /// The program's processor time when it was last given keys.
    typed_at: Duration,
    has_waited: bool,
    /// It has been given one key more than the input has, to see whether it still takes any.
    is_probed: bool,
    /// In its last run it took every key, and never waited.
    polls: bool,
}

#[derive(PartialEq)]
pub enum Typing {
    Waits,
    Typed,
    /// The program has dealt with every key, and wants more.
    Done,
}

impl Terminal {
    pub fn new() -> io::Result<Self> {
        let (keyboard, line, path) = crate::sys::terminal::open(80, 24)?;
        let mut settings = termios::tcgetattr(&line)?;
        settings.input_flags.remove(InputFlags::IXON);
        [Key::VINTR, Key::VQUIT, Key::VSUSP].into_iter().for_each(|key| settings.control_chars[key as usize] = 0);
        let (keys, typed_at) = Default::default();
        Ok(Self { keyboard, line, path, settings, keys, typed_at, has_waited: false, is_probed: false, polls: false })
    }

    /// Undoes what the last run did to the terminal.
    pub fn begin(&mut self, keys: &[u8]) -> io::Result<()> {
        fcntl(&self.line, FcntlArg::F_SETFL(OFlag::empty()))?;
        termios::tcflush(&self.line, FlushArg::TCIOFLUSH)?;
        termios::tcflow(&self.line, FlowArg::TCOON)?;
        termios::tcsetattr(&self.line, SetArg::TCSANOW, &self.settings)?;
        (self.keys, self.typed_at, self.has_waited, self.is_probed) =
            (keys.to_vec().into(), Duration::ZERO, false, false);
        Ok(())
    }

    /// Asking makes the kernel deliver what is on its way, so a program that waits for that is awake afterwards.
    fn is_readable(end: &File) -> bool {
        poll(&mut [PollFd::new(end.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0)
    }

    /// The caller has to read what the program prints.
    pub fn step(&mut self, program: i32) -> Typing {
        if Self::is_readable(&self.line) {
            return Typing::Waits;
        }
        let activity = Activity::of(program);
        let is_raw = || termios::tcgetattr(&self.line).is_ok_and(|now| !now.local_flags.contains(LocalFlags::ICANON));
        let is_overdue = self.is_probed || activity.cpu > self.typed_at + PATIENCE || self.polls && is_raw();
        // It may only be asleep because the screen is full.
        let waits = !activity.is_busy && !Self::is_readable(&self.keyboard);
        if !waits && !is_overdue {
            return Typing::Waits;
        }
        (self.typed_at, self.has_waited) = (activity.cpu, self.has_waited || waits);
        if self.keys.is_empty() {
            if waits || self.is_probed {
                self.polls = !self.has_waited;
                return Typing::Done;
            }
            self.keys.push_back(if is_raw() { 0 } else { b'\n' });
            self.is_probed = true;
        }
        let end = self.keys.iter().take(MAX_LINE).position(|key| b"\r\n".contains(key));
        let line = Vec::from_iter(self.keys.drain(..end.map_or(self.keys.len().min(MAX_LINE), |end| end + 1)));
        let _ = self.keyboard.write_all(&line);
        Typing::Typed
    }
}
