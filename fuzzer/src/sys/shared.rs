//! Maps the memory that the engine shares with a target, and passes the turn between the two through a futex.

use crate::abi::{Area, Shared, turn};
use anyhow::{Context, Result, ensure};
use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::ops::{Deref, Range};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

pub struct SharedMemory {
    file: File,
    map: MmapRaw,
}

impl SharedMemory {
    /// The mapping is large, but only the pages that get used take memory.
    pub fn new() -> Result<Self> {
        let file = File::from(memfd_create("squall", MFdFlags::MFD_CLOEXEC).context("cannot make shared memory")?);
        file.set_len(size_of::<Shared>() as u64)?;
        Ok(Self { map: MmapRaw::map_raw(&file).context("cannot map shared memory")?, file })
    }

    /// Maps the memory that the parent process passed on with [`SharedMemory::pass_to`].
    pub fn inherit(descriptor: i32) -> Result<Self> {
        let file = File::from(super::descriptor::inherited(descriptor)?);
        ensure!(file.metadata()?.len() >= size_of::<Shared>() as u64, "the shared memory is too small");
        Ok(Self { map: MmapRaw::map_raw(&file).context("cannot map shared memory")?, file })
    }

    /// Lets the program that this process becomes inherit the memory. Returns its descriptor.
    pub fn pass_to_self(&self) -> Result<i32> {
        fcntl(&self.file, FcntlArg::F_SETFD(FdFlag::empty()))?;
        Ok(self.file.as_raw_fd())
    }

    /// Lets `command`, and no other child, inherit the memory. Returns its descriptor.
    pub fn pass_to(&self, command: &mut Command) -> i32 {
        let descriptor = self.file.as_raw_fd();
        // SAFETY: `fcntl` is safe to call between fork and exec.
        unsafe {
            command.pre_exec(move || Ok(nix::Error::result(libc::fcntl(descriptor, libc::F_SETFD, 0)).map(drop)?))
        };
        descriptor
    }

    /// Gives the turn to the target, and wakes it.
    pub fn hand_over(&self) {
        self.give_to(turn::TARGET);
    }

    /// Waits for the target's turn to end, for at most `limit`, and returns whose turn it is.
    pub fn await_turn(&self, limit: Duration) -> u32 {
        self.wait_out(turn::TARGET, limit)
    }

    /// Plays the target's part: gives the turn to the engine, and waits until the engine hands it over again.
    pub fn give_back_and_wait(&self) {
        self.give_to(turn::ENGINE);
        while self.wait_out(turn::ENGINE, Duration::from_secs(60)) != turn::TARGET {}
    }

    fn give_to(&self, turn: u32) {
        self.header.turn.store(turn, Release);
        // SAFETY: the futex is a live 32-bit word.
        unsafe { libc::syscall(libc::SYS_futex, self.header.turn.as_ptr(), libc::FUTEX_WAKE, i32::MAX) };
    }

    fn wait_out(&self, turn: u32, limit: Duration) -> u32 {
        let limit = libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() };
        if self.header.turn.load(Acquire) == turn {
            // SAFETY: the futex is a live 32-bit word, and the time is a `timespec`.
            unsafe { libc::syscall(libc::SYS_futex, self.header.turn.as_ptr(), libc::FUTEX_WAIT, turn, &limit) };
        }
        self.header.turn.load(Acquire)
    }
}

impl Deref for SharedMemory {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: the mapping has this size and is page-aligned, and `Shared` is valid for any bits.
        unsafe { &*self.map.as_ptr().cast() }
    }
}

/// Copies part of an area to the end of `into`. A range that leaves the area is cut short.
pub fn append<T: Copy + Default, const N: usize>(area: &Area<T, N>, range: Range<usize>, into: &mut Vec<T>) {
    let (range, start) = (range.start.min(N)..range.end.min(N), into.len());
    into.resize(start + range.len(), T::default());
    area.read(range.start, &mut into[start..]);
}
