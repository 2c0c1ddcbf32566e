//! Everything in the runtime that is specific to x86-64: assembly, registers, machine code, system call numbers and the
//! layouts that differ between processors.
//!
//! Nothing here calls the rest of the runtime. Where assembly has to enter Rust, the function is passed in.

pub mod code;
mod context;
mod entries;
pub mod gate;
pub mod layout;
pub mod nr;
mod prologue;
pub mod stack;
#[cfg(not(test))]
mod string;
pub mod thread;
mod weak;

pub use context::{Access, Context, REGISTERS};
pub use entries::CallFrame;
pub(crate) use entries::{enter_hook, enter_patched_call, return_at_once};
#[cfg(any(twin, clippy))]
pub(crate) use entries::{observe_then_jump, pass_return_address};
pub(crate) use gate::syscall;
pub use gate::{Arguments, call};
pub(crate) use weak::optional;
