//! Turns addresses into functions, files and lines.

mod source;
pub mod stack;
mod symbol;
mod symbolizer;
mod wrapped;

pub use source::Sources;
pub use symbol::Symbol;
pub use symbolizer::Symbolizer;
