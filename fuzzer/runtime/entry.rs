//! Where the runtime takes control: before any constructor, and at `main`.

use crate::abi::{setup, traits};
use crate::engine::{self, header};
use crate::sys::{self, Strings};
use crate::{
    by_hand, command_line, faults, harness, program, redirect, repeatable, rewind, server, signals, traps, twin,
};
use core::sync::atomic::Ordering::Relaxed;

unsafe extern "C" {
    fn __real_main(argc: i32, argv: Strings, environment: Strings) -> i32;
}

#[used]
#[unsafe(link_section = ".preinit_array")]
static BEFORE_CONSTRUCTORS: unsafe extern "C" fn(i32, Strings, Strings) = before_constructors;

/// # Safety
/// Only the loader may call this, before any code could start a thread.
unsafe extern "C" fn before_constructors(_: i32, _: Strings, environment: Strings) {
    // SAFETY: passed on to the caller.
    unsafe {
        if !engine::attach(environment) {
            return;
        }
        let found = harness::traits() | twin::attach(on_allocation) | faults::traits();
        header().traits.store(found, Relaxed);
        signals::install();
        if !engine::has_trait(traits::HARNESS) {
            rewind::watch();
            repeatable::install();
        }
        if engine::set_up_with(setup::REDIRECT) {
            traps::catch();
            redirect::install();
        }
        if engine::set_up_with(setup::FORK_EARLY) {
            server::serve();
        }
    }
}

/// The twin's sanitizer calls this for each new block.
extern "C" fn on_allocation(block: usize, size: usize) {
    rewind::note_allocation(block, size);
    twin::count_allocation();
}

/// The linker sends the call of `main` here.
///
/// # Safety
/// Only libc's start-up code may call this.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_main(mut argc: i32, mut argv: Strings, mut environment: Strings) -> i32 {
    let is_harness = harness::traits() & traits::HARNESS != 0;
    // SAFETY: these are the arguments of `main`.
    unsafe {
        match (engine::attached(), is_harness) {
            (None, false) => {}
            (None, true) => return by_hand::replay(argc, argv),
            (Some(_), true) => {
                harness::initialize(&mut argc, &mut argv);
                harness::run();
            }
            (Some(_), false) => {
                rewind::stop_watching();
                server::serve_after_setup();
                let room = command_line::are_fed().then(command_line::Room::new);
                program::prepare();
                if let Some(room) = room {
                    (argc, argv, environment) = room.fill(argv);
                }
                // Zero the stack, so that a variable which `main` forgets to set has the same value in every mode.
                sys::wipe_stack::<8192>();
            }
        }
        __real_main(argc, argv, environment)
    }
}
