//! The executor behind `squall stress`. It runs a command that nobody has rebuilt, under ptrace and on a private copy
//! of the user's data, and makes things go wrong around it.
//!
//! The executor only observes. The oracles in `triage` decide what its observations mean. It has to be used inside the
//! sandbox, by a process that has no other children.

mod command_run;
pub mod data;
mod executor;
mod load;
pub mod power;
mod sites;
mod survey;
mod tracer;
pub mod workspace;

pub use command_run::{CommandRun, file_note};
pub use executor::{DataCopy, LONGEST_PLAIN_RUN, start};
pub use load::{LoadMeasurement, SERVER_PATIENCE};
pub use survey::{Reached, Survey};
pub use tracer::{SUSPENSION, TraceLog};
