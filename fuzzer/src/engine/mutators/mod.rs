//! Ways to make new inputs from old ones. Nothing here runs a target.

pub mod dictionary;
pub mod edits;
pub mod encodings;
pub mod framing;
pub mod grammar;
pub mod havoc;
pub mod input_to_state;
pub mod messages;
pub mod tokens;
pub mod unguided;
