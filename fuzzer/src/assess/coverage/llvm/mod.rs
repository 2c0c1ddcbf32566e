//! Reads LLVM's source-based coverage without LLVM's tools, and counts it as `llvm-cov` does.
//!
//! The tools read only the profiles of their own release, and rustc's LLVM is usually newer than any that is installed.
//! So Squall writes no profile. It takes the counters as the target leaves them in memory, and reads their meaning from
//! the program's coverage mapping, a documented format that rarely changes:
//! <https://llvm.org/docs/CoverageMappingFormat.html>.

mod file;
mod function;
mod lines;
mod mapping;
mod mcdc;
mod module;

pub use file::{FileCoverage, Lines};
pub use function::{Counts, Function};
pub use mapping::{Dialect, Kind, Span};
pub use module::Module;
