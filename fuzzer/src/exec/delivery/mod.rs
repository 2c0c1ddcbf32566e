//! How an input reaches the target: as a file, as keys on a terminal, or as a network session.

mod method;
pub mod session;
pub mod terminal;

pub use method::Delivered;
pub(super) use method::Delivery;
