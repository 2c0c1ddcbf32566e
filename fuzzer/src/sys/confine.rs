//! The kernel calls behind the sandbox that no library wraps.

use nix::Error;
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

pub fn make_read_only(mount: &CStr, recursive: bool) -> nix::Result<()> {
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the path is a C string, and the size is the structure's.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, mount.as_ptr(), flags, &change, size_of_val(&change))
    };
    Error::result(result).map(drop)
}

pub fn bring_up_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: zero is a valid `ifreq`, which is what this request takes.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request)
    };
    Ok(Error::result(result).map(drop)?)
}

/// Gives up every capability except that of reading any file, which root needs for a target in a user's home. This also
/// sets `no_new_privs`, so that `exec` brings no capability back.
pub fn drop_capabilities() -> nix::Result<()> {
    const VERSION_3: u32 = 0x2008_0522;
    const READ_ANY_FILE: u32 = 1 << 2;
    let (mut header, mut sets) = ([VERSION_3, 0], [0u32; 6]);
    // SAFETY: these have the layouts of the kernel's header and its two sets of effective, permitted and inheritable.
    unsafe {
        Error::result(libc::syscall(libc::SYS_capget, &mut header, &mut sets))?;
        let kept = sets[1] & READ_ANY_FILE;
        // The bounding set is emptied too. Otherwise root would seem to gain capabilities at `exec`, and the kernel would
        // turn address randomisation on again.
        for capability in (0..64).filter(|&capability| 1 << capability != u64::from(kept)) {
            libc::prctl(libc::PR_CAPBSET_DROP, capability as libc::c_ulong);
        }
        Error::result(libc::syscall(libc::SYS_capset, &mut header, &[kept, kept, 0, 0, 0, 0]))?;
    }
    nix::sys::prctl::set_no_new_privs()
}

/// Installs a seccomp filter. If `listen`, returns the descriptor on which its notifications arrive.
pub fn install_filter(program: &[seccompiler::sock_filter], listen: bool) -> nix::Result<Option<OwnedFd>> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut().cast() };
    // Without `SPEC_ALLOW`, older kernels slow the target with a Spectre mitigation.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW | if listen { libc::SECCOMP_FILTER_FLAG_NEW_LISTENER } else { 0 };
    // SAFETY: the program outlives the call, and a listener's descriptor is new.
    unsafe {
        let result = Error::result(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program))?;
        Ok(listen.then(|| OwnedFd::from_raw_fd(result as i32)))
    }
}

/// Takes one system call that a seccomp filter has held up, and either lets the call go on or fails it with `EPERM`.
/// `allow` gets the id of the calling thread and the call's first argument.
pub fn judge_call(listener: BorrowedFd, allow: impl FnOnce(i32, i32) -> bool) {
    // SAFETY: zero is a valid notification, and each request takes the structure that it is given.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        if libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) == 0 {
            let (error, flags) = match allow(call.pid as i32, call.data.args[0] as i32) {
                true => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
                false => (-libc::EPERM, 0),
            };
            let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
            libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer);
        }
    }
}

/// Makes a write past the file size limit fail as on a full disk, instead of killing the writer.
pub fn ignore_file_size_signal() {
    // SAFETY: the call installs no handler.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}
