//! The executable and shared libraries that are loaded.

use crate::abi::{self, path};
use crate::sys::{self, AT_FDCWD, Global, nr};
use crate::text::Text;
use crate::{IS_TWIN, session};
use core::ffi::{CStr, c_char};
use core::ops::Range;

/// The start of the loader's `dl_phdr_info`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Object {
    pub base: usize,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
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
    each(&mut |object| found = found.or(object.segment_at(address).map(|_| *object)));
    found
}

impl Object {
    pub fn segment_at(&self, address: usize) -> Option<Range<usize>> {
        const PT_LOAD: u32 = 1;
        // SAFETY: the loader keeps the program headers for as long as the object is loaded.
        let segments = unsafe { core::slice::from_raw_parts(self.segments, self.segment_count.into()) };
        segments
            .iter()
            .filter(|segment| segment.kind == PT_LOAD)
            .map(|segment| self.base + segment.address..self.base + segment.address + segment.memory_size)
            .find(|range| range.contains(&address))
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
