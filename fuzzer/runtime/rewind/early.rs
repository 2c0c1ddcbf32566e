//! The memory that a program maps for itself before `main`. In the twin that cannot otherwise be told from the
//! sanitizer's, which must not be rewound. The sanitizer makes its own system calls, so libc's are the program's.

use super::mappings::Mappings;
use crate::abi::setup;
use crate::sys::{self, Global, nr};
use crate::{objects, patch, session};
use core::ops::Range;

/// Lives outside the memory that is rewound.
struct Early {
    mappings: Mappings,
    replaced: [Option<patch::Replaced>; 3],
}

static EARLY: Global<*mut Early> = Global::new(core::ptr::null_mut());

fn early() -> Option<&'static mut Early> {
    // SAFETY: threads can only spoil the list, and a process with threads is not rewound.
    unsafe { EARLY.get().as_mut() }
}

extern "C" fn stand_in<const CALL: usize>(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> isize {
    // Each passes its flags as an `int`.
    let arguments = [a, b, c, d as u32 as usize, e, f];
    // SAFETY: the target's own call, and its own `errno`.
    unsafe {
        let listed = early().and_then(|early| early.mappings.call(CALL, &arguments));
        let result = listed.unwrap_or_else(|| sys::call(CALL, &arguments));
        if result < 0 {
            *sys::__errno_location() = -result as i32;
        }
        result.max(-1)
    }
}

/// Called before any constructor.
pub fn watch() {
    let Some(libc) = objects::libc().filter(|_| objects::sanitizer().is_some()) else { return };
    if session::set_up_with(setup::FORK_EARLY) {
        return;
    }
    let stand_ins: [(_, *const ()); 3] = [
        (c"mmap", stand_in::<{ nr::MMAP }> as _),
        (c"munmap", stand_in::<{ nr::MUNMAP }> as _),
        (c"mremap", stand_in::<{ nr::MREMAP }> as _),
    ];
    // SAFETY: there is one thread, and each stand-in takes its original's arguments.
    unsafe {
        let replaced = stand_ins.map(|(name, stand_in)| patch::replace_function(libc.symbol(name), stand_in));
        *EARLY.get() = sys::keep(Early { mappings: Mappings::new(), replaced });
    }
}

/// Called at `main`, from where on system calls are intercepted.
pub fn stop_watching() {
    for replaced in early().into_iter().flat_map(|early| &mut early.replaced).filter_map(Option::take) {
        // SAFETY: a process with other threads is about to be replaced.
        unsafe { replaced.undo() };
    }
}

/// Makes and lists a call of a set-up that goes on inside `main`, if it is one for a mapping.
pub fn map(number: usize, arguments: &crate::intercept::Arguments) -> Option<isize> {
    early().filter(|_| [nr::MMAP, nr::MUNMAP, nr::MREMAP].contains(&number))?.mappings.call(number, arguments)
}

pub fn each_range(visit: &mut dyn FnMut(Range<usize>)) {
    early().into_iter().flat_map(|early| early.mappings.ranges()).for_each(visit);
}
