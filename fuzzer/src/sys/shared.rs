//! The engine's end of the shared memory.

use crate::abi::{Area, Shared, turn};
use anyhow::{Context, Result};
use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::ops::{Deref, Range};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

pub struct SharedMemory {
    file: File,
    map: MmapRaw,
}

impl SharedMemory {
    /// Only the pages that get used take memory.
    pub fn new() -> Result<Self> {
        let file = File::from(memfd_create("squall", MFdFlags::MFD_CLOEXEC).context("cannot make shared memory")?);
        file.set_len(size_of::<Shared>() as u64)?;
        Ok(Self { map: MmapRaw::map_raw(&file).context("cannot map shared memory")?, file })
    }

    /// The other end of [`SharedMemory::pass_to`].
    pub fn inherit(descriptor: i32) -> Result<Self> {
        // SAFETY: the engine passed this descriptor, and nothing else in this process knows of it.
        let file = unsafe { File::from_raw_fd(descriptor) };
        fcntl(&file, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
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

    pub fn hand_over(&self) {
        self.give_to(turn::TARGET);
    }

    /// Waits for the target's turn to end, for at most `limit`, and returns whose turn it is.
    pub fn await_turn(&self, limit: Duration) -> u32 {
        self.wait_out(turn::TARGET, limit)
    }

    /// For the target's end.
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

/// Gives the command this descriptor under that number.
pub fn pass_as(command: &mut Command, descriptor: std::os::fd::OwnedFd, number: i32) {
    // SAFETY: `dup2` is safe to call between fork and exec.
    unsafe { command.pre_exec(move || Ok(nix::Error::result(libc::dup2(descriptor.as_raw_fd(), number)).map(drop)?)) };
}

/// System V shared memory, which goes away with the last process that has it.
pub struct Segment {
    pub id: i32,
    start: *mut u8,
    len: usize,
}

impl Segment {
    pub fn new(len: usize) -> Result<Self> {
        // SAFETY: the kernel picks an unused address. On Linux a removed segment can still be attached.
        unsafe {
            let id = nix::Error::result(libc::shmget(libc::IPC_PRIVATE, len, 0o600))
                .context("cannot make System V shared memory")?;
            let start = nix::Error::result(libc::shmat(id, std::ptr::null(), 0));
            libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut());
            Ok(Self { id, start: start?.cast(), len })
        }
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    pub fn get(&self, index: usize) -> u8 {
        // SAFETY: the index is inside the segment.
        if index < self.len { unsafe { self.start.add(index).read_volatile() } } else { 0 }
    }

    pub fn write(&mut self, start: usize, bytes: &[u8]) {
        assert!(start + bytes.len() <= self.len);
        // SAFETY: the range is inside the segment.
        unsafe { self.start.add(start).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: nothing points into it any more.
        unsafe { libc::shmdt(self.start.cast()) };
    }
}
