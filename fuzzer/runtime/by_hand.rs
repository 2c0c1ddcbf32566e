//! Runs a harness that someone has started by hand, without the engine. Given files, it replays them on its twin. Given
//! only folders and flags, it has Squall fuzz it, as libFuzzer would.

use crate::abi::{LIBFUZZER_COMMAND, MAX_INPUT, TWIN_SECTION};
use crate::sys::{self, AT_FDCWD, File, O_DIRECTORY, Strings, little_endian};
use crate::text::{self, Text};
use crate::variant::IS_TWIN;
use crate::{harness, objects, scratch};
use core::ffi::{CStr, c_char};

unsafe extern "C" {
    fn getenv(name: *const c_char) -> *const c_char;
    fn setenv(name: *const c_char, value: *const c_char, overwrite: i32) -> i32;
    fn mkdtemp(template: *mut c_char) -> *const c_char;
    fn execv(path: *const c_char, argv: Strings) -> i32;
    fn execvp(name: *const c_char, argv: Strings) -> i32;
    safe fn isatty(descriptor: i32) -> i32;
    fn raise(signal: i32) -> i32;
}

/// # Safety
/// The arguments must be those of `main`.
pub unsafe fn replay(mut argc: i32, mut argv: Strings) -> i32 {
    // SAFETY: passed on to the caller.
    unsafe {
        if !IS_TWIN {
            hand_over_fuzzing(core::slice::from_raw_parts(argv, argc as usize + 1));
        }
        if !IS_TWIN && let Some(status) = run_twin(argv) {
            return status;
        }
        harness::initialize(&mut argc, &mut argv);
    }
    // SAFETY: `argv` has `argc` C strings.
    let arguments = (1..argc as usize).map(|index| unsafe { CStr::from_ptr(*argv.add(index)) });
    let mut paths = arguments.filter(|argument| !argument.to_bytes().starts_with(b"-")).peekable();
    let buffers = &mut [sys::allocate(MAX_INPUT + 1), sys::allocate(MAX_INPUT)];
    if paths.peek().is_none() {
        if isatty(0) == 1 {
            sys::fail(b"this is a harness: give it files to replay, or fuzz it with `squall run -- PROGRAM`");
        }
        // SAFETY: the harness has just been initialised.
        unsafe { replay_file(&File(0), buffers) };
    }
    // SAFETY: as above.
    paths.for_each(|path| unsafe { replay_path(path, buffers) });
    0
}

/// Replaces this process with `squall`, unless the arguments ask for a replay.
///
/// # Safety
/// `argv` must hold C strings, and end with null.
unsafe fn hand_over_fuzzing(argv: &[*mut c_char]) {
    // SAFETY: passed on to the caller.
    let arguments =
        || argv.iter().skip(1).take_while(|word| !word.is_null()).map(|&word| unsafe { CStr::from_ptr(word) });
    let is_flag_or_folder =
        |word: &CStr| word.to_bytes().starts_with(b"-") || File::open(AT_FDCWD, word, O_DIRECTORY).is_some();
    let is_the_harnesss = |word: &CStr| word.to_bytes().starts_with(b"--");
    let Some(program) = objects::executable() else { return };
    if arguments().all(is_the_harnesss) || !arguments().all(is_flag_or_folder) {
        return;
    }
    let command = Text::of(&[LIBFUZZER_COMMAND.as_bytes()]);
    let mut words = sys::List::new(argv.len() + 2);
    let first = [c"squall", command.c_str(), program.path()].map(|word| word.as_ptr().cast_mut());
    first.iter().chain(&argv[1..]).for_each(|&word| _ = words.push(word));
    // SAFETY: the list holds C strings, and ends with null.
    unsafe { execvp(c"squall".as_ptr(), words.as_mut_ptr()) };
    if !arguments().any(|word| word == c"-runs=0") {
        sys::fail(
            b"this harness needs `squall` on the path to fuzz. Without it, it replays files, or folders with -runs=0",
        );
    }
}

/// Replays a file, or every file in a folder.
///
/// # Safety
/// The harness must have been initialised.
unsafe fn replay_path(path: &CStr, buffers: &mut [&mut [u8]; 2]) {
    if let Some(folder) = File::open(AT_FDCWD, path, O_DIRECTORY) {
        return folder.each_entry(|name, _, _| {
            // SAFETY: passed on to the caller.
            unsafe { replay_path(Text::of(&[path.to_bytes(), b"/", name.to_bytes()]).c_str(), buffers) }
        });
    }
    let Some(file) = File::open(AT_FDCWD, path, 0) else {
        sys::fail(Text::of(&[b"cannot read ", path.to_bytes()]).bytes())
    };
    sys::write(2, Text::of(&[b"Running ", path.to_bytes(), b"\n"]).bytes());
    // SAFETY: passed on to the caller.
    unsafe { replay_file(&file, buffers) };
}

/// # Safety
/// The harness must have been initialised.
unsafe fn replay_file(file: &File, [input, copy]: &mut [&mut [u8]; 2]) {
    let len = file.read_all(input);
    if len > MAX_INPUT {
        sys::fail(b"an input can be at most 64 MiB");
    }
    // SAFETY: passed on to the caller.
    unsafe { harness::test_one_input(&input[..len], copy, false) };
}

/// Unpacks the twins of this program and its libraries into a temporary folder, and runs them. Returns the exit status,
/// or `None` if the program has no twin.
///
/// # Safety
/// `argv` must be that of `main`, and no other thread may use the environment.
unsafe fn run_twin(argv: Strings) -> Option<i32> {
    // SAFETY: passed on to the caller.
    let temporary = Some(unsafe { variable(c"TMPDIR") }).filter(|folder| !folder.is_empty()).unwrap_or(b"/tmp");
    let mut template = [0u8; 4096];
    let name = Text::of(&[temporary, b"/squall-twin-XXXXXX"]);
    template[..name.bytes().len()].copy_from_slice(name.bytes());
    // SAFETY: the template is a writable C string, which is returned unless the call fails.
    let folder = unsafe { mkdtemp(template.as_mut_ptr().cast()).as_ref().map(|start| CStr::from_ptr(start)) };
    let Some(folder) = folder else { sys::fail(Text::of(&[b"cannot unpack the twin in ", temporary]).bytes()) };

    let (mut program, mut libraries) = (None, Text::of(&[folder.to_bytes()]));
    objects::each(&mut |object| {
        let (home, name) = text::folder_and_name(object.path().to_bytes());
        let path = Text::of(&[folder.to_bytes(), b"/", name]);
        match unpack(object.path(), path.c_str()) {
            Some(()) if object.is_executable() => program = Some(path),
            // The unpacked twin does not lie beside the libraries that this program found through `$ORIGIN`, so their
            // folders go on the library path.
            None if home != b"." => _ = libraries.push(b":").push(home),
            _ => {}
        }
    });
    let status = program.map(|program| {
        // SAFETY: every argument is a C string, and `argv` is the one from `main`.
        unsafe {
            prepend(c"LD_LIBRARY_PATH", libraries.bytes());
            prepend(c"ASAN_OPTIONS", b"allocator_may_return_null=1:handle_abort=1:handle_sigill=1");
            prepend(c"UBSAN_OPTIONS", b"print_stacktrace=1");
            match sys::fork() {
                0 => _ = execv(program.c_str().as_ptr(), argv),
                ..0 => {}
                child => return sys::wait_for(child).0,
            }
        }
        sys::fail(
            Text::of(&[b"cannot start the twin in ", temporary, b"; set TMPDIR to a folder that can hold programs"])
                .bytes(),
        )
    });
    scratch::remove_all(folder);
    if let signal @ 1.. = status? & 0x7f {
        // SAFETY: takes no pointer.
        unsafe { raise(signal) };
        return Some(128 + signal);
    }
    status.map(|status| status >> 8)
}

/// The value of an environment variable, which is empty if it is not set.
///
/// # Safety
/// The environment must not change while the value is in use.
unsafe fn variable(name: &CStr) -> &'static [u8] {
    // SAFETY: `getenv` returns a C string or null.
    unsafe { getenv(name.as_ptr()).as_ref().map_or(b"", |value| CStr::from_ptr(value).to_bytes()) }
}

/// Adds entries to the front of a list in the environment. The user's own entries come later.
///
/// # Safety
/// No other thread may use the environment.
unsafe fn prepend(name: &CStr, entries: &[u8]) {
    // SAFETY: passed on to the caller.
    let old = unsafe { variable(name) };
    let value = Text::of(&[entries, if old.is_empty() { b"" } else { b":" }, old]);
    // SAFETY: both are C strings.
    unsafe { setenv(name.as_ptr(), value.c_str().as_ptr(), 1) };
}

/// Copies the twin out of a loaded object's file.
fn unpack(object: &CStr, to: &CStr) -> Option<()> {
    let file = File::open(AT_FDCWD, object, 0)?;
    // SAFETY: the file is loaded in this process, which would not survive a change to it in any case.
    let elf = unsafe { sys::map_file(&file) }?;
    let field = |at: usize, len: usize| elf.get(at..at + len).map(little_endian);
    let (table, count, names) = (field(0x28, 8)?, field(0x3c, 2)?, field(0x3e, 2)?);
    let contents = |header: usize| elf.get(field(header + 0x18, 8)?..)?.get(..field(header + 0x20, 8)?);
    let names = contents(table + names * 64)?;
    let name = |header: usize| CStr::from_bytes_until_nul(names.get(field(header, 4)?..)?).ok().map(CStr::to_bytes);
    let twin =
        (0..count).map(|index| table + index * 64).find(|&header| name(header) == Some(TWIN_SECTION.as_bytes()))?;
    sys::write(File::create(to)?.0, contents(twin)?).then_some(())
}
