//! Runs a case again in new processes, to learn which bugs it shows and how reliably.

mod confirmation;
mod confirmer;
pub mod history;
mod relocate;
mod replay;
pub mod sequence;

pub use confirmer::Confirmer;
pub use replay::{measure, replay};
