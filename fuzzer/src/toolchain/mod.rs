//! The drop-in compilers. Every file that they write is the fast variant, and carries its twin in a section that is never
//! loaded.

mod arguments;
mod build;
mod cargo;
mod clang;
mod compile;
mod dependencies;
mod driver;
mod gcc;
mod link;
mod oss_fuzz;
mod rebuild;
mod sanitizers;
mod tables;
mod unit;

pub use build::{Built, build, cache_folder, link_compilers_beside};
pub use cargo::{CargoProject, link_for_rustc, linker_named};
pub use clang::Clang;
pub use driver::{CompilerFailed, Language, compiler_named, drive};
pub use rebuild::{Module, Rebuilder};
pub use sanitizers::link_flags as sanitizer_flags;
