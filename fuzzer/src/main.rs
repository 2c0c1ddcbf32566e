//! The `squall` program. All of its logic is in the library.

// Built by `squall build`, it is a harness for the library's parsers, and has no `main` of its own.
#![cfg_attr(fuzzing, no_main, allow(unused))]

fn main() -> std::process::ExitCode {
    squall::main(std::env::args_os().collect())
}
