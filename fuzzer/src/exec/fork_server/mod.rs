//! The executor that drives a server through shared memory. A [`Backend`](super::backend::Backend) says which process
//! that server is, and what it can do.
//!
//! The server forks a *runner*, which runs the inputs. A batch takes one or more *turns*: the engine fills the shared
//! memory and hands it over, and the server hands it back when the batch is done or the engine has something to read.
//!
//! [`client`] holds the parts, and [`turns`] calls each of them before and after a turn. Each part owns its state:
//!
//! | Part | What it looks after |
//! | --- | --- |
//! | [`server`] | Starting and replacing the server, with its [`process`] and the [`protocol`] in shared memory |
//! | [`runner`] | When a new runner is needed, and what the present one has run |
//! | [`faults`] | The faults of a batch, their traces and their call [`sites`] |
//! | [`rewinding`] | Whether a whole program is rewound or forked |
//! | [`delivery`](super::delivery) | Terminals and network sessions |

mod client;
mod clock;
mod faults;
mod outcomes;
mod output;
mod process;
mod protocol;
mod regions;
mod rewinding;
mod runner;
mod server;
mod single;
mod sites;
mod startup;
mod turns;
mod watchdog;

pub use single::prepare_single_run;
pub use startup::{brief_twin, start_both, start_both_for_faults, start_one};
