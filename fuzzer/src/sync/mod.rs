//! Shares a target's corpus, findings and statistics through an object store. `docs/farm.md` describes the layout.
//!
//! Nothing from the store is trusted. Each object is checked against its hash. No part of it becomes a local path
//! unless the user asks for the store's targets, which [`bundle`] checks and unpacks.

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
