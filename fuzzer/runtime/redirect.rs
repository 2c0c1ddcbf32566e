//! Gives the target a private `/tmp` on systems that allow no mount namespaces.
//!
//! A seccomp filter traps each call that libc makes with a path. The handler makes the call itself, with paths in the
//! temporary folders moved into the scratch folder. This is a convenience: Landlock guards the real folders.

use crate::abi::{TEMPORARY_FOLDERS, path, setup};
use crate::arch::{self, Arguments, nr, syscall};
use crate::text::Text;
use crate::{engine, objects};
use core::ffi::{CStr, c_char};

/// The system calls that take paths, in groups. Each group has a bit for every argument that is a path.
#[rustfmt::skip]
const CALLS: [(u8, &[usize]); 5] = [
    (0b1, &[
        nr::OPEN, nr::STAT, nr::LSTAT, nr::ACCESS, nr::TRUNCATE, nr::CHDIR, nr::MKDIR, nr::RMDIR, nr::CREAT, nr::UNLINK,
        nr::READLINK, nr::MKNOD, nr::STATFS,
    ]),
    (0b10, &[
        nr::SYMLINK, nr::OPENAT, nr::MKDIRAT, nr::MKNODAT, nr::NEWFSTATAT, nr::UNLINKAT, nr::READLINKAT, nr::FACCESSAT,
        nr::STATX, nr::FACCESSAT2,
    ]),
    (0b11, &[nr::RENAME, nr::LINK]),
    (0b100, &[nr::SYMLINKAT]),
    (0b1010, &[nr::RENAMEAT, nr::LINKAT, nr::RENAMEAT2]),
];

/// One instruction of a seccomp filter.
#[repr(C)]
#[derive(Clone, Copy)]
struct Instruction {
    code: u16,
    if_true: u8,
    if_false: u8,
    value: u32,
}

/// Installs the filter. A handler for SIGSYS must be in place, or the next call with a path ends the process.
pub fn install() {
    const LOAD: u16 = 0x20;
    const EQUAL: u16 = 0x15;
    const AT_LEAST: u16 = 0x35;
    const RETURN: u16 = 0x06;
    const ALLOW: u32 = 0x7fff_0000;
    const TRAP: u32 = 0x0003_0000;
    // The offsets of the fields of `seccomp_data`.
    const NUMBER: u32 = 0;
    const ADDRESS_LOW: u32 = 8;
    const ADDRESS_HIGH: u32 = 12;
    let Some(libc) = objects::libc().map(|libc| libc.code()) else { return };

    let mut program = [Instruction { code: RETURN, if_true: 0, if_false: 0, value: ALLOW }; 64];
    let mut len = 0;
    let mut emit = |code, value, if_true: usize, if_false: usize| {
        program[len] = Instruction { code, if_true: if_true as u8, if_false: if_false as u8, value };
        len += 1;
    };
    let numbers = || CALLS.iter().flat_map(|(_, numbers)| numbers.iter());
    emit(LOAD, NUMBER, 0, 0);
    for (index, &number) in numbers().enumerate() {
        emit(EQUAL, number as u32, numbers().count() - index, 0);
    }
    emit(RETURN, ALLOW, 0, 0);
    // Only calls from libc's code trap. In a static program that range holds the runtime's own gate too, which is
    // exempt.
    emit(LOAD, ADDRESS_HIGH, 0, 0);
    emit(EQUAL, (libc.start >> 32) as u32, 0, 5);
    emit(LOAD, ADDRESS_LOW, 0, 0);
    emit(EQUAL, arch::gate::return_address() as u32, 3, 0);
    emit(AT_LEAST, libc.start as u32, 0, 2);
    emit(AT_LEAST, libc.end as u32, 1, 0);
    emit(RETURN, TRAP, 0, 0);
    emit(RETURN, ALLOW, 0, 0);

    const SET_MODE_FILTER: usize = 1;
    const SPEC_ALLOW: usize = 4;
    // SAFETY: the array has the layout of `sock_fprog`.
    unsafe {
        syscall!(nr::SECCOMP, SET_MODE_FILTER, SPEC_ALLOW, [len, program.as_ptr().addr()].as_ptr());
        // The filter survives `exec`, but the handler does not. So addresses are made random again: a program that the
        // target starts then has its libc elsewhere, and never traps.
        syscall!(nr::PERSONALITY, 0);
    }
}

/// Makes one of the target's system calls, with its paths redirected if they have to be.
///
/// # Safety
/// The arguments must be valid for the call.
pub unsafe fn call(number: usize, arguments: &Arguments) -> isize {
    if !engine::set_up_with(setup::REDIRECT) {
        // SAFETY: passed on to the caller.
        return unsafe { arch::call(number, arguments) };
    }
    let paths = CALLS.iter().find(|(_, numbers)| numbers.contains(&number)).map_or(0, |(paths, _)| *paths);
    let mut arguments = *arguments;
    let mut moved = [const { None }; 2];
    let positions = (0..arguments.len()).filter(|position| paths & (1 << position) != 0);
    for (position, moved) in positions.zip(&mut moved) {
        if arguments[position] != 0 {
            // SAFETY: the target passed this as a C string.
            *moved = redirected(unsafe { CStr::from_ptr(arguments[position] as *const c_char) }.to_bytes());
            arguments[position] =
                moved.as_ref().map_or(arguments[position], |path: &Text| path.bytes().as_ptr().addr());
        }
    }
    // SAFETY: the target's own call, with other paths.
    unsafe { arch::call(number, &arguments) }
}

fn redirected(path: &[u8]) -> Option<Text> {
    let inside = |folder: &[u8]| path.strip_prefix(folder).filter(|rest| matches!(rest.first(), None | Some(b'/')));
    let rest = TEMPORARY_FOLDERS.iter().find_map(|folder| inside(folder.as_bytes()))?;
    let is_real = engine::paths(path::VISIBLE).any(|visible| inside(visible.to_bytes()).is_some());
    (!is_real).then(|| Text::of(&[engine::path(path::SCRATCH).to_bytes(), rest]))
}
