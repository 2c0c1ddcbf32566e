//! Decides for each system call whether it is answered from memory, made and undone later, or ends the rewinding.
//! A call that is not listed here escapes, which is what makes rewinding safe.

use super::files::{Descriptor, MAX_DESCRIPTORS};
use super::mappings::MAP_FIXED;
use super::peer::{self, Served};
use super::{before_input, end_run, escape, state};
use crate::abi::{self, PAGE};
use crate::intercept::Arguments;
use crate::signals::SIGSYS;
use crate::sys::{self, AT_FDCWD, Status, nr};
use crate::{objects, redirect};
use core::ffi::CStr;

const EMPTY_PATH: usize = 0x1000;
/// `O_WRONLY`, `O_RDWR`, `O_CREAT`, `O_TRUNC`, `O_DIRECTORY` and `O_PATH`.
const MORE_THAN_READING: usize = 0o10201103;

pub fn ends_run(number: usize) -> bool {
    number == nr::EXIT_GROUP
}

/// The call's result, or none if the run has escaped and has to make the call itself.
pub fn serve(number: usize, arguments: &Arguments) -> Option<isize> {
    let result = match peer::serve(number, arguments) {
        Served::With(result) => Some(result),
        Served::Escapes => None,
        Served::NotHere if peer::is_setting_up() => peer::serve_setup(number, arguments),
        Served::NotHere => try_serve(number, arguments),
    };
    if result.is_none() {
        // A conversation that aborts is over, and need not be had again over real sockets.
        const ABORT: usize = 6;
        let aborts = number == nr::TGKILL && arguments[2] == ABORT && peer::is_running();
        escape(if aborts { abi::escape::SIGNAL } else { abi::escape::CALL + number as u32 });
    }
    result
}

pub(super) fn pass_on(number: usize, arguments: &Arguments) -> Option<isize> {
    // SAFETY: the target's own call.
    Some(unsafe { redirect::call(number, arguments) })
}

fn try_serve(number: usize, arguments: &Arguments) -> Option<isize> {
    let [a, b, c, ..] = *arguments;
    match number {
        nr::EXIT_GROUP => end_run(a as i32),
        nr::BRK => Some(state().mappings.brk(a) as isize),
        nr::MMAP => map(arguments),
        nr::MUNMAP | nr::MADVISE if state().files.is_in_window(a) => Some(0),
        nr::MUNMAP | nr::MREMAP | nr::MPROTECT | nr::MADVISE => state().mappings.call(number, arguments),

        nr::OPEN => open(number, arguments, AT_FDCWD as usize, a, b),
        nr::CREAT => open(number, arguments, AT_FDCWD as usize, a, MORE_THAN_READING),
        nr::OPENAT => open(number, arguments, a, b, c),
        nr::FSTAT => status(number, arguments, a, b),
        nr::NEWFSTATAT if arguments[3] & EMPTY_PATH != 0 && sys::string_at(b)?.is_empty() => {
            status(number, arguments, a, c)
        }
        nr::STAT | nr::LSTAT => look_up(number, arguments, AT_FDCWD as usize, a, Some(b)),
        nr::NEWFSTATAT => look_up(number, arguments, a, b, Some(c)),
        // access, readlink, statfs
        21 | 89 | 137 => look_up(number, arguments, AT_FDCWD as usize, a, None),
        // readlinkat, faccessat, statx, faccessat2
        267 | 269 | 332 | 439 => look_up(number, arguments, a, b, None),

        // Beside these: pwrite, readv, writev, flock, fsync, fdatasync, ftruncate, fchmod, fchown, fstatfs, fgetxattr,
        // flistxattr, getdents64, fallocate.
        nr::READ
        | nr::WRITE
        | nr::CLOSE
        | nr::LSEEK
        | nr::PREAD
        | nr::FADVISE
        | 18..=20
        | 73..=75
        | 77
        | 91
        | 93
        | 138
        | 193
        | 196
        | 217
        | 285 => on_descriptor(number, arguments),
        // Only questions: terminal settings and size, and bytes waiting.
        nr::IOCTL if matches!(b as u32, 0x5401 | 0x5413 | 0x541b) => on_descriptor(number, arguments),
        nr::FCNTL | nr::DUP | nr::DUP2 | nr::DUP3 => control(number, arguments),

        // Changes to the scratch folder, which is cleaned: truncate, rename, mkdir, rmdir, link, unlink, symlink, chmod,
        // chown, lchown, utime, utimes, their `at` forms, and utimensat. And reading attributes, and poll.
        76
        | 82..=84
        | 86..=88
        | 90
        | 92
        | 94
        | 132
        | 235
        | 258
        | 260
        | 263..=266
        | 268
        | 280
        | 316
        | 191
        | 192
        | 194
        | 195
        | 7 => {
            state().files.make_real();
            pass_on(number, arguments)
        }
        // A socket that the sandbox refuses, such as libc's to the name service cache, changes nothing.
        nr::SOCKET => create(number, arguments),

        nr::RT_SIGACTION | nr::RT_SIGPROCMASK | nr::UMASK | nr::CHDIR | nr::FCHDIR => {
            state().settings.save_before(number, arguments)?;
            pass_on(number, arguments)
        }
        // Only questions: sigaltstack, prlimit.
        131 if a == 0 => pass_on(number, arguments),
        302 if c == 0 => pass_on(number, arguments),
        // futex, to wake: there is nobody to.
        202 if b & 0x7f == 1 => Some(0),
        // sched_yield, getpid, uname, getcwd, gettimeofday, getrlimit, getrusage, sysinfo, times, the user and group
        // ids, getppid, getpgrp, getgroups, gettid, time, sched_getaffinity, clock_gettime, clock_getres, getrandom.
        24
        | 39
        | 63
        | 79
        | 96..=100
        | 102
        | 104
        | 107
        | 108
        | 110
        | 111
        | 115
        | 118
        | 120
        | 186
        | 201
        | 204
        | 228
        | 229
        | 318 => pass_on(number, arguments),
        _ => None,
    }
}

/// Whether the kernel's answer for this path might depend on the input file being there.
fn may_be_input(folder: usize, path: &CStr) -> bool {
    let path = path.to_bytes();
    let has = |part: &[u8]| path.windows(part.len()).any(|window| window == part);
    folder as i32 != AT_FDCWD && !path.starts_with(b"/")
        || has(abi::INPUT_NAME.as_bytes())
        || has(b"/fd")
        || has(b"/std")
}

fn open(number: usize, arguments: &Arguments, folder: usize, name: usize, flags: usize) -> Option<isize> {
    let (name, only_reads) = (sys::string_at(name)?, flags & MORE_THAN_READING == 0);
    if only_reads && state().files.is_input(name) {
        before_input();
        if let Some(descriptor) = state().files.open_input(flags as u32 as usize) {
            return Some(descriptor);
        }
    }
    let files = &mut state().files;
    if !only_reads || may_be_input(folder, name) {
        files.make_real();
    } else if !files.agrees_with_kernel() {
        // Programs look for many files that are not there, and then no number is needed.
        const ENOENT: isize = -2;
        if pass_on(nr::FACCESSAT, &[folder, name.as_ptr().addr(), 0, 0, 0, 0])? == ENOENT {
            return Some(ENOENT);
        }
    }
    create(number, arguments)
}

/// A call that returns a new descriptor.
pub(super) fn create(number: usize, arguments: &Arguments) -> Option<isize> {
    let files = &mut state().files;
    if !files.agrees_with_kernel() {
        files.make_real();
    }
    let result = pass_on(number, arguments)?;
    if result >= 0 && !files.add(result as usize) {
        escape(abi::escape::CALL + number as u32);
    }
    Some(result)
}

fn write_status(status: Status, address: usize) -> Option<isize> {
    // SAFETY: the target passed room for a `stat`.
    (address >= PAGE).then(|| unsafe { (address as *mut Status).write_unaligned(status) }).map(|()| 0)
}

fn status(number: usize, arguments: &Arguments, descriptor: usize, into: usize) -> Option<isize> {
    match state().files.get(descriptor) {
        kind @ Descriptor::Input(_) => {
            before_input();
            write_status(state().files.status_of(kind), into)
        }
        kind @ Descriptor::Standard if descriptor == 1 => write_status(state().files.status_of(kind), into),
        Descriptor::Closed if descriptor as i32 == AT_FDCWD => pass_on(number, arguments),
        _ => on_descriptor(number, arguments),
    }
}

fn look_up(number: usize, arguments: &Arguments, folder: usize, name: usize, into: Option<usize>) -> Option<isize> {
    const ACCESS: usize = 21;
    let name = sys::string_at(name)?;
    match into {
        Some(into) if state().files.is_input(name) => {
            before_input();
            return write_status(state().files.status_of(Descriptor::Input(0)), into);
        }
        None if number == ACCESS && state().files.is_input(name) => return Some(0),
        _ if may_be_input(folder, name) => state().files.make_real(),
        _ => {}
    }
    pass_on(number, arguments)
}

fn on_descriptor(number: usize, arguments: &Arguments) -> Option<isize> {
    if let Descriptor::Input(_) = state().files.get(arguments[0]) {
        before_input();
    }
    let files = &mut state().files;
    if let Some(result) = files.serve(number, arguments) {
        return Some(result);
    }
    match files.get(arguments[0]) {
        Descriptor::Foreign => return None,
        Descriptor::Input(_) => files.make_real(),
        _ => {}
    }
    pass_on(number, arguments)
}

/// `fcntl`, and the calls that copy a descriptor.
fn control(number: usize, arguments: &Arguments) -> Option<isize> {
    const DUPLICATE: [u32; 2] = [0, 1030];
    const ASK: [u32; 2] = [1, 3];
    const SET_OR_LOCK: [u32; 5] = [2, 4, 5, 6, 7];
    let [descriptor, argument, ..] = *arguments;
    let files = &mut state().files;
    let marks_input = argument as u32 == SET_OR_LOCK[0] && matches!(files.get(descriptor), Descriptor::Input(_));
    if number == nr::FCNTL && (ASK.contains(&(argument as u32)) || marks_input) {
        return on_descriptor(number, arguments);
    }
    files.make_real();
    match (number, files.get(descriptor)) {
        (_, Descriptor::Foreign) => None,
        (nr::FCNTL, Descriptor::Own) if SET_OR_LOCK.contains(&(argument as u32)) => pass_on(number, arguments),
        (nr::FCNTL, _) if !DUPLICATE.contains(&(argument as u32)) => None,
        (nr::DUP2 | nr::DUP3, _) if argument >= MAX_DESCRIPTORS || files.get(argument) == Descriptor::Foreign => None,
        _ => create(number, arguments),
    }
}

fn map(arguments: &Arguments) -> Option<isize> {
    const ANONYMOUS: usize = 0x20;
    const SHARED: usize = 1;
    const WRITE: usize = 2;
    const EXECUTE: usize = 4;
    let [_, len, protection, flags, descriptor, offset] = *arguments;
    // The sanitizer would go on knowing the globals of a library that has been rewound away.
    if protection & EXECUTE != 0 && objects::sanitizer().is_some() {
        return None;
    }
    if flags & ANONYMOUS == 0 && matches!(state().files.get(descriptor), Descriptor::Input(_)) {
        before_input();
        let is_plain = offset == 0
            && flags & MAP_FIXED == 0
            && protection & EXECUTE == 0
            && (flags & SHARED == 0 || protection & WRITE == 0);
        match is_plain.then(|| state().files.map_input(len)).flatten() {
            Some(address) => return Some(address),
            // Mapping an empty file is common, and fails.
            None if len == 0 => return pass_on(nr::MMAP, &[0, 0, protection, flags | ANONYMOUS, usize::MAX, 0]),
            None => state().files.make_real(),
        }
    }
    // What a run writes to memory that is shared cannot be taken back once it is part of a checkpoint.
    state().may_move_checkpoint &= flags & SHARED == 0 || protection & WRITE == 0;
    state().mappings.call(nr::MMAP, arguments)
}

/// Whether the call would take away the signal that interception needs.
pub(super) fn takes_trap_away(number: usize, &[a, b, ..]: &Arguments) -> bool {
    const UNBLOCK: usize = 1;
    match number {
        _ if b == 0 => false,
        nr::RT_SIGACTION => a as i32 == SIGSYS,
        // SAFETY: the target passed a mask.
        nr::RT_SIGPROCMASK => a != UNBLOCK && unsafe { (b as *const u64).read_unaligned() } & (1 << (SIGSYS - 1)) != 0,
        _ => false,
    }
}

/// The kernel's `sigaction`.
type Action = [usize; 4];

/// What a run has changed of the process's own state, as it was before.
pub struct Settings {
    /// A bit for each signal in `actions`.
    changed_actions: u64,
    actions: [Action; 64],
    mask: Option<u64>,
    umask: Option<usize>,
    folder: [u8; 4096],
    has_moved: bool,
}

impl Settings {
    pub fn new() -> Self {
        let mut folder = [0; 4096];
        // SAFETY: the buffer is writable for its length.
        unsafe { syscall!(nr::GETCWD, folder.as_mut_ptr(), folder.len()) };
        Self { changed_actions: 0, actions: [[0; 4]; 64], mask: None, umask: None, folder, has_moved: false }
    }

    pub fn can_stay(&self) -> bool {
        !self.has_moved
    }

    /// Makes the present state part of the checkpoint.
    pub fn keep(&mut self) {
        (self.changed_actions, self.mask, self.umask) = (0, None, None);
    }

    pub fn save_mask(&mut self) {
        self.mask.get_or_insert_with(|| {
            let mut mask = 0u64;
            // SAFETY: only reads the mask.
            unsafe { syscall!(nr::RT_SIGPROCMASK, 0, 0, &raw mut mask, 8) };
            mask
        });
    }

    /// None if the call cannot be undone.
    fn save_before(&mut self, number: usize, arguments @ &[a, b, ..]: &Arguments) -> Option<()> {
        let signal = (a as u32 as usize).wrapping_sub(1);
        // SAFETY: each call here only reads a setting or puts it straight back.
        unsafe {
            match number {
                nr::RT_SIGACTION | nr::RT_SIGPROCMASK if b == 0 => {}
                _ if takes_trap_away(number, arguments) => return None,
                nr::RT_SIGACTION if signal >= 64 => return None,
                nr::RT_SIGACTION if self.changed_actions & (1 << signal) == 0 => {
                    self.changed_actions |= 1 << signal;
                    syscall!(number, a, 0, self.actions[signal].as_mut_ptr(), 8);
                }
                nr::RT_SIGPROCMASK => self.save_mask(),
                nr::UMASK if self.umask.is_none() => {
                    let umask = syscall!(nr::UMASK, 0) as usize;
                    syscall!(nr::UMASK, umask);
                    self.umask = Some(umask);
                }
                nr::CHDIR | nr::FCHDIR => {
                    state().files.make_real();
                    self.has_moved = true;
                }
                _ => {}
            }
        }
        Some(())
    }

    pub fn restore(&mut self) {
        // SAFETY: each setting goes back to what the kernel said that it was.
        unsafe {
            while self.changed_actions != 0 {
                let signal = self.changed_actions.trailing_zeros() as usize;
                syscall!(nr::RT_SIGACTION, signal + 1, self.actions[signal].as_ptr(), 0, 8);
                self.changed_actions &= self.changed_actions - 1;
            }
            if let Some(mask) = self.mask.take() {
                const SET: usize = 2;
                syscall!(nr::RT_SIGPROCMASK, SET, &raw const mask, 0, 8);
            }
            if let Some(umask) = self.umask.take() {
                sys::call(nr::UMASK, &[umask]);
            }
            if core::mem::take(&mut self.has_moved) {
                syscall!(nr::CHDIR, self.folder.as_ptr());
            }
        }
    }
}
