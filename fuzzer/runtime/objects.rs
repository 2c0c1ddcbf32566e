//! The executable and shared libraries that are loaded.

use crate::abi::{self, path};
use crate::sys::{self, AT_FDCWD, Global, nr};
use crate::text::{self, Text};
use crate::{IS_TWIN, session};
use core::ffi::{CStr, c_char};
use core::ops::Range;

/// The loader's `dl_phdr_info`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Object {
    pub base: usize,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
    loads_and_unloads: [u64; 2],
    thread_data_id: usize,
    thread_data: usize,
}

#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical_address: usize,
    file_size: usize,
    memory_size: usize,
    alignment: usize,
}

#[repr(C)]
struct Symbol {
    name: u32,
    kind: u8,
    visibility: u8,
    section: u16,
    address: usize,
    size: usize,
}

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_TLS: u32 = 7;
const EXECUTABLE: u32 = 1;
const WRITABLE: u32 = 2;

type Visit<'a> = &'a mut dyn FnMut(&Object);

unsafe extern "C" {
    fn dl_iterate_phdr(callback: extern "C" fn(&Object, usize, *mut ()) -> i32, data: *mut ()) -> i32;
}

pub fn each(mut visit: Visit) {
    extern "C" fn callback(object: &Object, _: usize, visit: *mut ()) -> i32 {
        // SAFETY: this is the pointer given below.
        unsafe { (*visit.cast::<Visit>())(object) };
        0
    }
    // SAFETY: the callback has the expected signature.
    unsafe { dl_iterate_phdr(callback, (&raw mut visit).cast()) };
}

pub fn containing(address: usize) -> Option<Object> {
    let mut found = None;
    each(&mut |object| found = found.or(object.contains(address).then_some(*object)));
    found
}

/// By the start of its file name.
pub fn named(start: &[u8]) -> Option<Object> {
    let mut found = None;
    each(&mut |object| {
        found = found.or(text::folder_and_name(object.path().to_bytes()).1.starts_with(start).then_some(*object))
    });
    found
}

/// The function that the loader would give for this name.
pub fn defining(name: &CStr) -> Option<usize> {
    let mut found = None;
    each(&mut |object| found = found.or_else(|| object.symbol(name)));
    found
}

/// In a static program, the program itself.
pub fn libc() -> Option<Object> {
    named(b"libc.so").or_else(|| containing(libc as *const () as usize))
}

/// AddressSanitizer, where it is a library of its own.
pub fn sanitizer() -> Option<Object> {
    if IS_TWIN { named(b"libclang_rt.asan") } else { None }
}

/// The variables of every object but the sanitizer, this thread's own, and the loader's records of what it has loaded.
/// Ranges may overlap.
pub fn each_data_range(visit: &mut dyn FnMut(Range<usize>)) {
    const THREAD_BLOCK: usize = 2048;
    const LINK_MAP: usize = 1280;
    let sanitizer = sanitizer().map(|sanitizer| sanitizer.base);
    each(&mut |object| {
        for segment in object.segments().iter().filter(|_| Some(object.base) != sanitizer) {
            match segment.kind {
                PT_LOAD if segment.flags & WRITABLE != 0 => visit(object.range_of(segment)),
                PT_TLS if object.thread_data != 0 => {
                    visit(object.thread_data..object.thread_data + segment.memory_size)
                }
                _ => {}
            }
        }
    });
    let debug = optional!("_r_debug" as core::ptr::NonNull<usize>);
    let thread: usize;
    // SAFETY: a thread's block starts with its own address. The second word of `_r_debug` is the first link map, and the
    // fourth of each map is the next.
    unsafe {
        core::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, readonly));
        visit(thread..thread + THREAD_BLOCK);
        let first = debug.map(|debug| debug.add(1).read());
        let maps = core::iter::successors(first, |&map| (map != 0).then(|| (map as *const usize).add(3).read()));
        for map in maps.filter(|&map| map != 0) {
            visit(map..(map + LINK_MAP).min((map + LINK_MAP / 2).next_multiple_of(abi::PAGE)));
        }
    }
}

impl Object {
    fn segments(&self) -> &[Segment] {
        // SAFETY: the loader keeps the program headers for as long as the object is loaded.
        unsafe { core::slice::from_raw_parts(self.segments, self.segment_count.into()) }
    }

    fn range_of(&self, segment: &Segment) -> Range<usize> {
        self.base + segment.address..self.base + segment.address + segment.memory_size
    }

    fn contains(&self, address: usize) -> bool {
        self.segments().iter().any(|segment| segment.kind == PT_LOAD && self.range_of(segment).contains(&address))
    }

    pub fn code(&self) -> Range<usize> {
        let code = self.segments().iter().find(|segment| segment.kind == PT_LOAD && segment.flags & EXECUTABLE != 0);
        code.map_or(0..0, |segment| self.range_of(segment))
    }

    /// The address of a function that the object itself exports, whatever else has the same name.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        const STRINGS: usize = 5;
        const SYMBOLS: usize = 6;
        const FUNCTION: u8 = 2;
        let dynamic = self.range_of(self.segments().iter().find(|segment| segment.kind == PT_DYNAMIC)?);
        // SAFETY: these are the loader's tables. Linkers put the strings straight after the symbols.
        unsafe {
            let entries = core::slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / 16);
            // The loader cannot relocate the vDSO's, which are read-only.
            let table = |wanted| {
                entries
                    .iter()
                    .find(|[tag, _]| *tag == wanted)
                    .map(|&[_, at]| if at < self.base { at + self.base } else { at })
            };
            let (symbols, strings) = (table(SYMBOLS)?, table(STRINGS)?);
            let symbols = core::slice::from_raw_parts(
                symbols as *const Symbol,
                strings.checked_sub(symbols)? / size_of::<Symbol>(),
            );
            let mut functions = symbols.iter().filter(|symbol| {
                symbol.kind & 0xf == FUNCTION
                    && symbol.section != 0
                    && self.code().contains(&(self.base + symbol.address))
            });
            Some(
                self.base
                    + functions
                        .find(|symbol| CStr::from_ptr((strings + symbol.name as usize) as *const c_char) == name)?
                        .address,
            )
        }
    }

    pub fn is_executable(&self) -> bool {
        // SAFETY: the name is a C string.
        unsafe { *self.name == 0 }
    }

    pub fn path(&self) -> &CStr {
        static EXECUTABLE: Global<[u8; 4096]> = Global::new([0; _]);
        // SAFETY: every writer of the buffer writes the same bytes, and leaves its last NUL.
        unsafe {
            if !self.is_executable() {
                return CStr::from_ptr(self.name);
            }
            let path = EXECUTABLE.get();
            if path[0] == 0 {
                syscall!(nr::READLINK, c"/proc/self/exe".as_ptr(), path.as_mut_ptr(), path.len() - 1);
            }
            CStr::from_ptr(path.as_ptr().cast())
        }
    }
}

/// Gives `dlopen` the campaign's copy of a plug-in: always in the twin, and otherwise once the original has gone.
#[unsafe(no_mangle)]
unsafe extern "C" fn __squall_plugin(name: *const c_char) -> *const c_char {
    static COPY: Global<Text> = Global::new(Text::new());
    if name.is_null() || session::attached().is_none() {
        return name;
    }
    // SAFETY: the argument of `dlopen` is a C string.
    let original = unsafe { CStr::from_ptr(name) };
    let mut copy = Text::of(&[session::path(path::PLUGINS).to_bytes(), b"/"]);
    for byte in abi::plugin_name(original.to_bytes()) {
        copy.push(&[byte]);
    }
    let exists = |path| sys::status(AT_FDCWD, path).is_some();
    if original.is_empty() || !exists(copy.c_str()) || !IS_TWIN && exists(original) {
        return name;
    }
    // SAFETY: the loader copies the name before the plug-in's own code can load another.
    let kept = unsafe { COPY.get() };
    *kept = copy;
    kept.c_str().as_ptr()
}
