//! The runtime that `squall cc` links into every executable.
//!
//! It stays asleep unless the engine started the process. Then it forks runners, feeds them the engine's batches and
//! reads the edge counters. It makes its own system calls and never uses the target's allocator, except to give the
//! twin's sanitizer an exact block for the input.
//!
//! `build.rs` compiles it twice: for the fast variant, and with `--cfg twin`. Unit tests cover the parts that need no
//! target; the rest is tested through real programs.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(test, allow(dead_code))]

#[path = "../abi/mod.rs"]
mod abi;
mod mutate;
mod prologue;

macro_rules! in_targets_only {
    ($($item:item)*) => { $(#[cfg(not(test))] $item)* };
}

in_targets_only! {
    #[macro_use]
    mod sys;
    mod by_hand;
    mod counters;
    mod entry;
    mod faults;
    mod harness;
    mod intercept;
    mod objects;
    mod patch;
    mod program;
    mod redirect;
    mod repeatable;
    mod report;
    mod rewind;
    mod scratch;
    mod server;
    mod session;
    mod signals;
    mod slot;
    mod text;
    mod twin;
mod words;

    const IS_TWIN: bool = cfg!(twin);

    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! {
        sys::fail(b"internal error in the runtime")
    }
}
