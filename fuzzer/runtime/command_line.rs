//! Gives `main` the arguments and the variables that an input holds.

use crate::abi::parts::{self, ARGUMENTS_MARK, MAX_LINE, MAX_VARIABLES, Piece};
use crate::abi::{MAX_PATHS, path, setup};
use crate::engine;
use crate::sys::{List, Strings};
use core::ffi::{CStr, c_char};
use core::ptr::null_mut;

/// The room for arguments, and for variables. It covers both the program's own and those from the input.
const MAX_STRINGS: usize = 1 << 18;

unsafe extern "C" {
    static mut environ: Strings;
}

/// Whether inputs hold arguments or variables.
pub fn are_fed() -> bool {
    engine::set_up_with(setup::ARGUMENTS | setup::VARIABLES)
}

/// Passes the current input's arguments and values to `take`, and returns the rest.
///
/// # Safety
/// The bytes must not be used after the turn has gone back to the engine.
unsafe fn split(take: impl FnMut(Piece)) -> &'static [u8] {
    // SAFETY: passed on to the caller.
    let (input, variables) = (unsafe { engine::input(engine::request().input) }, engine::paths(path::VARIABLE).count());
    parts::split(input, engine::set_up_with(setup::ARGUMENTS), variables, take)
}

/// The part of the current input that is the file or standard input.
///
/// # Safety
/// The bytes must not be used after the turn has gone back to the engine.
#[inline]
pub unsafe fn rest() -> &'static [u8] {
    // SAFETY: passed on to the caller.
    unsafe {
        match () {
            _ if are_fed() => split(|_| {}),
            _ if engine::set_up_with(setup::SESSION) => &[],
            _ => engine::input(engine::request().input),
        }
    }
}

/// Room for a run's arguments and environment. It is made before the checkpoint, so that each run finds it empty. The
/// strings lie side by side, as they do when the kernel starts a program.
pub struct Room {
    text: List<u8>,
    arguments: List<*mut c_char>,
    environment: List<*mut c_char>,
}

/// # Safety
/// `strings` must be a null-terminated list of C strings.
unsafe fn each(strings: Strings) -> impl Iterator<Item = (*mut c_char, &'static [u8])> + Clone {
    // SAFETY: passed on to the caller.
    let all = (0..).map(move |index| unsafe { *strings.add(index) }).take_while(|string| !string.is_null());
    // SAFETY: as above.
    all.map(|string| (string, unsafe { CStr::from_ptr(string) }.to_bytes()))
}

impl Room {
    pub fn new() -> Self {
        let text = List::new((MAX_VARIABLES + 3) * MAX_LINE + MAX_PATHS);
        Self { text, arguments: List::new(MAX_STRINGS), environment: List::new(MAX_STRINGS) }
    }

    /// Returns the arguments for `main`.
    ///
    /// # Safety
    /// `argv` must be that of `main`, and no other thread may use the environment.
    pub unsafe fn fill(self, argv: Strings) -> (i32, Strings, Strings) {
        let Self { mut text, mut arguments, mut environment } = self;
        // SAFETY: passed on to the caller.
        let (own, inherited) = unsafe { (each(argv), each(environ)) };
        let is_before_mark = |(_, word): &(_, &[u8])| *word != ARGUMENTS_MARK.as_bytes();
        own.clone().take_while(is_before_mark).for_each(|(word, _)| _ = arguments.push(word));
        let names = || engine::paths(path::VARIABLE).map(CStr::to_bytes);
        let is_fed = |entry: &[u8]| names().any(|name| entry.split(|&byte| byte == b'=').next() == Some(name));
        inherited.filter(|(_, entry)| !is_fed(entry)).for_each(|(entry, _)| _ = environment.push(entry));
        let add = |piece| {
            text.push(if let Piece::Byte(byte) = piece { byte } else { 0 });
            let next = text.as_mut_ptr_range().end.cast();
            match piece {
                Piece::Byte(_) => {}
                Piece::Argument => _ = arguments.push(next),
                Piece::Value(index) => {
                    environment.push(next);
                    names().nth(index).unwrap_or_default().iter().chain(b"=").for_each(|&byte| _ = text.push(byte));
                }
            }
        };
        // SAFETY: the rest of the input is not used.
        unsafe { split(add) };
        text.push(0);
        own.skip_while(is_before_mark).skip(1).for_each(|(word, _)| _ = arguments.push(word));
        let count = arguments.len() as i32;
        arguments.push(null_mut());
        environment.push(null_mut());
        // SAFETY: passed on to the caller. A list's memory is never unmapped.
        unsafe { environ = environment.as_mut_ptr() };
        (count, arguments.as_mut_ptr(), environment.as_mut_ptr())
    }
}
