//! The search. Each worker mutates cases in batches, keeps those that reach new edges, and shows some to the twin.
//!
//! A [`worker`] is LibAFL's `StdFuzzer` with Squall's [`scheduler`], [`feedback`] and [`stages`]. In each turn the
//! scheduler chooses a corpus entry, and every stage may then make batches from it. [`evaluate`] runs a batch, and
//! passes the runs that the runtime has flagged as new through the feedback.
//!
//! Time is counted in [`cost`], and results apply in slot order, so one worker with one seed and a number of runs always
//! takes the same path. Clocks decide something only through [`adaptive_timeout`] and [`time_shares`]. LibAFL's types do
//! not leave this module.

mod adaptive_timeout;
mod budget;
mod case;
mod corpus;
mod cost;
mod coverage;
mod dispatcher;
mod evaluate;
mod exchange;
mod feedback;
mod import_queue;
mod mutators;
mod origin;
mod random;
mod scheduler;
mod search;
mod stage;
mod stages;
mod state;
#[cfg(test)]
mod tests;
mod thread;
mod time_shares;
mod worker;

pub use budget::Budget;
pub use coverage::class as count_class;
pub use exchange::{Exchange, Seed};
pub use import_queue::Import;
pub use mutators::tokens::words_in;
pub use mutators::unguided::UnguidedMutator;
pub use mutators::{dictionary, grammar};
pub use thread::work;
pub use worker::Assignment;
