//! Everything that decides a run of a command under `stress`, apart from its failed calls.

use super::{Case, Fault, FaultSettings, Word};
use serde::{Deserialize, Serialize};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// The varied names that a failure depends on, each with the values that show the failure.
pub type Needs = Vec<(String, Vec<String>)>;

#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stress {
    /// The command's words, with `{name}` in place of each value that varies.
    pub command: Vec<Word>,
    /// The folder that held the data, and the folder in which the command starts.
    pub data: Word,
    pub folder: Word,
    /// Names the campaign's copy of the data and of standard input.
    #[serde(deserialize_with = "super::plain_name")]
    pub copy: String,
    pub check: Option<String>,
    /// The exit status that means success.
    pub status: i32,
    pub timeout_ms: Option<u64>,
    pub deadline_ms: Option<u64>,
    pub faults: FaultSettings,
    pub values: Vec<(String, String)>,
    pub needs: Needs,
    pub trial: Trial,
    /// Set if the command is a server. It then meets crowds of connections, and gets no faults.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Load {
    pub port: u16,
    /// What each client sends. It is never empty.
    pub request: Vec<u8>,
    pub connections: usize,
}

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Crowd {
    /// No crowd at all, for comparison.
    Calm,
    /// Each connection sends the request at once.
    Many,
    Idle,
    /// Each connection sends a byte of the request now and then, but never the last byte.
    Slow,
    /// Each connection sends half of the request, shuts down its sending side, and reads nothing.
    HalfClosed,
}

/// What goes wrong in one run.
#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trial {
    /// The case's failed calls, if it has any.
    #[default]
    Calls,
    /// The fault strikes as a process is about to make its `call`th system call. Processes are numbered from 0 in the
    /// order in which they start.
    #[serde(rename = "blow")]
    ProcessFault {
        #[serde(rename = "blow")]
        fault: ProcessFault,
        process: u32,
        call: u32,
    },
    Link(Link),
    Power(PowerModel),
    Crowd(Crowd),
}

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProcessFault {
    Kill,
    Battery,
    Suspend,
    Starve,
    KillChild,
}

/// Conditions on every connection.
#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    /// The link as the user would give it to `--link`.
    pub name: String,
    /// The delay in each direction.
    pub latency_ms: u64,
    /// In bytes a second.
    pub bandwidth: Option<u64>,
    /// One connection is reset once this many bytes have been sent over all connections.
    pub reset: Option<u64>,
    /// When an outage starts, counted from the first use of the network, and how long it lasts.
    pub outage_ms: Option<(u64, u64)>,
}

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum PowerModel {
    /// Nothing is lost that a call had finished
    Kill,
    /// Unsynced data and the latest changes of name may be lost, as on ext4
    Journal,
    /// Whatever POSIX allows may be lost, torn or reordered
    Weak,
}

impl Trial {
    /// Whether the trial ends the command, so that the command cannot be expected to finish its work.
    pub fn cuts_off(&self) -> bool {
        matches!(self, Self::ProcessFault { fault: ProcessFault::Kill | ProcessFault::Battery, .. })
    }
}

impl ProcessFault {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kill | Self::KillChild => "a kill",
            Self::Battery => "a dying battery",
            Self::Suspend => "a suspend",
            Self::Starve => "a starved CPU",
        }
    }
}

impl Crowd {
    /// Such as `idle connections`.
    pub fn label(self) -> String {
        format!("{} connections", super::name_of(self))
    }
}

impl Stress {
    /// The case that runs this command with this trial, and with this failed call if one is given.
    pub fn case(&self, trial: Trial, fault: Option<Fault>) -> Case {
        let stress = Some(Box::new(Self { trial, ..self.clone() }));
        Case { stress, faults: Vec::from_iter(fault), ..Case::default() }
    }

    /// The command's words, with the values filled in.
    pub fn words(&self) -> Vec<Word> {
        let fill = |word: &Word| Word(std::ffi::OsString::from_vec(self.fill(word.0.as_bytes())));
        self.command.iter().map(fill).collect()
    }

    /// Replaces each `{name}` with its value. Braces inside a value are left as they are.
    pub fn fill(&self, text: &[u8]) -> Vec<u8> {
        let mut pieces = text.split(|&byte| byte == b'{');
        let mut filled = pieces.next().unwrap_or_default().to_vec();
        for piece in pieces {
            let named = |(name, value): &(String, String)| {
                Some([value.as_bytes(), piece.strip_prefix(name.as_bytes())?.strip_prefix(b"}")?].concat())
            };
            filled.extend(self.values.iter().find_map(named).unwrap_or_else(|| [b"{", piece].concat()));
        }
        filled
    }

    /// Such as ` with level=9, threads=4|8`.
    pub fn told_needs(&self) -> String {
        let needs = Vec::from_iter(self.needs.iter().map(|(name, values)| format!("{name}={}", values.join("|"))));
        if needs.is_empty() { String::new() } else { format!(" with {}", needs.join(", ")) }
    }
}
