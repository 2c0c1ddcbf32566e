//! The records of planned faults, and of what a run with faults did.

use crate::abi::area::Plain;

/// A fault that is planned or has fired. Every field of a fault that has fired is filled in.
#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Fault {
    pub context: u64,
    pub fingerprint: u64,
    pub site: u64,
    /// Which of the calls with this context fails, counted from 1.
    pub occurrence: u32,
    /// Which of the calls with this fingerprint fails, counted from 1.
    pub ordinal: u32,
    /// How many bytes get through.
    pub amount: u32,
    /// The number of an `Effect`.
    pub effect: u16,
    /// [`fault`] flags.
    pub flags: u16,
}

pub mod fault {
    /// The fault also happens to later calls of the same kind.
    pub const LASTS: u16 = 1;
    /// The call was on the input, or on a file that the arguments name.
    pub const ON_INPUT: u16 = 2;
    pub const ON_STANDARD_OUTPUT: u16 = 4;
}

/// A context that a run reached.
#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct Reached {
    pub context: u64,
    /// A bit for each `Effect` that one of the context's calls could have had.
    pub allowed: u32,
    pub count: u32,
    /// The context's first occurrence after all the planned faults had fired, or 0.
    pub first_after: u32,
    /// The most bytes that any of the context's calls asked for.
    pub len: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Digest {
    pub hash: u64,
    pub len: u64,
}

impl Digest {
    /// The result does not depend on how the bytes are split between calls.
    pub fn add(&mut self, bytes: &[u8]) {
        self.hash = bytes.iter().fold(self.hash, |hash, &byte| (!hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        self.len += bytes.len() as u64;
    }
}

/// What a run did.
#[repr(C)]
#[derive(Clone, Copy, Default, Debug)]
pub struct Trace {
    pub fired: u32,
    /// [`trace`] flags.
    pub flags: u32,
    pub output: Digest,
    pub errors: Digest,
    /// A hash of the files that the run left.
    pub files: u64,
    /// The inode of a file whose sync or close failed.
    pub unsaved: u64,
}

pub mod trace {
    pub const NEW_SITE: u32 = 1;
    /// The run wrote to standard error after a fault.
    pub const SPOKE: u32 = 2;
    /// The run deleted a file that existed before it, or renamed another file over it.
    pub const DESTROYED: u32 = 4;
    pub const CLOSED_TWICE: u32 = 8;
    /// The run closed descriptors that it never had, as a loop over all descriptors does.
    pub const CLOSED_BLINDLY: u32 = 16;
    /// When the run was stopped, it was in a wait that has a time limit.
    pub const WAITING: u32 = 32;
    pub const LEFT_OPEN: u32 = 64;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct FileNote {
    /// The file's name without its folder, padded with NULs.
    pub name: [u8; 104],
    pub contents: Digest,
    /// A [`file`] value.
    pub fate: u64,
}

impl Default for FileNote {
    fn default() -> Self {
        Self { name: [0; _], contents: Digest::default(), fate: file::LEFT }
    }
}

pub mod file {
    pub const LEFT: u64 = 0;
    pub const DESTROYED: u64 = 1;
    /// The file exists, but a failed sync or close said that its data never reached the disk.
    pub const UNSAVED: u64 = 2;
}

// SAFETY: it holds only integers.
unsafe impl Plain for Fault {}
// SAFETY: it holds only integers.
unsafe impl Plain for Reached {}
// SAFETY: it holds only integers.
unsafe impl Plain for Trace {}
// SAFETY: it holds only integers.
unsafe impl Plain for FileNote {}
