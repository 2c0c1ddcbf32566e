//! What decides a run of a command under `stress`, beside its failed calls.

use super::{FaultSettings, Word};
use serde::{Deserialize, Serialize};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

pub type Needs = Vec<(String, Vec<String>)>;

#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stress {
    /// With `{name}` for each value that varies.
    pub command: Vec<Word>,
    /// Where the data was, and where the command starts.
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
    /// Those of the names that the failure depends on, each with the values that have it.
    pub needs: Needs,
    pub trial: Trial,
    /// The command is a server, and gets crowds in place of faults.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<Load>,
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Load {
    pub port: u16,
    /// Never empty.
    pub request: Vec<u8>,
    pub connections: usize,
}

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Crowd {
    /// None, for comparison.
    Calm,
    /// Each sends the request at once.
    Many,
    Idle,
    /// Each sends a byte now and then, and never the last.
    Slow,
    /// Each sends half of the request, says that no more will come, and reads nothing.
    HalfClosed,
}

#[derive(Clone, PartialEq, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trial {
    /// The case's faults, if it has any.
    #[default]
    Calls,
    /// As the process that was started after so many others makes its nth system call.
    Blow {
        blow: Blow,
        process: u32,
        call: u32,
    },
    Link(Link),
    Power(PowerModel),
    Crowd(Crowd),
}

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Blow {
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
    /// As the user would give it.
    pub name: String,
    /// Each way.
    pub latency_ms: u64,
    /// In bytes a second.
    pub bandwidth: Option<u64>,
    /// One connection is reset, once this many bytes have been sent on any.
    pub reset: Option<u64>,
    /// How long after the first use of the network it starts, and how long it lasts.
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

impl Stress {
    /// The command with its values.
    pub fn words(&self) -> Vec<Word> {
        let fill = |word: &Word| Word(std::ffi::OsString::from_vec(self.fill(word.0.as_bytes())));
        self.command.iter().map(fill).collect()
    }

    /// A value is not looked at again, whatever it holds.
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
