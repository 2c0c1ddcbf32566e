//! The connection to the engine: the shared memory, the settings in it, and whose turn it is.

use crate::abi::{self, Header, Request, Shared, Span, turn};
use crate::sys::{self, File, StaticRef, Strings};
use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

static SHARED: StaticRef<Shared> = StaticRef::new();
/// A private copy of the engine's paths, so that no wild write can choose what gets deleted.
static PATHS: StaticRef<&[u8]> = StaticRef::new();

/// Maps the shared memory, if the engine started this process.
///
/// # Safety
/// `environment` must be the process's own, and no other thread may exist.
pub unsafe fn attach(environment: Strings) -> bool {
    // SAFETY: passed on to the caller.
    let Some(descriptor) = (unsafe { take_descriptor(environment) }) else { return false };
    let Some(memory) = sys::map_shared(&descriptor, size_of::<Shared>()) else {
        sys::fail(b"cannot map the memory shared with the engine")
    };
    // SAFETY: the mapping is large enough, is never unmapped, and is valid for any bits.
    let shared = unsafe { &*memory.cast::<Shared>() };
    shared.header.runtime_version.store(abi::VERSION, Relaxed);
    if shared.header.engine_version.load(Relaxed) != abi::VERSION {
        sys::exit(2);
    }
    let paths = sys::allocate(abi::MAX_PATHS);
    for (index, byte) in paths.iter_mut().enumerate() {
        *byte = shared.paths.get(index).unwrap_or(0);
        if *byte == 0 && shared.paths.get(index + 1) == Some(0) {
            break;
        }
    }
    SHARED.set(shared);
    PATHS.set(sys::keep(&*paths));
    true
}

/// Reads the descriptor from the engine's variable, and spoils the variable so that programs which the target starts do
/// not attach too. Those programs must not load this variant's libraries either, so the engine's entry is cut from the
/// front of the library path.
///
/// # Safety
/// As for [`attach`].
unsafe fn take_descriptor(environment: Strings) -> Option<File> {
    let find = |name: &str| {
        // SAFETY: the environment is a null-terminated list of writable C strings.
        let entries = (0..).map(|index| unsafe { *environment.add(index) }).take_while(|entry| !entry.is_null());
        entries
            // SAFETY: as above.
            .map(|entry| unsafe {
                core::slice::from_raw_parts_mut(entry.cast::<u8>(), CStr::from_ptr(entry).count_bytes() + 1)
            })
            .find(|entry| entry.starts_with(name.as_bytes()) && entry[name.len()] == b'=')
            .map(|entry| &mut entry[name.len() + 1..])
    };
    let value = find(abi::DESCRIPTOR_VARIABLE)?;
    let descriptor = CStr::from_bytes_until_nul(value).ok()?.to_str().ok()?.parse().ok()?;
    // The value is overwritten and not cut short, because a NUL would end the list for a sanitizer that reads it from
    // `/proc`.
    value[0] = b'x';
    if let Some(folders) = find("LD_LIBRARY_PATH") {
        let rest = folders.iter().position(|&byte| byte == b':').map_or(folders.len() - 1, |colon| colon + 1);
        folders.copy_within(rest.., 0);
    }
    Some(File(descriptor))
}

#[inline]
pub fn attached() -> Option<&'static Shared> {
    SHARED.get()
}

#[inline]
pub fn shared() -> &'static Shared {
    attached().unwrap_or_else(|| sys::fail(b"not started by squall"))
}

#[inline]
pub fn header() -> &'static Header {
    &shared().header
}

pub fn set_up_with(flag: u32) -> bool {
    header().setup.load(Relaxed) & flag != 0
}

pub fn has_trait(flag: u32) -> bool {
    header().traits.load(Relaxed) & flag != 0
}

pub fn batch_has(flag: u32) -> bool {
    header().batch.load(Relaxed) & flag != 0
}

/// The index of the slot that is running, or that will run next.
#[inline]
pub fn slot_index() -> usize {
    header().next.load(Relaxed) as usize
}

/// The request for the current slot.
#[inline]
pub fn request() -> Request {
    shared().requests.get(slot_index()).unwrap_or_default()
}

/// The bytes of one of a request's inputs.
///
/// # Safety
/// The bytes must not be used after [`hand_over`], because the engine then overwrites them.
#[inline]
pub unsafe fn input(span: Span) -> &'static [u8] {
    match shared().inputs.pointer(span.range()) {
        // SAFETY: the range is inside the shared memory, which is never unmapped.
        Some(start) => unsafe { core::slice::from_raw_parts(start, span.len as usize) },
        None => &[],
    }
}

pub fn watched() -> impl ExactSizeIterator<Item = u32> {
    header().watched.iter().take(header().watch_count.load(Relaxed) as usize).map(|value| value.load(Relaxed))
}

pub fn notify(notice: u32) {
    header().notices.fetch_or(notice, Relaxed);
}

pub fn paths(tag: u8) -> impl Iterator<Item = &'static CStr> {
    let all = PATHS.get().copied().unwrap_or_default();
    all.split_inclusive(|&byte| byte == 0)
        .take_while(|entry| entry.len() > 1)
        .filter(move |entry| entry[0] == tag)
        .filter_map(|entry| CStr::from_bytes_until_nul(&entry[1..]).ok())
}

pub fn path(tag: u8) -> &'static CStr {
    paths(tag).next().unwrap_or_default()
}

pub fn await_turn() {
    let futex = &header().turn;
    loop {
        match futex.load(Acquire) {
            turn::TARGET => return,
            other => sys::futex_wait(futex, other),
        }
    }
}

/// Gives the turn to the engine.
pub fn hand_over() {
    header().turn.store(turn::ENGINE, Release);
    sys::futex_wake(&header().turn);
}
