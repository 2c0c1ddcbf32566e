//! Runs a case in new processes, and collects what the oracles need to know about it.

pub mod command;
pub mod faults;
mod injection;
pub mod input;
mod observation;

pub use injection::Injection;
pub use observation::{Observation, Runs};
