//! Reads the report of a failure, names the failure, and gives it the key that identifies its bug.

mod blame;
mod classes;
mod diagnoser;
pub mod grouping;
pub mod report;
pub mod signature;
pub mod story;

pub use diagnoser::Diagnoser;
