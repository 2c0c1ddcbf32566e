//! The proxy fork server, which runs an external binary: a program that Squall did not build.
//!
//! The `squall` binary itself takes the place of the runtime, inside the sandbox. It takes the same turns with the engine.
//! It runs each input under ptrace, or through the program's own fork server if AFL++ built the program.

mod afl;
mod afl_protocol;
mod config;
mod input;
mod scratch;
mod server;
mod template;
mod traced;
mod tracer;

pub(super) use afl::has_driver as has_afl_driver;
pub use config::COMMAND;
pub(super) use config::{Config, Quirks};
pub(super) use input::InputFiles;
pub use server::serve;
