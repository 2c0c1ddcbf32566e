//! Keeps a target from changing anything outside its scratch folder. `docs/sandbox.md` says what each tier stops.
//!
//! The engine starts the `squall` binary again as a supervisor. The supervisor sets up the sandbox and starts the target
//! in it. When its standard input closes, which happens however the engine ends, it kills the target and cleans up.

mod entry;
mod filter;
mod invocation;
mod mounts;
mod scratch;
mod supervisor;
mod tier;

pub use entry::{enter, exec};
pub use filter::stopping_at;
pub use invocation::{Cover, Invocation, UNCOVERED};
pub use scratch::{SCRATCH_BYTES, WORK, remove};
pub use supervisor::{SUPERVISOR_COMMAND, supervise, supervisor_command};
pub use tier::Sandbox;
