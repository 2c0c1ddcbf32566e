//! Runs a command that nobody rebuilt while things go wrong around it, and judges what it does.
//!
//! Each worker is a [`Rig`]: one `squall` process inside the sandbox, which holds a private copy of the data, traces the
//! command and gives the verdict.

pub mod configurations;
mod covering;
pub mod data;
mod judge;
pub mod links;
mod overload;
mod power;
mod rig;
mod sites;
mod stage;
mod sweep;
mod tracer;
mod workspace;

pub use judge::Outcome;
pub use overload::Measure;
pub use rig::{Answer, COMMAND, Rig, Task, serve};
pub use sweep::{Row, Sweep};
