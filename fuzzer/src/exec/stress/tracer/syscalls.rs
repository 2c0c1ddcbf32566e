//! The system calls that the tracer stops at, and what each one asks for.

use crate::abi::ask;
use crate::abi::faults::Function::{self, *};
use crate::sys::trace;
use libc::*;
use nix::unistd::Pid;
use std::path::{Path, PathBuf};

/// The calls that show which files a run has read, and whether it closes descriptors that are not open.
pub const PLAIN: &[i64] = &[SYS_open, SYS_openat, SYS_openat2, SYS_creat, SYS_close, SYS_listen];
#[rustfmt::skip]
pub const CHANGING: &[i64] = &[
    SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev, SYS_pwritev2, SYS_sendfile, SYS_copy_file_range, SYS_splice,
    SYS_mkdir, SYS_mkdirat, SYS_rename, SYS_renameat, SYS_renameat2, SYS_unlink, SYS_unlinkat, SYS_rmdir, SYS_link,
    SYS_linkat, SYS_symlink, SYS_symlinkat, SYS_truncate, SYS_ftruncate, SYS_fallocate, SYS_fsync, SYS_fdatasync, SYS_sync,
    SYS_syncfs,
];
pub const READING: &[i64] = &[SYS_read, SYS_pread64, SYS_readv, SYS_preadv, SYS_preadv2];
#[rustfmt::skip]
pub const NETWORKING: &[i64] = &[
    SYS_connect, SYS_accept, SYS_accept4, SYS_sendto, SYS_sendmsg, SYS_recvfrom, SYS_recvmsg, SYS_getsockopt, SYS_epoll_ctl,
];
pub const SPAWNING: &[i64] = &[SYS_fork, SYS_vfork, SYS_clone, SYS_clone3];
pub const MAPPING: &[i64] = &[SYS_mmap, SYS_io_setup];
pub const ASKING: &[i64] = &[ask::CALL];

/// What a system call asks for. Calls that do the same thing share a variant.
pub enum Syscall {
    Open {
        path: PathBuf,
        flags: i32,
    },
    MakeFolder(PathBuf),
    /// Makes a hard or symbolic link at this path.
    Name(PathBuf),
    Remove(PathBuf),
    Rename {
        from: PathBuf,
        to: PathBuf,
        swaps: bool,
    },
    Truncate(PathBuf),
    Transfer(Transfer),
    Resize {
        descriptor: i32,
        end: u64,
    },
    Sync(i32),
    SyncAll,
    Close(i32),
    Connect {
        descriptor: i32,
        address: u64,
    },
    Accept,
    Listen,
    /// Reads the socket's pending error into the address `value`.
    SocketError {
        descriptor: i32,
        value: u64,
    },
    WatchEdges(i32),
    Allocate(u64),
    /// The call lets a file change in a way that cannot be recorded. If there is a descriptor, only that file is
    /// affected.
    Unseen {
        descriptor: Option<i32>,
        call: &'static str,
    },
    Spawn,
    LookUp {
        name: u64,
    },
}

pub struct Transfer {
    pub descriptor: i32,
    pub sends: bool,
    pub len: usize,
    pub lengths: Lengths,
    /// Which argument holds a socket's flags.
    pub flags_at: Option<usize>,
    /// Where in the file the bytes go, if not at the descriptor's position.
    pub offset: Option<u64>,
    pub syncs: bool,
}

/// Where a transfer has its length.
pub enum Lengths {
    Argument(usize),
    /// The address of the `iovec`s, the length of each, and the address of their count. Without that address, the count
    /// is the call's third argument.
    Pieces(u64, Vec<u64>, Option<u64>),
}

pub struct Decoded {
    pub syscall: Syscall,
    /// The function that a fault names. None if the call cannot be made to fail.
    pub function: Option<Function>,
}

pub fn argument(registers: &mut user_regs_struct, index: usize) -> &mut u64 {
    let user_regs_struct { rdi, rsi, rdx, r10, r8, r9, .. } = registers;
    [rdi, rsi, rdx, r10, r8, r9].into_iter().nth(index).expect("a call has six")
}

pub fn descriptor_path(thread: Pid, number: i32) -> PathBuf {
    format!("/proc/{thread}/fd/{number}").into()
}

/// Reads the arguments and return address that the preloaded library has saved for a call of libc.
pub fn saved(thread: Pid, address: u64) -> ask::Saved {
    let bytes = trace::read(thread, address, size_of::<ask::Saved>());
    let word = |index: usize| bytes.as_chunks().0.get(index).map_or(0, |word| u64::from_le_bytes(*word));
    ask::Saved { arguments: [0, 1, 2, 3].map(word), frame_pointer: word(4), return_address: word(5) }
}

#[expect(non_upper_case_globals, reason = "libc names the calls so")]
pub fn decode(thread: Pid, registers: &user_regs_struct) -> Option<Decoded> {
    let &user_regs_struct { orig_rax, rdi: a, rsi: b, rdx: c, r10: d, r8: e, r9: f, .. } = registers;
    let (here, descriptor) = (AT_FDCWD as u64, a as i32);
    let path = |folder: u64, name: u64| {
        let name = PathBuf::from(trace::string(thread, name)?);
        let folder = if folder as i32 == AT_FDCWD {
            format!("/proc/{thread}/cwd").into()
        } else {
            descriptor_path(thread, folder as i32)
        };
        let is_the_kernels =
            ["/proc", "/sys", "/dev"].iter().any(|start| name.starts_with(start)) || name == Path::new("");
        (!is_the_kernels).then(|| folder.join(name))
    };
    let plain = |descriptor: u64, sends, at: usize, offset| Transfer {
        descriptor: descriptor as i32,
        sends,
        len: [a, b, c, d, e][at] as usize,
        lengths: Lengths::Argument(at),
        flags_at: None,
        offset,
        syncs: false,
    };
    let pieces = |sends, start: u64, count: u64, count_at, offset: Option<u64>| {
        let bytes = trace::read(thread, start, 16 * (count as u32).min(1024) as usize);
        let lengths = Vec::from_iter(bytes.as_chunks().0.iter().skip(1).step_by(2).map(|len| u64::from_le_bytes(*len)));
        let len = lengths.iter().fold(0, |sum: usize, len| sum.saturating_add(*len as usize));
        let offset = offset.filter(|&offset| offset != u64::MAX);
        Transfer { len, lengths: Lengths::Pieces(start, lengths, count_at), ..plain(a, sends, 2, offset) }
    };
    let message = |sends| Transfer {
        flags_at: Some(2),
        ..pieces(sends, trace::word(thread, b + 16), trace::word(thread, b + 24), Some(b + 24), None)
    };
    let pointed = |address| (address != 0).then(|| trace::word(thread, address));
    let open = |path: Option<PathBuf>, flags: u64| Some(Syscall::Open { path: path?, flags: flags as i32 });
    let moves = |transfer, function| (Syscall::Transfer(transfer), Some(function));
    let (syscall, function) = match orig_rax as i64 {
        SYS_open => (open(path(here, a), b)?, Some(Open)),
        SYS_openat => (open(path(a, b), c)?, Some(OpenAt)),
        SYS_openat2 => (open(path(a, b), trace::word(thread, c))?, Some(OpenAt)),
        SYS_creat => (open(path(here, a), (O_WRONLY | O_CREAT | O_TRUNC) as u64)?, Some(Creat)),
        SYS_mkdir => (Syscall::MakeFolder(path(here, a)?), Some(Mkdir)),
        SYS_mkdirat => (Syscall::MakeFolder(path(a, b)?), Some(MkdirAt)),
        SYS_link | SYS_symlink => (Syscall::Name(path(here, b)?), None),
        SYS_linkat => (Syscall::Name(path(c, d)?), None),
        SYS_symlinkat => (Syscall::Name(path(b, c)?), None),
        SYS_unlink | SYS_rmdir => (Syscall::Remove(path(here, a)?), None),
        SYS_unlinkat => (Syscall::Remove(path(a, b)?), None),
        SYS_rename => (Syscall::Rename { from: path(here, a)?, to: path(here, b)?, swaps: false }, Some(Rename)),
        call @ (SYS_renameat | SYS_renameat2) => {
            let swaps = call == SYS_renameat2 && e as u32 & RENAME_EXCHANGE != 0;
            (Syscall::Rename { from: path(a, b)?, to: path(c, d)?, swaps }, Some(RenameAt))
        }
        SYS_truncate => (Syscall::Truncate(path(here, a)?), None),
        SYS_read => moves(plain(a, false, 2, None), Read),
        SYS_pread64 => moves(plain(a, false, 2, None), Pread),
        SYS_readv => moves(pieces(false, b, c, None, None), Readv),
        SYS_preadv | SYS_preadv2 => moves(pieces(false, b, c, None, None), Preadv),
        SYS_write => moves(plain(a, true, 2, None), Write),
        SYS_pwrite64 => moves(plain(a, true, 2, Some(d)), Pwrite),
        SYS_writev => moves(pieces(true, b, c, None, None), Writev),
        call @ (SYS_pwritev | SYS_pwritev2) => {
            let syncs = call == SYS_pwritev2 && f as i32 & (RWF_SYNC | RWF_DSYNC) != 0;
            moves(Transfer { syncs, ..pieces(true, b, c, None, Some(d)) }, Pwritev)
        }
        SYS_sendfile => moves(plain(a, true, 3, None), SendFile),
        SYS_copy_file_range | SYS_splice => moves(plain(c, true, 4, pointed(d)), CopyFileRange),
        SYS_sendto => moves(Transfer { flags_at: Some(3), ..plain(a, true, 2, None) }, SendTo),
        SYS_recvfrom => moves(Transfer { flags_at: Some(3), ..plain(a, false, 2, None) }, RecvFrom),
        SYS_sendmsg => moves(message(true), SendMsg),
        SYS_recvmsg => moves(message(false), RecvMsg),
        SYS_ftruncate => (Syscall::Resize { descriptor, end: b }, Some(Ftruncate)),
        SYS_fallocate if b as i32 & !FALLOC_FL_KEEP_SIZE != 0 => {
            (Syscall::Unseen { descriptor: Some(descriptor), call: "fallocate of a hole" }, None)
        }
        SYS_fallocate => (Syscall::Resize { descriptor, end: c.saturating_add(d) }, Some(Fallocate)),
        SYS_fsync => (Syscall::Sync(descriptor), Some(Fsync)),
        SYS_fdatasync => (Syscall::Sync(descriptor), Some(Fdatasync)),
        SYS_sync | SYS_syncfs => (Syscall::SyncAll, None),
        SYS_close => (Syscall::Close(descriptor), Some(Close)),
        SYS_connect => (Syscall::Connect { descriptor, address: b }, Some(Connect)),
        SYS_accept => (Syscall::Accept, Some(Accept)),
        SYS_accept4 => (Syscall::Accept, Some(Accept4)),
        SYS_listen => (Syscall::Listen, None),
        SYS_getsockopt if (b as i32, c as i32) == (SOL_SOCKET, SO_ERROR) => {
            (Syscall::SocketError { descriptor, value: d }, None)
        }
        SYS_epoll_ctl if trace::word(thread, d) as i32 & EPOLLET != 0 => (Syscall::WatchEdges(c as i32), None),
        SYS_mmap if d as i32 & MAP_ANONYMOUS != 0 => (Syscall::Allocate(b), Some(Mmap)),
        SYS_mmap if d as i32 & MAP_SHARED != 0 && c as i32 & PROT_WRITE != 0 => {
            (Syscall::Unseen { descriptor: Some(e as i32), call: "mmap of a shared writable mapping" }, None)
        }
        SYS_io_setup => (Syscall::Unseen { descriptor: None, call: "io_submit" }, None),
        SYS_clone if a as i32 & CLONE_THREAD != 0 => return None,
        SYS_clone3 if trace::word(thread, a) as i32 & CLONE_THREAD != 0 => return None,
        SYS_fork | SYS_vfork | SYS_clone | SYS_clone3 => (Syscall::Spawn, Some(Fork)),
        ask::CALL if a == u64::from(ask::MARK) => {
            let (function, [_, third, second, first]) = (*Function::ALL.get(b as usize)?, saved(thread, c).arguments);
            let syscall = match function {
                GetAddrInfo => Syscall::LookUp { name: first },
                Calloc => Syscall::Allocate(first.saturating_mul(second)),
                Realloc | AlignedAlloc => Syscall::Allocate(second),
                PosixMemalign => Syscall::Allocate(third),
                _ => Syscall::Allocate(first),
            };
            (syscall, Some(function))
        }
        _ => return None,
    };
    Some(Decoded { syscall, function })
}
