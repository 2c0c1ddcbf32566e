//! The statistics of one target's fuzzing, as `status` shows them and `progress.log` keeps them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Debug, Default, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Many inputs in one process.
    #[value(skip)]
    Harness,
    /// Rewind the program to its start for each input, in the same process
    Rewind,
    /// Fork at `main` for each input
    #[default]
    Fork,
    /// Start a process for each input, so that its constructors run too
    Exec,
}

#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub mode: Mode,
    /// Why the target cannot run in a faster mode.
    pub mode_reason: Option<String>,
    pub sandbox: String,
    pub workers: usize,
    /// This field and `elapsed_seconds` are totals over every run of the campaign. The other fields describe the latest
    /// run.
    pub executions: u64,
    pub elapsed_seconds: f64,
    pub corpus: usize,
    /// The number of findings, including fixed ones.
    pub findings_so_far: usize,
    pub edges: usize,
    pub total_edges: usize,
    pub executions_per_second: f64,
    pub mean_length: f64,
    /// The number of mutated inputs that were stopped early, for being far slower than the inputs that they were made
    /// from.
    pub cut_short: u64,
    /// The share of covered edges whose count is the same each time that an input runs.
    pub stability: f64,
    /// The share of the workers' time that the twin took.
    pub twin_share: f64,
    /// The twin's runs per second, over the time that the twin took.
    pub twin_speed: f64,
    /// The value of `elapsed_seconds` when the last new edge was found.
    pub last_edge_seconds: f64,
    /// The number of runs that each worker has made.
    pub worker_executions: Vec<u64>,
    /// What the user should know about the target's behaviour.
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault_sites: Option<FaultProgress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replies: Option<Replies>,
    /// When several targets share the cores, the number of cores that this target has now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<usize>,
    /// On a node of a farm, that node. In a campaign that mirrors a farm, every node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeProgress>,
}

#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeProgress {
    pub name: String,
    pub state: NodeState,
    /// `None` if the node has not reached the store yet.
    pub seconds_since_sync: Option<f64>,
    pub executions_per_second: f64,
    /// The numbers of inputs and findings that the node has uploaded and downloaded.
    pub sent: u64,
    pub received: u64,
    pub requests: u64,
    /// The error of the node's last sync, if that sync failed.
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeState {
    #[default]
    Running,
    /// The node has stopped sending heartbeats, without recording that it ended.
    Silent,
    Ended,
}

/// Counts fault sites. A site is a call that can be made to fail, together with its callers.
#[derive(Clone, Copy, PartialEq, Debug, Default, Serialize, Deserialize)]
pub struct FaultProgress {
    pub reached: usize,
    pub tried: usize,
}

/// The protocol coverage of a server or client target. A state is a class of reply, and a transition is a pair of
/// states that have followed each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Default, Serialize, Deserialize)]
pub struct Replies {
    pub states: usize,
    pub transitions: usize,
}
