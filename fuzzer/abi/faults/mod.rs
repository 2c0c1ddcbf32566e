//! Faults: what may be injected, and how the engine and the runtime tell each other about them.
//!
//! A planned fault names its call in one of two ways.
//!
//! - A *context* is the list of source frames that the call comes from, so it survives changes to the input. The runtime
//!   knows only *sites*, which are hashes of return addresses, and the engine tells it the context of each site.
//! - A *fingerprint* is the call's function and size. Inlining and tail calls give the fast variant and the twin
//!   different frames, but for one input their fingerprints agree. So a fault that has fired also has a fingerprint.

mod functions;
mod layout;
mod patterns;
mod records;
mod rules;

pub use functions::Function;
pub use layout::*;
pub use patterns::{matches, matches_path};
pub use records::*;
pub use rules::{Call, Effect, Facts, World};
