//! The memory that the engine shares with the runtime inside a target. This module is compiled into both.
//!
//! The two sides take turns. The engine fills `inputs` and `requests` and gives [`Header::turn`] to the target. The
//! target runs the slots from `next` to `end`, fills `results` and gives the turn back. It does so early when the engine
//! has something to read: a report, the end of a process, or a full array.
//!
//! A wild write in the target may land anywhere in this memory. So every type is valid for any bits, and every access is
//! checked.

#![allow(dead_code, unused_imports, reason = "each side uses its own half of the interface")]

mod area;
pub mod ask;
mod comparison;
mod constants;
mod conventions;
pub mod faults;
mod flags;
mod layout;
mod limits;
pub mod parts;
mod records;
pub mod scan;
pub mod session;

pub use area::Area;
pub use comparison::*;
pub use constants::*;
pub use conventions::*;
pub use flags::*;
pub use layout::*;
pub use limits::*;
pub use records::*;
