//! Where the runtime takes control: before any constructor, and at `main`.

use crate::abi::{setup, traits};
use crate::session::{self, header};
use crate::{by_hand, faults, harness, program, redirect, repeatable, rewind, server, signals, sys, twin, words};
use core::ffi::c_char;
use core::sync::atomic::Ordering::Relaxed;

pub type Strings = *mut *mut c_char;

unsafe extern "C" {
    fn __real_main(argc: i32, argv: Strings, environment: Strings) -> i32;
}

#[used]
#[unsafe(link_section = ".preinit_array")]
static BEFORE_CONSTRUCTORS: unsafe extern "C" fn(i32, Strings, Strings) = before_constructors;

unsafe extern "C" fn before_constructors(_: i32, _: Strings, environment: Strings) {
    // SAFETY: the loader passes the environment, before any code could start a thread.
    if !unsafe { session::attach(environment) } {
        return;
    }
    header()
        .traits
        .store(harness::traits() | twin::traits() | faults::traits() | traits::FEEDS | traits::SESSIONS, Relaxed);
    signals::install();
    if !session::has_trait(traits::HARNESS) {
        rewind::watch();
        repeatable::install();
    }
    if session::set_up_with(setup::REDIRECT) {
        redirect::install();
    }
    if session::set_up_with(setup::FORK_EARLY) {
        server::serve();
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_main(mut argc: i32, mut argv: Strings, mut environment: Strings) -> i32 {
    let is_harness = harness::traits() & traits::HARNESS != 0;
    // SAFETY: these are the arguments of `main`.
    unsafe {
        match (session::attached(), is_harness) {
            (None, false) => {}
            (None, true) => return by_hand::replay(argc, argv),
            (Some(_), true) => {
                harness::initialize(&mut argc, &mut argv);
                harness::run();
            }
            (Some(_), false) => {
                rewind::stop_watching();
                after_setup();
                let room = words::are_fed().then(words::Room::new);
                program::prepare();
                if let Some(room) = room {
                    (argc, argv, environment) = room.fill(argv);
                }
                // A variable that `main` forgets to set then has the same value in every mode.
                sys::wipe_stack::<8192>();
            }
        }
        __real_main(argc, argv, environment)
    }
}

/// Becomes the fork server, unless that happened before the set-up. Returns in each new runner.
pub fn after_setup() {
    if session::set_up_with(setup::FORK_EARLY) {
        return;
    }
    // The folder has a link for each thread, beside its own two.
    if sys::status(sys::AT_FDCWD, c"/proc/self/task").is_some_and(|tasks| tasks.links > 3) {
        header().traits.fetch_or(traits::THREADS_IN_SETUP, Relaxed);
    }
    server::serve();
}
