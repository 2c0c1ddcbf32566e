//! Keeps what a target prints: all of it, or only its beginning and end if it is too long.

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

const PIPE_SIZE: usize = 256 << 10;

pub struct Output {
    source: File,
    /// How many bytes are kept of each end.
    limit: usize,
    kept: Vec<u8>,
    skipped: usize,
}

impl Output {
    /// `source` must not block.
    pub fn of(source: File, limit: usize) -> Self {
        Self { source, limit, kept: Vec::new(), skipped: 0 }
    }

    /// Makes a pipe, and also returns the end that the target writes to.
    pub fn pipe(limit: usize) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        // A pipe of the default size works too, only more slowly.
        let _ = fcntl(&reader, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as i32));
        Ok((Self::of(OwnedFd::from(reader).into(), limit), writer.into()))
    }

    /// Reads what has arrived, without waiting. Returns how many bytes there were.
    pub fn collect(&mut self) -> usize {
        let before = self.kept.len();
        // Reading ends with an error as soon as it would block, and what came before is kept.
        let _ = (&mut self.source).take(4 * PIPE_SIZE as u64).read_to_end(&mut self.kept);
        let read = self.kept.len() - before;
        let excess = self.kept.len().saturating_sub(2 * self.limit);
        if excess > 0 {
            self.kept.drain(self.limit..self.limit + excess);
            self.skipped += excess;
        }
        read
    }

    pub fn take(&mut self) -> Vec<u8> {
        self.collect();
        if self.skipped > 0 {
            let gap = format!("\n[{} bytes left out]\n", std::mem::take(&mut self.skipped));
            self.kept.splice(self.limit..self.limit, gap.bytes());
        }
        std::mem::take(&mut self.kept)
    }
}
