//! The campaign's own copy of a target, which lets findings replay after the user's build folder has changed or gone.

mod build;
mod copy;
mod inspect;
mod libraries;
mod locate;
mod placement;
mod seal;

pub use build::Build;
pub use copy::install;
pub use placement::{Layout, names_input_file, temporary_entry, with_input_file};
