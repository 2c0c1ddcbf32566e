//! The messages between the main process and a stress worker. Each is one line of JSON.

use super::Sweep;
use crate::exec::stress::LoadMeasurement;
use crate::model::{Case, Evidence, Finding, Remark, Stress, Word};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::io::Write;
use std::os::unix::net::UnixStream;

/// The first argument that makes `squall` a stress worker.
pub const COMMAND: &str = "__stress-worker";
/// The descriptor on which a worker gets its messages.
pub(super) const CHANNEL: i32 = 198;

/// The first message to a worker.
#[derive(Serialize, Deserialize)]
pub(super) struct Setup {
    pub stress: Stress,
    pub scratch: Word,
    /// The folder for the private copy of the data.
    pub root: Word,
    /// The campaign's copy of the data.
    pub copy: Word,
}

/// Every later message. The worker answers each with a result and its [`Effort`], or with an error.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Run the command without faults, and list the cases to try.
    Survey {
        stress: Box<Stress>,
        sweep: Sweep,
    },
    /// `known` and `share` are as in [`Goal`](crate::triage::Goal).
    Confirm {
        case: Case,
        known: Vec<String>,
        share: Option<(usize, usize)>,
    },
    Replay {
        case: Case,
        finding: Box<Finding>,
    },
}

/// What a case has shown.
#[derive(Serialize, Deserialize)]
pub struct Confirmed {
    pub bugs: Vec<Evidence>,
    pub remark: Option<Remark>,
    /// The command passes without faults, the case's fault happened, and the run could be judged.
    pub is_tested: bool,
}

/// What goes into the summary.
#[derive(Default, Serialize, Deserialize)]
pub struct Effort {
    pub runs: u64,
    pub crash_states: u64,
    pub notes: Vec<String>,
    pub measurements: Vec<LoadMeasurement>,
}

impl Effort {
    pub fn add(&mut self, mut other: Self) {
        self.runs += other.runs;
        self.crash_states += other.crash_states;
        other.notes.retain(|note| !self.notes.contains(note));
        self.notes.append(&mut other.notes);
        self.measurements.append(&mut other.measurements);
    }
}

pub(super) fn send(mut channel: &UnixStream, message: &impl Serialize) -> Result<()> {
    Ok(channel.write_all(&[serde_json::to_vec(message)?, vec![b'\n']].concat())?)
}
