//! Source-based coverage of a corpus, through clang's or rustc's instrumentation.

mod blockers;
mod instrumented;
pub mod llvm;
mod measured;
mod profile;

pub use instrumented::Instrumented;
pub use measured::{File, Measured};
pub use profile::Cases;
