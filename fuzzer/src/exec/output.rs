//! Keeps what a target prints: all of it, or both ends of too much.

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

const PIPE_SIZE: usize = 256 << 10;

pub struct Output {
    source: File,
    /// Of each end.
    limit: usize,
    kept: Vec<u8>,
    skipped: usize,
}

impl Output {
    /// `source` must not block.
    pub fn of(source: File, limit: usize) -> Self {
        Self { source, limit, kept: Vec::new(), skipped: 0 }
    }

    /// With the end for the target.
    pub fn pipe(limit: usize) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let _ = fcntl(&reader, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as i32));
        Ok((Self::of(OwnedFd::from(reader).into(), limit), writer.into()))
    }

    /// Returns how much there was.
    pub fn collect(&mut self) -> usize {
        let before = self.kept.len();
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
