//! Passes file descriptors from a process to the programs that it starts.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Gives the command's process this descriptor under the given number.
pub fn pass_as(command: &mut Command, descriptor: OwnedFd, number: i32) {
    // SAFETY: `dup2` and `fcntl` are safe to call between fork and exec.
    unsafe {
        command.pre_exec(move || {
            nix::Error::result(libc::dup2(descriptor.as_raw_fd(), number))?;
            // `dup2` leaves the close-on-exec flag set if the descriptor has that number already.
            Ok(nix::Error::result(libc::fcntl(number, libc::F_SETFD, 0)).map(drop)?)
        })
    };
}

/// Returns a copy of the descriptor that the parent passed under this number. The original stays open, so a wrong
/// number cannot close a file that other code owns. Programs that this process starts inherit neither.
pub fn inherited(number: i32) -> io::Result<OwnedFd> {
    // SAFETY: neither call takes a pointer or closes anything, and the copy is a new descriptor.
    unsafe {
        nix::Error::result(libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(nix::Error::result(libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3))?))
    }
}

/// Marks every descriptor above standard error, except `kept`, to be closed at `exec`. A descriptor that Squall itself
/// inherited may be open for writing, and would be a way out of the sandbox.
pub fn pass_only(kept: Option<i32>) -> io::Result<()> {
    let open =
        std::fs::read_dir("/proc/self/fd")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for descriptor in open.filter(|&descriptor: &i32| descriptor > 2 && Some(descriptor) != kept) {
        // SAFETY: the call takes no pointer, and closes nothing now.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_a_descriptor_twice_leaves_its_owner_able_to_use_it() {
        let owner = tempfile::tempfile().unwrap();
        for _ in 0..2 {
            assert_ne!(inherited(owner.as_raw_fd()).unwrap().as_raw_fd(), owner.as_raw_fd());
        }
        assert!(owner.metadata().is_ok());
        assert!(inherited(-1).is_err());
    }
}
