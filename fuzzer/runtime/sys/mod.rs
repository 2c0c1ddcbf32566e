//! What the runtime has in place of a standard library: files, memory, locks, signals and the process.
//!
//! Apart from `libc` and `signal`, none of it touches `errno` or a sanitizer's interceptors.

mod file;
mod flags;
mod libc;
mod memory;
mod passed;
mod process;
pub mod signal;
mod sync;

pub use file::*;
pub use flags::*;
pub use libc::*;
pub use memory::*;
pub use passed::*;
pub use process::*;
pub use sync::*;
