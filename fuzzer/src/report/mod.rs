//! Describes a campaign and its findings, for the terminal, for report files and for a project's maintainers.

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
