//! Writing about a campaign for people: in the terminal, and for a maintainer upstream.

pub mod coverage;
mod export;
pub mod finding;
pub mod jobs;
pub mod mutants;
pub mod overview;
mod sarif;
mod script;
mod shim;
pub mod stress;
mod templates;
pub mod text;

pub use export::export;
