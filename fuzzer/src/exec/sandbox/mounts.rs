//! The namespace tier: a read-only view of the files, with a private `/tmp`, `/dev`, process list and network.

use super::entry::ProcessList;
use super::{Invocation, SCRATCH_BYTES, UNCOVERED};
use crate::abi::{MAX_INPUT, TEMPORARY_FOLDERS};
use crate::sys::confine;
use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

/// The devices that a target may use. The supervisor has left the user's terminal, so `/dev/tty` can only lead to a
/// pseudo-terminal that Squall made.
pub const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const NONE: Option<&str> = None;

/// Moves this process into new namespaces, and builds its view of the files. With [`ProcessList::Own`], its next child
/// is the first process in a new PID namespace.
pub fn enter(Invocation { visible, cover, .. }: &Invocation, process_list: ProcessList) -> Result<()> {
    let has_own_list = process_list == ProcessList::Own;
    enter_namespaces(if has_own_list { CloneFlags::CLONE_NEWPID } else { CloneFlags::empty() })?;
    // A connection in TIME_WAIT would keep the next run's server from binding its port. Neither setting is essential.
    let _ = fs::write("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0");
    let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).context("cannot make the mounts private")?;
    confine::make_read_only(c"/", true).context("cannot make the files read-only, which needs Linux 5.12")?;
    confine::bring_up_loopback().context("cannot bring up loopback")?;

    // The files that stay visible have to be opened before the new mounts cover them.
    let kept = DEVICES.iter().map(Path::new).chain(visible.iter().map(|path| &**path));
    let open = |path: &Path| File::options().read(true).custom_flags(libc::O_PATH).open(path).ok();
    let mut kept: Vec<_> = kept.filter_map(|path| Some((path, open(path)?))).collect();
    kept.extend(cover.iter().filter_map(|cover| Some((Path::new(UNCOVERED), open(&cover.kept)?))));

    let [scratch, aliases @ ..] = TEMPORARY_FOLDERS;
    mount_tmpfs(scratch, &format!("size={},nr_inodes=65536,mode=1777", SCRATCH_BYTES + MAX_INPUT as u64))?;
    mount_tmpfs("/dev", "size=64k,mode=755")?;
    fs::create_dir("/dev/shm")?;
    for (name, target) in [("fd", "fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")] {
        symlink(format!("/proc/self/{target}"), format!("/dev/{name}"))?;
    }
    for alias in aliases.iter().map(Path::new).filter(|alias| alias.is_dir()) {
        bind(Path::new(scratch), alias)?;
    }
    for (path, file) in kept {
        if !path.exists() {
            if file.metadata()?.is_dir() { fs::create_dir(path)? } else { fs::write(path, "")? }
        }
        bind(&PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd())), path)?;
    }
    if let Some(cover) = cover {
        fs::create_dir_all(&cover.at)?;
        mount_tmpfs(&cover.at, &format!("size={},nr_inodes=1m,mode=700", cover.bytes))?;
    }
    Ok(confine::make_read_only(c"/dev", false)?)
}

fn enter_namespaces(also: CloneFlags) -> Result<()> {
    let namespaces =
        CloneFlags::CLONE_NEWNS | also | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS;
    let (user, group) = (nix::unistd::geteuid(), nix::unistd::getegid());
    // Root does without a user namespace, because inside one it could not read other users' files.
    if user.is_root() && unshare(namespaces).is_ok() {
        return Ok(());
    }
    unshare(namespaces | CloneFlags::CLONE_NEWUSER).context("cannot make a user namespace")?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
        .context("cannot map the user into a user namespace")
}

fn mount_tmpfs(path: impl AsRef<Path>, options: &str) -> Result<()> {
    let path = path.as_ref();
    mount(Some("squall"), path, Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some(options))
        .with_context(|| format!("cannot mount a private {}", path.display()))
}

fn bind(from: &Path, to: &Path) -> Result<()> {
    mount(Some(from), to, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
        .with_context(|| format!("cannot mount {}", to.display()))
}

/// Mounts a `/proc` for the new PID namespace, and so has to be called from inside it. The supervisor stays outside that
/// namespace, and keeps the old `/proc`.
pub fn mount_proc() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    let flags = MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, NONE).context("cannot mount a private /proc")
}
