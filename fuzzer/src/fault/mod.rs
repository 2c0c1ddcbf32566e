//! What a fault means outside the target: where it happens, whether it is allowed there, what data it cost, and how to
//! describe it.
//! The results that each call may have are in [`abi::faults`](crate::abi::faults).

mod encoding;
pub mod loss;
mod place;
mod scope;
pub mod words;

pub use encoding::{anchors, context_id, decode, encode, kind_of};
pub use place::Place;
pub use scope::{Scope, check_pattern};
