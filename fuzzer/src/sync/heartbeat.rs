//! A node's statistics, which it uploads regularly. The uploads also show the other nodes that it is alive.

use super::{Remote, RemoteObject};
use crate::model::{Progress, content_name};
use anyhow::Result;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

/// A node writes a heartbeat once in this many rounds.
pub(super) const ROUNDS: u64 = 3;
/// A node that has missed this many heartbeats is taken to be gone.
const MISSED: u32 = 3;

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The statistics of this run, without those of earlier runs of the node's campaign.
    pub progress: Progress,
    /// How often this run has seen each finding.
    pub counts: BTreeMap<String, u64>,
}

/// The time between two sync rounds. It grows with the number of nodes, so that the load on the store stays about the
/// same.
pub fn interval(nodes: usize) -> Duration {
    (Duration::from_millis(60) * nodes as u32).clamp(Duration::from_secs(2), Duration::from_secs(120))
}

/// Encodes a value as a line with a hash, followed by the JSON that the hash covers.
pub(super) fn seal(value: &impl Serialize) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(value)?;
    Ok([content_name(&json).as_bytes(), b"\n", &json].concat())
}

pub(super) fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (hash, json) = bytes.split_at(memchr::memchr(b'\n', bytes)?);
    serde_json::from_slice(json).ok().filter(|_| content_name(&json[1..]).as_bytes() == hash)
}

impl Heartbeat {
    /// Whether a heartbeat is recent enough for its node to count as alive. `now` is by the store's clock, and `nodes`
    /// is the number of nodes that are thought to be alive.
    pub fn is_recent(listed: &RemoteObject, now: SystemTime, nodes: usize) -> bool {
        now.duration_since(listed.modified).unwrap_or_default() <= interval(nodes) * ROUNDS as u32 * MISSED
    }

    /// Downloads the `listed` heartbeats from `folder`, and leaves out any that are missing or damaged.
    pub fn read(remote: &Remote, folder: &str, listed: &[RemoteObject]) -> Result<Vec<(RemoteObject, Self)>> {
        let all = remote.get_all(&Vec::from_iter(listed.iter().map(|object| format!("{folder}/{}", object.name))))?;
        Ok(listed.iter().zip(all).filter_map(|(listed, bytes)| Some((listed.clone(), unseal(&bytes?)?))).collect())
    }
}
