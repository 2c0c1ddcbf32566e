//! How far one target's fuzzing has come.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Debug, Default, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Many inputs in one process.
    #[value(skip)]
    Harness,
    /// A whole program, put back to its start in the same process for each input.
    Rewind,
    /// A fork at `main` for each input.
    #[default]
    Fork,
    /// A process that runs its constructors too, for each input.
    Exec,
}

#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub mode: Mode,
    /// Why it is not a faster one.
    pub mode_reason: Option<String>,
    pub sandbox: String,
    pub workers: usize,
    /// These two add up over every run of the campaign. The rest describe the latest.
    pub executions: u64,
    pub elapsed_seconds: f64,
    pub corpus: usize,
    /// Fixed ones too.
    pub findings_so_far: usize,
    pub edges: usize,
    pub total_edges: usize,
    pub executions_per_second: f64,
    pub mean_length: f64,
    /// Mutants that were stopped for being far slower than their parents.
    pub cut_short: u64,
    /// The share of covered edges that count the same each time an input runs.
    pub stability: f64,
    /// The share of the workers' time that the twin took.
    pub twin_share: f64,
    /// The twin's runs in each second of that time.
    pub twin_speed: f64,
    /// `elapsed_seconds` when the count of edges last grew.
    pub last_edge_seconds: f64,
    /// Each worker's runs.
    pub worker_executions: Vec<u64>,
    /// What the user should know about the target's behaviour.
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault_sites: Option<FaultProgress>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replies: Option<Replies>,
    /// Where targets share the cores: how many this one has now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<usize>,
    /// In a farm: this node, or in a view of the whole, every node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeProgress>,
}

#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeProgress {
    pub name: String,
    pub state: NodeState,
    /// None if it has not reached the store yet.
    pub seconds_since_sync: Option<f64>,
    pub executions_per_second: f64,
    /// Inputs and findings that it has put into the store, and taken from it.
    pub sent: u64,
    pub received: u64,
    pub requests: u64,
    /// Why its last attempt failed.
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeState {
    #[default]
    Running,
    /// It has neither ended nor been heard from.
    Silent,
    Ended,
}

/// Counts the contexts from which a call could be made to fail.
#[derive(Clone, Copy, PartialEq, Debug, Default, Serialize, Deserialize)]
pub struct FaultProgress {
    pub reached: usize,
    pub tried: usize,
}

/// Of a conversation: the classes of reply that have come, and the pairs of them that have followed each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Default, Serialize, Deserialize)]
pub struct Replies {
    pub states: usize,
    pub transitions: usize,
}
