//! Chooses the cases of `squall stress`, and has workers carry them out.
//!
//! A [`StressWorker`] is one `squall` process inside the sandbox. It holds the stress executor and a confirmer, as a
//! fuzzing worker does. They cannot be in the main process, because only a process in the sandbox sees the command's
//! programs and source files as the command does.

pub mod configurations;
mod covering;
pub mod links;
mod protocol;
mod service;
mod sweep;
mod worker;

pub use protocol::{COMMAND, Effort};
pub use service::serve;
pub use sweep::{CaseGroup, Sweep};
pub use worker::StressWorker;
