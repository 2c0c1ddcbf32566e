//! Makes `dlopen` load the campaign's copies of a target's plug-ins.

use crate::abi::{self, path};
use crate::engine;
use crate::sys::{self, AT_FDCWD, Lock};
use crate::text::Text;
use crate::variant::IS_TWIN;
use core::ffi::{CStr, c_char};

/// Returns the path that `dlopen` should load in place of `name`. The twin always gets the campaign's copy, and the fast
/// variant gets it once the original has gone. `glue/object.s` calls this.
///
/// # Safety
/// `name` must be a C string or null. The result is valid only until the next call.
#[unsafe(no_mangle)]
unsafe extern "C" fn __squall_plugin(name: *const c_char) -> *const c_char {
    static COPY: Lock<Text> = Lock::new(Text::new());
    if name.is_null() || engine::attached().is_none() {
        return name;
    }
    // SAFETY: passed on to the caller.
    let original = unsafe { CStr::from_ptr(name) };
    let mut copy = Text::of(&[engine::path(path::PLUGINS).to_bytes(), b"/"]);
    for byte in abi::plugin_name(original.to_bytes()) {
        copy.push(&[byte]);
    }
    let exists = |path| sys::status(AT_FDCWD, path).is_some();
    if original.is_empty() || !exists(copy.c_str()) || !IS_TWIN && exists(original) {
        return name;
    }
    // One buffer is enough, because the loader copies the path before the plug-in's own code can load another.
    let keep = |kept: &mut Text| {
        *kept = copy;
        kept.c_str().as_ptr()
    };
    COPY.with(keep).unwrap_or(name)
}
