//! The executable and shared libraries that are loaded.

use crate::abi::PAGE;
use crate::arch::{self, nr, optional, syscall};
use crate::sys::{self, StaticRef};
use crate::text;
use crate::variant::IS_TWIN;
use core::ffi::{CStr, c_char};
use core::ops::Range;

/// The loader's `dl_phdr_info`. It points into the object, so it must not outlive it.
#[repr(C)]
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
    fn dl_iterate_phdr(callback: unsafe extern "C" fn(&Object, usize, *mut ()) -> i32, data: *mut ()) -> i32;
}

pub fn each(mut visit: Visit) {
    unsafe extern "C" fn callback(object: &Object, _: usize, visit: *mut ()) -> i32 {
        // SAFETY: the loader passes back the pointer to `visit`.
        unsafe { (*visit.cast::<Visit>())(object) };
        0
    }
    // SAFETY: the callback has the expected signature.
    unsafe { dl_iterate_phdr(callback, (&raw mut visit).cast()) };
}

/// The first object that is wanted.
///
/// # Safety
/// The object must stay loaded while the result is in use.
unsafe fn find(is_wanted: impl Fn(&Object) -> bool) -> Option<Object> {
    let mut found = None;
    each(&mut |object| {
        if found.is_none() && is_wanted(object) {
            found = Some(Object { ..*object });
        }
    });
    found
}

/// # Safety
/// The object must stay loaded while the result is in use.
pub unsafe fn containing(address: usize) -> Option<Object> {
    // SAFETY: passed on to the caller.
    unsafe { find(|object| object.contains(address)) }
}

pub fn executable() -> Option<Object> {
    // SAFETY: the runtime is in the executable, which is never unloaded.
    unsafe { containing((executable as *const ()).addr()) }
}

/// The first object whose file name starts with these bytes.
///
/// # Safety
/// The object must stay loaded while the result is in use.
unsafe fn named(start: &[u8]) -> Option<Object> {
    // SAFETY: passed on to the caller.
    unsafe { find(|object| text::folder_and_name(object.path().to_bytes()).1.starts_with(start)) }
}

/// The function that the loader would give for this name.
pub fn defining(name: &CStr) -> Option<usize> {
    let mut found = None;
    each(&mut |object| found = found.or_else(|| object.symbol(name)));
    found
}

/// libc, unless the program is static.
pub fn shared_libc() -> Option<Object> {
    // SAFETY: libc is never unloaded.
    unsafe { named(b"libc.so") }
}

/// The object that holds libc's code. In a static program that is the executable.
pub fn libc() -> Option<Object> {
    shared_libc().or_else(executable)
}

pub fn vdso() -> Option<Object> {
    // SAFETY: the vDSO is never unloaded.
    unsafe { named(b"linux-vdso") }
}

/// AddressSanitizer, if it is a library of its own.
pub fn sanitizer() -> Option<Object> {
    // SAFETY: the sanitizer is never unloaded.
    if IS_TWIN { unsafe { named(b"libclang_rt.asan") } } else { None }
}

/// Visits the variables of every object but the sanitizer, this thread's own data, and the loader's records of what it
/// has loaded. The ranges may overlap.
///
/// # Safety
/// No other thread may load or unload an object meanwhile.
pub unsafe fn each_data_range(visit: &mut dyn FnMut(Range<usize>)) {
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
    let debug = optional!(unsafe "_r_debug" as core::ptr::NonNull<usize>);
    visit(arch::thread::control_block());
    // SAFETY: the second word of `_r_debug` is the first link map, and the fourth word of each map is the next.
    unsafe {
        let first = debug.map(|debug| debug.add(1).read());
        let maps = core::iter::successors(first, |&map| (map != 0).then(|| (map as *const usize).add(3).read()));
        for map in maps.filter(|&map| map != 0) {
            visit(map..(map + LINK_MAP).min((map + LINK_MAP / 2).next_multiple_of(PAGE)));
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
            // The vDSO's entries are read-only, so the loader has not added the base to them.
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
        // SAFETY: the name is a C string.
        if self.is_executable() { executable_path() } else { unsafe { CStr::from_ptr(self.name) } }
    }
}

/// The loader gives the executable an empty name. Under the engine this is first called before any checkpoint, so a
/// rewind does not forget the path.
fn executable_path() -> &'static CStr {
    static PATH: StaticRef<&CStr> = StaticRef::new();
    PATH.get().copied().unwrap_or_else(|| {
        let buffer = sys::allocate(PAGE);
        // SAFETY: the buffer is writable for more than this length.
        unsafe { syscall!(nr::READLINK, c"/proc/self/exe".as_ptr(), buffer.as_mut_ptr(), PAGE - 1) };
        let path = CStr::from_bytes_until_nul(buffer).unwrap_or_default();
        PATH.set(sys::keep(path));
        path
    })
}
