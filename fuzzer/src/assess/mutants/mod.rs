//! Mutation testing: which small mistakes in the target's source its corpus would notice.

mod proof;
mod run;
mod schema;
mod sites;
mod suite;
mod tester;
mod verdict;

pub use run::{MutationOptions, Tested, ids, test};
pub use verdict::{Mutant, Verdict};
