//! Makes calls fail as the engine has planned.
//!
//! Nothing is hooked until a batch has faults, and the hooks do nothing outside a run that has faults. `hooks` sends each
//! call to its handler in `memory`, `disk`, `network`, `io` or `waits`. The handler asks the `injector` what is to happen,
//! and makes that look as the real failure would.

mod arming;
mod call;
mod descriptors;
mod disk;
mod frames;
mod hooks;
mod injector;
mod io;
mod memory;
mod network;
mod outputs;
mod run;
mod sites;
mod transfer;
mod waits;

pub use arming::{arm, disarm, install, take_flags, traits};
pub use waits::note_sample;
