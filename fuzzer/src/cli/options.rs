//! Options that several commands share, and the values that they take.

use crate::abi::MAX_INPUT;
use crate::campaign::LimitOverrides;
use crate::exec::Sandbox;
use crate::model::{Address, CargoOptions, Endpoint, Kind, State};
use crate::store::Campaign;
use anyhow::Result;
use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use std::path::PathBuf;
use std::time::Duration;

pub const DEFAULT_CAMPAIGN: &str = "squall-out";

#[derive(Args)]
pub struct ExistingCampaign {
    /// The campaign folder
    #[arg(short = 'C', long, value_name = "DIR", default_value = DEFAULT_CAMPAIGN)]
    pub campaign: PathBuf,
}

impl ExistingCampaign {
    pub fn open(&self) -> Result<Campaign> {
        Campaign::open(&self.campaign)
    }

    /// The `-C` option with which another command finds the same campaign, with a leading space. It is empty for the
    /// default folder.
    pub fn as_option(&self) -> String {
        if self.campaign.as_os_str() == DEFAULT_CAMPAIGN {
            String::new()
        } else {
            format!(" -C {}", crate::report::text::quoted(&self.campaign))
        }
    }
}

#[derive(Args)]
pub struct SandboxOptions {
    /// Use this tier of the sandbox [default: the strongest that works here]
    #[arg(long, value_name = "TIER", env = "SQUALL_SANDBOX")]
    sandbox: Option<Sandbox>,
    /// Give the target all of your access to files, processes and the network
    #[arg(long)]
    no_sandbox: bool,
}

impl SandboxOptions {
    /// Reads the options from the environment alone, for a process whose command line is not Squall's.
    pub fn from_environment() -> Result<Self> {
        let words = Self::augment_args(clap::Command::new("squall")).try_get_matches_from(["squall"])?;
        Ok(<Self as clap::FromArgMatches>::from_arg_matches(&words)?)
    }

    /// The flag that makes the same choice on another command line.
    pub fn flag(&self) -> Option<String> {
        self.no_sandbox
            .then(|| "--no-sandbox".into())
            .or(self.sandbox.map(|tier| format!("--sandbox={}", crate::model::name_of(tier))))
    }

    pub fn choose(&self) -> Result<Sandbox> {
        if self.no_sandbox { Ok(Sandbox::None) } else { Sandbox::choose(self.sandbox) }
    }
}

/// The options of a command that writes a campaign.
#[derive(Args)]
pub struct Destination {
    /// The campaign folder
    #[arg(short = 'C', long, visible_short_alias = 'o', value_name = "DIR", default_value = DEFAULT_CAMPAIGN)]
    pub campaign: PathBuf,
    /// How many workers [default: one for each usable core]
    #[arg(short = 'j', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
}

impl Destination {
    pub fn workers(&self) -> usize {
        self.jobs.map_or_else(crate::sys::resources::usable_cores, usize::from)
    }
}

#[derive(Args)]
pub struct LimitOptions {
    /// The time that one input may take [default: 1s]
    #[arg(long, value_name = "T", value_parser = duration)]
    timeout: Option<Duration>,
    /// The resident memory that the target may use [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    memory: Option<u64>,
}

impl LimitOptions {
    pub fn bounds(&self) -> LimitOverrides {
        LimitOverrides {
            timeout_ms: self.timeout.map(|timeout| timeout.as_millis() as u64),
            memory: self.memory,
            max_len: None,
        }
    }
}

#[derive(Args)]
pub struct FeedOptions {
    /// An environment variable that takes its value from a line of the input. May be repeated
    #[arg(long, value_name = "NAME")]
    pub env: Vec<String>,
    /// Type the input on a terminal, for an interactive program
    #[arg(long)]
    pub terminal: bool,
    /// The target is a server that listens on tcp:PORT, udp:PORT or unix:PATH. The input is the messages that Squall
    /// sends it
    #[arg(long, value_name = "ADDRESS", value_parser = Address::parse)]
    pub serve: Option<Address>,
    /// The target is a client that connects to tcp:PORT or udp:PORT on 127.0.0.1. The input is the replies that Squall
    /// sends it
    #[arg(long, value_name = "ADDRESS", value_parser = Address::parse, conflicts_with = "serve")]
    pub connect: Option<Address>,
}

impl FeedOptions {
    pub fn settings(&self) -> Result<crate::model::Feed> {
        use crate::abi::parts::MAX_VARIABLES;
        anyhow::ensure!(self.env.len() <= MAX_VARIABLES, "an input can hold at most {MAX_VARIABLES} variables");
        for (index, name) in self.env.iter().enumerate() {
            let is_name = (1..=256).contains(&name.len()) && !name.contains(['=', '\0']);
            anyhow::ensure!(
                is_name,
                "--env takes the name of a variable to fuzz, which `{name}` is not. The target has your own variables already"
            );
            anyhow::ensure!(!self.env[..index].contains(name), "--env has {name} twice");
        }
        anyhow::ensure!(
            self.serve.is_none() || self.connect.is_none(),
            "a target has `serve` or `connect`, and not both"
        );
        anyhow::ensure!(
            !matches!(self.connect, Some(Address::Unix(_))),
            "--connect takes tcp:PORT or udp:PORT: a target that could call a Unix socket could call the machine's own"
        );
        let endpoint = self
            .serve
            .clone()
            .or(self.connect.clone())
            .map(|address| Endpoint { address, is_client: self.connect.is_some() });
        Ok(crate::model::Feed { arguments: false, variables: self.env.clone(), terminal: self.terminal, endpoint })
    }
}

/// Splits a command into words as a shell would. Pipes and redirections are refused.
pub fn command(text: &str) -> Result<Vec<std::ffi::OsString>> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    let words =
        words.ok_or_else(|| anyhow::anyhow!("`{text}` is no command: it is empty, or a quote is not closed"))?;
    let is_for_a_shell = words.iter().any(|word| ["|", "||", "&&", ";", "<", ">"].contains(&&**word));
    anyhow::ensure!(!is_for_a_shell, "`{text}` needs a shell. Put it in a script, or after `sh -c`");
    Ok(words.into_iter().map(Into::into).collect())
}

#[derive(Args)]
#[command(next_help_heading = "Cargo projects")]
pub struct Cargo {
    /// Features to turn on
    #[arg(long, value_name = "FEATURES")]
    features: Vec<String>,
    /// Turn the default features off
    #[arg(long)]
    no_default_features: bool,
    /// Turn every feature on
    #[arg(long)]
    all_features: bool,
    /// The sanitizer to build the twin with
    #[arg(long, short = 's', value_parser = ["address", "none"], default_value = "address")]
    sanitizer: String,
}

impl Cargo {
    pub fn options(&self) -> CargoOptions {
        let Self { no_default_features, all_features, .. } = *self;
        CargoOptions {
            features: self.features.clone(),
            no_default_features,
            all_features,
            without_sanitizer: self.sanitizer == "none",
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FailOn {
    /// A finding that is new or back after a fix, except undefined behaviour
    New,
    /// Any open finding except undefined behaviour
    Open,
    /// Any open finding
    Undefined,
    /// Any finding that is not fixed, including known ones
    All,
    None,
}

impl FailOn {
    pub fn counts(self, kind: Kind, state: State, is_new: bool) -> bool {
        let is_open = matches!(state, State::Open | State::Regressed);
        match self {
            Self::New => is_open && kind != Kind::Undefined && is_new,
            Self::Open => is_open && kind != Kind::Undefined,
            Self::Undefined => is_open,
            Self::All => state != State::Fixed,
            Self::None => false,
        }
    }
}

/// Parses a time. A number with no unit is in seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.map_or_else(|| humantime::parse_duration(text), Ok);
    let is_sane = |duration: &Duration| (Duration::from_millis(1)..Duration::from_secs(1 << 32)).contains(duration);
    duration.ok().filter(is_sane).ok_or_else(|| "expected a time of at least 1ms, such as 500ms, 30s, 10m or 8h".into())
}

/// Parses a size. As in other fuzzers, `K`, `M` and `G` are powers of 1024. `KB`, `MB` and `GB` are powers of 1000.
fn size(text: &str) -> Result<u64, String> {
    let is_short = text.ends_with(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T']);
    let size: Result<ByteSize, _> = if is_short { format!("{text}iB").parse() } else { text.parse() };
    size.map(|size| size.0).map_err(|_| "expected a size, such as 4096, 64K, 512M or 2G".into())
}

pub fn memory(text: &str) -> Result<u64, String> {
    let size = size(text)?;
    if size < 8 << 20 { Err("the least is 8M, and a bare number is bytes".into()) } else { Ok(size) }
}

pub fn max_len(text: &str) -> Result<usize, String> {
    let size = size(text)? as usize;
    if (1..=MAX_INPUT).contains(&size) { Ok(size) } else { Err("it must be from 1 to 64M".into()) }
}

pub fn budget(text: &str) -> Result<u64, String> {
    Some(size(text)?).filter(|size| (1..1 << 48).contains(size)).ok_or_else(|| "it must be from 1 byte to 255T".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_read_as_people_write_them() {
        assert_eq!(
            ["30", "0.5", "1.5s", "2m", "250ms"].map(|text| duration(text).unwrap().as_millis()),
            [30_000, 500, 1500, 120_000, 250]
        );
        assert!(["0", "-1", "soon", "nan", "1e30", ""].iter().all(|text| duration(text).is_err()));
        assert_eq!(
            ["100", "4k", "1M", "1MiB", "1 MB"].map(|text| size(text).unwrap()),
            [100, 4096, 1 << 20, 1 << 20, 1_000_000]
        );
        assert!(max_len("65M").is_err() && max_len("0").is_err() && memory("2048").is_err());
    }
}
