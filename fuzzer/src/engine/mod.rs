//! The search. Each worker mutates inputs in batches, keeps those that reach new edges, and shows some to the twin.
//!
//! Time is counted in [`cost`], and results apply in slot order, so one worker with one seed and a number of runs always
//! takes the same path. Only [`pace`] reads a clock. LibAFL's types do not leave this module.

mod arrivals;
mod checksums;
mod climb;
mod cost;
mod coverage;
pub mod dictionary;
mod edits;
mod encodings;
mod exchange;
mod faults;
mod framing;
pub mod grammar;
mod havoc;
mod intake;
mod messages;
mod mutator;
mod operands;
mod opinions;
mod pace;
mod pool;
mod random;
mod schedule;
mod seeding;
mod stages;
mod tokens;
mod twin;
mod worker;

pub use arrivals::Arrival;
pub use coverage::class as count_class;
pub use exchange::{Budget, Exchange, Find, Seed};
pub use mutator::Mutator;
pub use tokens::words_in;
pub use worker::{Assignment, work};
