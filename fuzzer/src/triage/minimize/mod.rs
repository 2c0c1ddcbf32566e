//! Finds the smallest case that shows the same bug.

pub mod faults;
pub mod mismatch;
mod search;
mod shrink;

pub use search::{MINIMIZING_TIME, Minimized, minimize};
