//! Types an input on a pseudo-terminal, as a patient user would: a line at a time, whenever the program waits for more.
//!
//! Typing sooner would send keys through the terminal's old settings, before the program has chosen its own.

use super::Delivered;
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
/// The terminal's settings, as arguments for `stty`. Keys that send signals are off, because a signal would race with the
/// keys before it.
pub const STTY: &str = "cols 80 rows 24 -ixon intr undef quit undef susp undef";
/// The most keys that are typed at once. A program deals with this many well within its timeout.
const MAX_LINE: usize = 64;
/// A program that has run for this long without waiting may be polling for keys.
const PATIENCE: Duration = Duration::from_millis(50);

pub struct Terminal {
    /// The master end, which takes keys and gives what the program prints.
    pub keyboard: File,
    /// The program's end.
    pub line: File,
    pub path: String,
    settings: Termios,
    keys: VecDeque<u8>,
    /// The program's processor time when it was last given keys.
    typed_at: Duration,
    has_waited: bool,
    /// The program has been given one extra key after the input, to see whether it still reads.
    is_probed: bool,
    /// In its last run the program took every key, and never waited.
    polls: bool,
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

    /// Undoes what the last run did to the terminal, and queues the keys for the next run.
    pub fn begin(&mut self, keys: &[u8]) -> io::Result<()> {
        fcntl(&self.line, FcntlArg::F_SETFL(OFlag::empty()))?;
        termios::tcflush(&self.line, FlushArg::TCIOFLUSH)?;
        termios::tcflow(&self.line, FlowArg::TCOON)?;
        termios::tcsetattr(&self.line, SetArg::TCSANOW, &self.settings)?;
        (self.keys, self.typed_at, self.has_waited, self.is_probed) =
            (keys.to_vec().into(), Duration::ZERO, false, false);
        Ok(())
    }

    /// Polling also makes the kernel deliver any bytes in transit, so a program that waits for them is awake afterwards.
    fn is_readable(end: &File) -> bool {
        poll(&mut [PollFd::new(end.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0)
    }

    /// Types the next line if the program is ready for it. The caller has to keep reading what the program prints.
    pub fn step(&mut self, program: i32) -> Delivered {
        if Self::is_readable(&self.line) {
            return Delivered::Nothing;
        }
        let activity = Activity::of(program);
        let is_raw = || termios::tcgetattr(&self.line).is_ok_and(|now| !now.local_flags.contains(LocalFlags::ICANON));
        let is_overdue = self.is_probed || activity.cpu > self.typed_at + PATIENCE || self.polls && is_raw();
        // While output is unread, the program may be asleep only because it cannot print more.
        let waits = !activity.is_busy && !Self::is_readable(&self.keyboard);
        if !waits && !is_overdue {
            return Delivered::Nothing;
        }
        (self.typed_at, self.has_waited) = (activity.cpu, self.has_waited || waits);
        if self.keys.is_empty() {
            if waits || self.is_probed {
                self.polls = !self.has_waited;
                return Delivered::All;
            }
            self.keys.push_back(if is_raw() { 0 } else { b'\n' });
            self.is_probed = true;
        }
        let end = self.keys.iter().take(MAX_LINE).position(|key| b"\r\n".contains(key));
        let line = Vec::from_iter(self.keys.drain(..end.map_or(self.keys.len().min(MAX_LINE), |end| end + 1)));
        let _ = self.keyboard.write_all(&line);
        Delivered::Part
    }
}

/// Turns what a program drew on the screen into plain text. Each move to another row becomes a new line, and other escape
/// sequences are dropped.
pub fn plain_text(screen: &[u8]) -> String {
    let moves = regex_lite::Regex::new(r"(\x1b\[[0-9;?]*[Hd]|\r|\n)+").expect("the pattern is valid");
    let others = regex_lite::Regex::new(r"\x1b(\[[0-9;?>]*[ -/]*[@-~]|[()].|.)").expect("the pattern is valid");
    others.replace_all(&moves.replace_all(&String::from_utf8_lossy(screen), "\n"), "").into()
}
