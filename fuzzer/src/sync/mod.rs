//! Shares a target's corpus, findings and figures through a store that only keeps objects. `docs/farm.md` has the layout.
//!
//! Whatever comes from the store is data. It is checked against its hash, and no part of it becomes a local path unless
//! the user asks for the store's targets, which [`bundle`] unpacks.

pub mod bundle;
mod heartbeat;
mod node;
mod pack;
mod remote;
#[cfg(test)]
mod simulation;

pub use heartbeat::{Heartbeat, interval};
pub use node::{Host, Item, Node};
pub use pack::{Pack, PackName, SharedFinding};
pub use remote::{Remote, RemoteObject};
