//! Plays the other side of a network session over real sockets, for a target that is a server or a client.

mod peer;
mod sockets;
mod state;
mod transcript;

pub use peer::Peer;
pub(in crate::exec) use state::Session;
