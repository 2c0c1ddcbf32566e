//! Data that a loss of power could cost. Each state in which the disk could have been left is judged by the user's
//! check, or else by invariants that hold for any program.

mod invariants;
mod oracle;
mod story;

pub use oracle::PowerLoss;
