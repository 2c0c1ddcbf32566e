//! Simulates the other end of a network session, so that a case needs neither a socket nor a new process.
//!
//! The program sets itself up for real. The checkpoint is where it first waits for a connection, or makes one. From there
//! its sockets are simulated from the script, and their state is ordinary data, which is rewound with the rest. A run that
//! escapes cannot go on, because the kernel knows nothing of its connection. The engine repeats that case over real
//! sockets.

mod address;
mod others;
mod serve;
mod setup;
mod sockets;
mod state;
mod transfer;
mod waits;
mod watches;

pub use serve::serve;
pub use setup::{begin, serve_setup};
pub use state::{is_running, is_setting_up};
