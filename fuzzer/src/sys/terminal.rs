//! Pseudo-terminals.

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Returns the master end, which never blocks, and then the program's end and its path.
pub fn open(columns: u16, rows: u16) -> io::Result<(File, File, String)> {
    let keyboard = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
    let path = grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).and_then(|()| ptsname_r(&keyboard))?;
    fcntl(&keyboard, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let size = libc::winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request takes a `winsize`.
    nix::Error::result(unsafe { libc::ioctl(keyboard.as_raw_fd(), libc::TIOCSWINSZ, &size) })?;
    let line = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(&path)?;
    Ok((OwnedFd::from(keyboard).into(), line, path))
}

/// Makes the command's process start a session, with its standard output as the controlling terminal.
pub fn give_control(command: &mut Command) {
    // SAFETY: both calls are safe between fork and exec, and neither takes a pointer.
    unsafe {
        command.pre_exec(|| {
            nix::unistd::setsid()?;
            Ok(nix::Error::result(libc::ioctl(1, libc::TIOCSCTTY, 0)).map(drop)?)
        })
    };
}
