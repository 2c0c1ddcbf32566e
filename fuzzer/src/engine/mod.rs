//! The search. Each worker mutates inputs in batches, keeps those that reach new edges, and shows some to the twin.
//!
//! No decision here reads a clock, until a target hangs. Time is counted in [`cost`], and results apply in slot order,
//! so one worker with one seed always takes the same path. LibAFL's types do not leave this module.

mod cost;
mod coverage;
pub mod dictionary;
mod edits;
mod exchange;
mod havoc;
mod operands;
mod pool;
mod random;
mod schedule;
mod seeding;
mod shrink;
mod tokens;
mod twin;
mod worker;

pub use exchange::{Budget, Exchange, Seed};
pub use tokens::words_in;
pub use worker::{Assignment, work};

macro_rules! knob {
    ($name:literal, $default:expr) => {{
        static VALUE: std::sync::LazyLock<f64> =
            std::sync::LazyLock::new(|| std::env::var(concat!("K_", $name)).map_or($default as f64, |v| v.parse().unwrap()));
        *VALUE
    }};
}
use knob;
