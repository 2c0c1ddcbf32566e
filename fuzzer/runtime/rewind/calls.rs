//! Decides for each system call whether it is answered from memory, made now and undone later, or ends the rewinding.
//! A call that is not listed here escapes, which is what makes rewinding safe.

use super::files::{Descriptor, MAX_DESCRIPTORS};
use super::heap;
use super::state::State;
use super::stop::{Served, Stop};
use crate::abi::{self, PAGE};
use crate::arch::layout::Status;
use crate::arch::{Arguments, nr};
use crate::sys::{
    self, AT_EMPTY_PATH, AT_FDCWD, F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_GETFL, F_GETLK, F_SETFD, F_SETFL, F_SETLK,
    F_SETLKW, FIONREAD, MAP_ANONYMOUS, MAP_FIXED, MAP_SHARED, O_CREAT, O_DIRECTORY, O_PATH, O_RDWR, O_TRUNC, O_WRONLY,
    PROT_EXEC, PROT_WRITE, TCGETS, TIOCGWINSZ,
};
use crate::{objects, redirect};
use core::ffi::CStr;

const CURRENT_FOLDER: usize = AT_FDCWD as usize;
/// An `open` with any of these flags is for more than reading a file.
const MORE_THAN_READING: usize = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC | O_DIRECTORY | O_PATH;

/// Makes the call as it is.
///
/// # Safety
/// The arguments must be valid for the call.
unsafe fn pass_on(number: usize, arguments: &Arguments) -> Served {
    // SAFETY: passed on to the caller.
    Ok(unsafe { redirect::call(number, arguments) })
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

/// # Safety
/// The address must have room for a `stat`, unless it is in the first page.
unsafe fn write_status(status: Status, address: usize) -> Served {
    if address < PAGE {
        return Err(Stop::Escape);
    }
    // SAFETY: passed on to the caller.
    unsafe { (address as *mut Status).write_unaligned(status) };
    Ok(0)
}

impl State {
    /// # Safety
    /// The target must be making this call.
    #[rustfmt::skip]
    pub unsafe fn serve(&mut self, number: usize, arguments: &Arguments) -> Served {
        const FUTEX_WAKE: usize = 1;
        const FUTEX_OPERATION: usize = 0x7f;
        let [a, b, c, d, ..] = *arguments;
        // SAFETY: passed on to the caller. Each function gets the arguments that have the meaning it expects.
        unsafe {
            match number {
                nr::EXIT_GROUP => Err(Stop::Exit(a as i32)),
                nr::BRK => Ok(self.mappings.brk(a) as isize),
                nr::MMAP => self.map(arguments),
                nr::MUNMAP | nr::MADVISE if self.files.is_in_window(a) => Ok(0),
                nr::MUNMAP | nr::MREMAP | nr::MPROTECT | nr::MADVISE => {
                    self.mappings.call(number, arguments).ok_or(Stop::Escape)
                }

                nr::OPEN => self.open(number, arguments, CURRENT_FOLDER, a, b),
                nr::CREAT => self.open(number, arguments, CURRENT_FOLDER, a, MORE_THAN_READING),
                nr::OPENAT => self.open(number, arguments, a, b, c),
                nr::FSTAT => self.status(number, arguments, a, b),
                nr::NEWFSTATAT if d & AT_EMPTY_PATH != 0 && sys::string_at(b).ok_or(Stop::Escape)?.is_empty() => {
                    self.status(number, arguments, a, c)
                }
                nr::STAT | nr::LSTAT => self.look_up(number, arguments, CURRENT_FOLDER, a, Some(b)),
                nr::NEWFSTATAT => self.look_up(number, arguments, a, b, Some(c)),
                nr::ACCESS | nr::READLINK | nr::STATFS => self.look_up(number, arguments, CURRENT_FOLDER, a, None),
                nr::READLINKAT | nr::FACCESSAT | nr::STATX | nr::FACCESSAT2 => {
                    self.look_up(number, arguments, a, b, None)
                }

                nr::READ | nr::WRITE | nr::CLOSE | nr::LSEEK | nr::PREAD64 | nr::PWRITE64 | nr::READV | nr::WRITEV
                | nr::FADVISE64 | nr::FLOCK | nr::FSYNC | nr::FDATASYNC | nr::FTRUNCATE | nr::FALLOCATE | nr::FCHMOD
                | nr::FCHOWN | nr::FSTATFS | nr::FGETXATTR | nr::FLISTXATTR | nr::GETDENTS64 => {
                    self.on_descriptor(number, arguments)
                }
                // These requests only ask questions.
                nr::IOCTL if matches!(b as u32, TCGETS | TIOCGWINSZ | FIONREAD) => {
                    self.on_descriptor(number, arguments)
                }
                nr::FCNTL | nr::DUP | nr::DUP2 | nr::DUP3 => self.control(number, arguments),

                // These can change only the scratch folder, which is cleaned after the run.
                nr::TRUNCATE | nr::RENAME | nr::RENAMEAT | nr::RENAMEAT2 | nr::MKDIR | nr::MKDIRAT | nr::RMDIR
                | nr::LINK | nr::LINKAT | nr::UNLINK | nr::UNLINKAT | nr::SYMLINK | nr::SYMLINKAT | nr::CHMOD
                | nr::FCHMODAT | nr::CHOWN | nr::LCHOWN | nr::FCHOWNAT | nr::UTIME | nr::UTIMES | nr::UTIMENSAT
                // These change nothing, but may concern the input.
                | nr::GETXATTR | nr::LGETXATTR | nr::LISTXATTR | nr::LLISTXATTR | nr::POLL => {
                    self.files.make_real();
                    pass_on(number, arguments)
                }
                // A socket that the sandbox refuses, such as libc's to the name service cache, changes nothing.
                nr::SOCKET => self.files.create(number, arguments),

                nr::RT_SIGACTION | nr::RT_SIGPROCMASK | nr::UMASK | nr::CHDIR | nr::FCHDIR => {
                    if matches!(number, nr::CHDIR | nr::FCHDIR) {
                        self.files.make_real();
                    }
                    self.settings.save_before(number, arguments).ok_or(Stop::Escape)?;
                    pass_on(number, arguments)
                }
                // There is no other thread to wake.
                nr::FUTEX if b & FUTEX_OPERATION == FUTEX_WAKE => Ok(0),

                // The rest only ask questions.
                nr::SIGALTSTACK if a == 0 => pass_on(number, arguments),
                nr::PRLIMIT64 if c == 0 => pass_on(number, arguments),
                nr::GETPID | nr::GETPPID | nr::GETPGRP | nr::GETTID | nr::GETUID | nr::GETEUID | nr::GETRESUID
                | nr::GETGID | nr::GETEGID | nr::GETRESGID | nr::GETGROUPS | nr::UNAME | nr::GETCWD | nr::GETRLIMIT
                | nr::GETRUSAGE | nr::SYSINFO | nr::TIME | nr::TIMES | nr::GETTIMEOFDAY | nr::CLOCK_GETTIME
                | nr::CLOCK_GETRES | nr::SCHED_YIELD | nr::SCHED_GETAFFINITY | nr::GETRANDOM => {
                    pass_on(number, arguments)
                }
                _ => Err(Stop::Escape),
            }
        }
    }

    /// Asks for the checkpoint to move here, if it can. The call is then tried again, so it must not have had any effect
    /// yet.
    #[inline]
    fn before_input(&mut self) -> Result<(), Stop> {
        if self.may_move_checkpoint && self.prepare_to_move() { Err(Stop::MoveCheckpoint) } else { Ok(()) }
    }

    /// Returns whether the checkpoint can move here. It is tried only once.
    #[cold]
    fn prepare_to_move(&mut self) -> bool {
        let can_move = self.settings.can_stay() && heap::can_move_checkpoint() && self.files.keep();
        (self.may_move_checkpoint, self.is_inside_main) = (false, self.is_inside_main || can_move);
        can_move
    }

    /// # Safety
    /// As for [`Self::serve`]. `name` must be the call's path.
    unsafe fn open(
        &mut self,
        number: usize,
        arguments: &Arguments,
        folder: usize,
        name: usize,
        flags: usize,
    ) -> Served {
        const ENOENT: isize = -2;
        // SAFETY: passed on to the caller.
        let name = unsafe { sys::string_at(name) }.ok_or(Stop::Escape)?;
        let only_reads = flags & MORE_THAN_READING == 0;
        if only_reads && self.files.is_input(name) {
            self.before_input()?;
            if let Some(descriptor) = self.files.open_input(flags as u32 as usize) {
                return Ok(descriptor);
            }
        }
        if !only_reads || may_be_input(folder, name) {
            self.files.make_real();
        } else if !self.files.agrees_with_kernel() {
            // Programs look for many files that do not exist. Such a call needs no descriptor, so the input can stay in
            // memory.
            // SAFETY: the path is a C string.
            if unsafe { redirect::call(nr::FACCESSAT, &[folder, name.as_ptr().addr(), 0, 0, 0, 0]) } == ENOENT {
                return Ok(ENOENT);
            }
        }
        // SAFETY: passed on to the caller.
        unsafe { self.files.create(number, arguments) }
    }

    /// # Safety
    /// As for [`Self::serve`]. `into` must be the call's `stat`.
    unsafe fn status(&mut self, number: usize, arguments: &Arguments, descriptor: usize, into: usize) -> Served {
        // SAFETY: passed on to the caller.
        unsafe {
            match self.files.get(descriptor) {
                kind @ Descriptor::Input(_) => {
                    self.before_input()?;
                    write_status(self.files.status_of(kind), into)
                }
                kind @ Descriptor::Standard if descriptor == 1 => write_status(self.files.status_of(kind), into),
                Descriptor::Closed if descriptor as i32 == AT_FDCWD => pass_on(number, arguments),
                _ => self.on_descriptor(number, arguments),
            }
        }
    }

    /// Serves a call that asks about a path.
    ///
    /// # Safety
    /// As for [`Self::serve`]. `name` must be the call's path, and `into` its `stat` if it has one.
    unsafe fn look_up(
        &mut self,
        number: usize,
        arguments: &Arguments,
        folder: usize,
        name: usize,
        into: Option<usize>,
    ) -> Served {
        // SAFETY: passed on to the caller.
        unsafe {
            let name = sys::string_at(name).ok_or(Stop::Escape)?;
            match into {
                Some(into) if self.files.is_input(name) => {
                    self.before_input()?;
                    return write_status(self.files.status_of(Descriptor::Input(0)), into);
                }
                None if number == nr::ACCESS && self.files.is_input(name) => return Ok(0),
                _ if may_be_input(folder, name) => self.files.make_real(),
                _ => {}
            }
            pass_on(number, arguments)
        }
    }

    /// Serves a call whose first argument is a descriptor.
    ///
    /// # Safety
    /// As for [`Self::serve`].
    unsafe fn on_descriptor(&mut self, number: usize, arguments: &Arguments) -> Served {
        if let Descriptor::Input(_) = self.files.get(arguments[0]) {
            self.before_input()?;
        }
        // SAFETY: passed on to the caller.
        if let Some(result) = unsafe { self.files.serve(number, arguments) } {
            return Ok(result);
        }
        match self.files.get(arguments[0]) {
            Descriptor::Inherited => return Err(Stop::Escape),
            Descriptor::Input(_) => self.files.make_real(),
            _ => {}
        }
        // SAFETY: passed on to the caller.
        unsafe { pass_on(number, arguments) }
    }

    /// Serves `fcntl`, and the calls that copy a descriptor.
    ///
    /// # Safety
    /// As for [`Self::serve`].
    unsafe fn control(&mut self, number: usize, arguments: &Arguments) -> Served {
        let [descriptor, argument, ..] = *arguments;
        let command = argument as u32;
        let marks_input = command == F_SETFD && matches!(self.files.get(descriptor), Descriptor::Input(_));
        if number == nr::FCNTL && (matches!(command, F_GETFD | F_GETFL) || marks_input) {
            // SAFETY: passed on to the caller.
            return unsafe { self.on_descriptor(number, arguments) };
        }
        self.files.make_real();
        let sets_or_locks = matches!(command, F_SETFD | F_SETFL | F_GETLK | F_SETLK | F_SETLKW);
        let cannot_be_replaced = || argument >= MAX_DESCRIPTORS || self.files.get(argument) == Descriptor::Inherited;
        // SAFETY: passed on to the caller.
        unsafe {
            match (number, self.files.get(descriptor)) {
                (_, Descriptor::Inherited) => Err(Stop::Escape),
                (nr::FCNTL, Descriptor::Own) if sets_or_locks => pass_on(number, arguments),
                (nr::FCNTL, _) if !matches!(command, F_DUPFD | F_DUPFD_CLOEXEC) => Err(Stop::Escape),
                (nr::DUP2 | nr::DUP3, _) if cannot_be_replaced() => Err(Stop::Escape),
                _ => self.files.create(number, arguments),
            }
        }
    }

    /// # Safety
    /// The target must be calling `mmap` with these arguments.
    unsafe fn map(&mut self, arguments: &Arguments) -> Served {
        let [_, len, protection, flags, descriptor, offset] = *arguments;
        let is_shared_and_writable = flags & MAP_SHARED != 0 && protection & PROT_WRITE != 0;
        // The twin escapes when it loads a library, because the sanitizer would still know the library's globals after a
        // rewind had unloaded it.
        if protection & PROT_EXEC != 0 && objects::sanitizer().is_some() {
            return Err(Stop::Escape);
        }
        if flags & MAP_ANONYMOUS == 0 && matches!(self.files.get(descriptor), Descriptor::Input(_)) {
            self.before_input()?;
            let is_plain =
                offset == 0 && flags & MAP_FIXED == 0 && protection & PROT_EXEC == 0 && !is_shared_and_writable;
            match is_plain.then(|| self.files.map_input(len)).flatten() {
                Some(address) => return Ok(address),
                // Programs often map an empty file. The kernel's error for that does not depend on the file.
                None if len == 0 => {
                    // SAFETY: a mapping of no bytes fails.
                    return unsafe { pass_on(nr::MMAP, &[0, 0, protection, flags | MAP_ANONYMOUS, usize::MAX, 0]) };
                }
                None => self.files.make_real(),
            }
        }
        // Shared memory must not become part of a checkpoint, because a run's writes to it could not be undone.
        self.may_move_checkpoint &= !is_shared_and_writable;
        // SAFETY: passed on to the caller.
        unsafe { self.mappings.call(nr::MMAP, arguments).ok_or(Stop::Escape) }
    }
}
