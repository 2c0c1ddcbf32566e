//! Tells the failures that are worth confirming from those that only have to be counted.
//!
//! Confirming takes milliseconds, and a shallow bug fails millions of runs.

mod deduplicator;
mod keys;
mod mismatches;

pub use deduplicator::{Deduplicator, Sighting, is_known_hang};
pub use keys::KeyIndex;
pub use mismatches::Mismatches;
