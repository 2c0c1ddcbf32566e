//! Writing about a campaign for people: in the terminal, and for a maintainer upstream.

mod export;
pub mod finding;
pub mod jobs;
mod script;
mod shim;
pub mod stress;
pub mod text;

pub use export::export;
