//! What only the twin does: it works with the sanitizers, and logs comparisons. In the fast variant none of this runs.

#[cfg(any(twin, clippy))]
mod hooks;
mod log;
mod sanitizers;

pub use log::comparisons_made;
pub use sanitizers::{attach, begin_run, check_leaks, count_allocation, define, end_run};
