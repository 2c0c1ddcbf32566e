//! `fault.c`, which `squall export` writes to cause a finding's faults without Squall.
//!
//! The file holds only the fragments that those faults need.

mod source;

pub use source::{FILE, HARNESS_FLAGS, source};
