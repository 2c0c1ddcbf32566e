//! Files and folders.

use super::flags::*;
use crate::arch::layout::Status;
use crate::arch::{nr, syscall};
use core::ffi::CStr;

pub(super) const EINTR: isize = -4;

/// An open file, closed when dropped.
pub struct File(pub i32);

impl File {
    pub fn open(folder: i32, path: &CStr, flags: usize) -> Option<Self> {
        // SAFETY: the path is a C string.
        let descriptor = unsafe { syscall!(nr::OPENAT, folder, path.as_ptr(), flags, 0o700) };
        (descriptor >= 0).then(|| Self(descriptor as i32))
    }

    pub fn create(path: &CStr) -> Option<Self> {
        Self::open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL)
    }

    /// Returns how many bytes were read: 0 at the end, or after an error.
    pub fn read(&self, into: &mut [u8]) -> usize {
        // SAFETY: the buffer is writable for its length.
        unsafe { syscall!(nr::READ, self.0, into.as_mut_ptr(), into.len()) }.max(0) as usize
    }

    /// Reads until the file ends or `into` is full, and returns how many bytes were read.
    pub fn read_all(&self, into: &mut [u8]) -> usize {
        let mut len = 0;
        while let count @ 1.. = self.read(&mut into[len..]) {
            len += count;
        }
        len
    }

    pub fn status(&self) -> Option<Status> {
        status_of(self.0)
    }

    pub fn size(&self) -> usize {
        // SAFETY: takes no pointer.
        unsafe { syscall!(nr::LSEEK, self.0, 0, SEEK_END) }.max(0) as usize
    }

    /// Sets both of the file's times, in seconds since 1970.
    pub fn backdate(&self, seconds: u64) {
        // SAFETY: two timespecs are passed.
        unsafe { syscall!(nr::UTIMENSAT, self.0, 0, [seconds, 0, seconds, 0].as_ptr(), 0, crate::abi::OWN_CALL) };
    }

    /// Puts the file at each of these descriptors, and nowhere else.
    pub fn install(self, descriptors: &[i32]) {
        for &descriptor in descriptors {
            // SAFETY: takes no pointer.
            unsafe { syscall!(nr::DUP2, self.0, descriptor) };
        }
        if descriptors.contains(&self.0) {
            core::mem::forget(self);
        }
    }

    /// Calls `visit` for each entry but `.` and `..`, with its name, its inode and whether it is a folder.
    pub fn each_entry(&self, mut visit: impl FnMut(&CStr, u64, bool)) {
        const DT_DIR: u8 = 4;
        let mut buffer = [0u8; 1024];
        loop {
            // SAFETY: the buffer is writable for its length.
            let len = unsafe { syscall!(nr::GETDENTS64, self.0, buffer.as_mut_ptr(), buffer.len()) };
            if len <= 0 {
                return;
            }
            let mut entries = &buffer[..len as usize];
            while let Some((head, rest)) = entries.split_first_chunk::<19>() {
                let name = CStr::from_bytes_until_nul(rest).unwrap_or_default();
                if name != c"." && name != c".." {
                    visit(name, little_endian(&head[..8]) as u64, head[18] == DT_DIR);
                }
                entries = &entries[little_endian(&head[16..18])..];
            }
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { syscall!(nr::CLOSE, self.0) };
    }
}

pub fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
}

/// The status of a descriptor that the runtime does not own.
pub fn status_of(descriptor: i32) -> Option<Status> {
    let mut status = Status::default();
    // SAFETY: `Status` has the layout of the kernel's `stat`.
    (unsafe { syscall!(nr::FSTAT, descriptor, &raw mut status) } == 0).then_some(status)
}

/// The flags that a descriptor was opened with, or all ones if it is not open.
pub fn status_flags(descriptor: i32) -> usize {
    // SAFETY: takes no pointer.
    unsafe { syscall!(nr::FCNTL, descriptor, F_GETFL) }.max(-1) as usize
}

/// The status of the file at a path. A symbolic link is not followed.
pub fn status(folder: i32, path: &CStr) -> Option<Status> {
    let mut status = Status::default();
    // SAFETY: `Status` has the layout of the kernel's `stat`.
    (unsafe { syscall!(nr::NEWFSTATAT, folder, path.as_ptr(), &raw mut status, AT_SYMLINK_NOFOLLOW) } == 0)
        .then_some(status)
}

pub fn unlink(folder: i32, path: &CStr, is_folder: bool) {
    // SAFETY: the path is a C string.
    unsafe { syscall!(nr::UNLINKAT, folder, path.as_ptr(), if is_folder { AT_REMOVEDIR } else { 0 }) };
}

/// Returns whether all of the bytes were written.
pub fn write(descriptor: i32, mut bytes: &[u8]) -> bool {
    while !bytes.is_empty() {
        // SAFETY: the bytes are readable for their length.
        match unsafe { syscall!(nr::WRITE, descriptor, bytes.as_ptr(), bytes.len()) } {
            EINTR => {}
            written if written > 0 => bytes = &bytes[written as usize..],
            _ => return false,
        }
    }
    true
}
