//! Turns addresses and edges into functions, files and lines.

mod edges;
mod source;
pub mod stack;
mod symbol;
mod symbolizer;
mod tables;
mod wrapped;

pub use edges::{EdgeIndex, EdgeRegion};
pub use source::Sources;
pub use symbol::Symbol;
pub use symbolizer::Symbolizer;
#[cfg(any(test, fuzzing))]
pub use tables::Tables;
pub use tables::{CONTROL_FLOW_SECTION, PC_SECTION};
