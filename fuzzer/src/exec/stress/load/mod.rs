//! Meets a server with a crowd of connections, and measures how it copes.

mod clients;
mod measure;

pub use measure::{LoadMeasurement, SERVER_PATIENCE, measure};
