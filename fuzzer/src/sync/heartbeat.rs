//! A node's figures, which also tell the others that it is there.

use super::{Remote, RemoteObject};
use crate::model::{Progress, content_name};
use anyhow::Result;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

/// A node writes one in every so many rounds.
pub(super) const ROUNDS: u64 = 3;
/// One that has missed this many is taken to have gone.
const MISSED: u32 = 3;

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Heartbeat {
    /// Of this run alone.
    pub progress: Progress,
    /// How often this run has seen each finding.
    pub counts: BTreeMap<String, u64>,
}

/// Between two rounds. It grows with the farm, so that the store gets about the same number of them.
pub fn interval(nodes: usize) -> Duration {
    (Duration::from_millis(60) * nodes as u32).clamp(Duration::from_secs(2), Duration::from_secs(120))
}

/// JSON, after a line with its hash.
pub(super) fn seal(value: &impl Serialize) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(value)?;
    Ok([content_name(&json).as_bytes(), b"\n", &json].concat())
}

pub(super) fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (hash, json) = bytes.split_at(memchr::memchr(b'\n', bytes)?);
    serde_json::from_slice(json).ok().filter(|_| content_name(&json[1..]).as_bytes() == hash)
}

impl Heartbeat {
    /// `now` is by the store's clock, and `nodes` is how many are thought to be alive.
    pub fn is_recent(listed: &RemoteObject, now: SystemTime, nodes: usize) -> bool {
        now.duration_since(listed.modified).unwrap_or_default() <= interval(nodes) * ROUNDS as u32 * MISSED
    }

    /// Those of `listed`, which are in `folder`, that check.
    pub fn read(remote: &Remote, folder: &str, listed: &[RemoteObject]) -> Result<Vec<(RemoteObject, Self)>> {
        let all = remote.get_all(&Vec::from_iter(listed.iter().map(|object| format!("{folder}/{}", object.name))))?;
        Ok(listed.iter().zip(all).filter_map(|(listed, bytes)| Some((listed.clone(), unseal(&bytes?)?))).collect())
    }
}
