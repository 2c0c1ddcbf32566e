//! The operating system, and plumbing that knows nothing of fuzzing. All of the program's `unsafe` code is here.

pub mod confine;
pub mod counters;
pub mod descriptor;
pub mod elf;
mod heap;
mod parallel;
pub mod process;
mod read;
pub mod resources;
pub mod segment;
pub mod shared;
pub mod socket;
pub mod spawn;
mod stop;
pub mod terminal;
#[cfg(test)]
mod testing;
mod text;
pub mod trace;
pub mod waiting;

pub use heap::release_free_memory;
pub use parallel::share_out;
pub use read::{read_at_most, read_file};
pub use stop::{Stop, Stopped};
#[cfg(test)]
pub use testing::seeded;
pub use text::{printable, without_bom};
