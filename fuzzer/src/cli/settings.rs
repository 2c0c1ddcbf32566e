//! `squall.toml`: a project's targets, their options and its known findings.

use super::faults::{Choice, Faults};
use super::options::{self, FailOn};
use crate::campaign::LimitOverrides;
use crate::model::{Address, Mode};
use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

pub const FILE: &str = "squall.toml";
const MAX_FILE: u64 = 4 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// A shell command that builds the targets. It runs as it would under `squall build`.
    pub build: Option<String>,
    #[serde(deserialize_with = "duration")]
    pub time: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub until_plateau: Option<Duration>,
    pub on_finding: Option<String>,
    pub jobs: Option<NonZeroU16>,
    pub fail_on: Option<Named<FailOn>>,
    pub targets: BTreeMap<String, Target>,
    /// The findings to mark as known: each id, or a prefix of it, with a note.
    pub known: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Target {
    /// The program and its arguments. If this is empty, the target is the Cargo project's fuzz target of the same name.
    pub command: Vec<String>,
    pub features: Vec<String>,
    pub seeds: Vec<PathBuf>,
    pub dictionaries: Vec<PathBuf>,
    pub grammar: Option<PathBuf>,
    pub env: Vec<String>,
    pub terminal: bool,
    #[serde(deserialize_with = "address")]
    pub serve: Option<Address>,
    #[serde(deserialize_with = "address")]
    pub connect: Option<Address>,
    pub against: Option<String>,
    pub also: Vec<PathBuf>,
    #[serde(deserialize_with = "duration")]
    timeout: Option<Duration>,
    #[serde(deserialize_with = "memory")]
    memory: Option<u64>,
    #[serde(deserialize_with = "max_len")]
    max_len: Option<usize>,
    pub mode: Option<Named<Mode>>,
    faults: Vec<Named<Choice>>,
    faults_only: Vec<Pattern>,
    faults_skip: Vec<Pattern>,
    #[serde(deserialize_with = "budget")]
    memory_budget: Option<u64>,
    #[serde(deserialize_with = "budget")]
    disk_budget: Option<u64>,
}

/// A value that is spelled as on the command line.
#[derive(Clone, Copy)]
pub struct Named<T>(pub T);

impl<'a, T: ValueEnum> Deserialize<'a> for Named<T> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        let names =
            T::value_variants().iter().filter_map(|value| Some(value.to_possible_value()?.get_name().to_string()));
        let expected = format!("expected one of {}", names.collect::<Vec<_>>().join(", "));
        T::from_str(&String::deserialize(from)?, true).map(Self).map_err(|_| D::Error::custom(expected))
    }
}

#[derive(Deserialize)]
struct Pattern(#[serde(deserialize_with = "pattern")] Option<String>);

/// Defines deserialisers that accept a string or a number, and parse it as the matching command-line option does.
macro_rules! as_on_the_command_line {
    ($($name:ident: $type:ty = $parse:path;)*) => {$(
        fn $name<'a, D: Deserializer<'a>>(from: D) -> Result<Option<$type>, D::Error> {
            let value = serde_json::Value::deserialize(from)?;
            $parse(&value.as_str().map_or_else(|| value.to_string(), String::from)).map(Some).map_err(D::Error::custom)
        }
    )*};
}

as_on_the_command_line! {
    duration: Duration = options::duration;
    memory: u64 = options::memory;
    max_len: usize = options::max_len;
    address: Address = Address::parse;
    budget: u64 = options::budget;
    pattern: String = crate::fault::check_pattern;
}

impl Target {
    pub fn bounds(&self) -> LimitOverrides {
        LimitOverrides {
            timeout_ms: self.timeout.map(|timeout| timeout.as_millis() as u64),
            memory: self.memory,
            max_len: self.max_len,
        }
    }

    pub fn faults(&self) -> Faults {
        let patterns = |list: &[Pattern]| list.iter().filter_map(|pattern| pattern.0.clone()).collect();
        Faults {
            kinds: self.faults.iter().map(|kind| kind.0).collect(),
            only: patterns(&self.faults_only),
            skip: patterns(&self.faults_skip),
            memory_budget: self.memory_budget,
            disk_budget: self.disk_budget,
        }
    }
}

impl Settings {
    /// Reads `squall.toml` from the working folder. If there is no such file, the settings are empty.
    pub fn read() -> Result<Self> {
        let bytes = match crate::sys::read_file(FILE, MAX_FILE) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.context("cannot read squall.toml")?,
        };
        let text = str::from_utf8(crate::sys::without_bom(&bytes)).context("squall.toml is not UTF-8")?;
        let text = &text.replace("\r\n", "\n");
        toml::from_str(text).map_err(|error| {
            let line =
                1 + text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count();
            anyhow!("{FILE}, line {line}: {}", with_nearest_key(error.message()))
        })
    }
}

/// Rewrites serde's error for an unknown key to suggest the most similar valid key. serde's message has the unknown key
/// and then every valid key, each in backticks.
fn with_nearest_key(message: &str) -> String {
    let Some((key, valid)) = message.strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, expected"))
    else {
        return message.trim_end().into();
    };
    let likeness = |name: &&str| (strsim::jaro_winkler(&key.to_lowercase(), name) * 1e6) as u32;
    let nearest = valid.split('`').skip(1).step_by(2).max_by_key(likeness).unwrap_or_default();
    format!("there is no key `{key}` here. The nearest is `{nearest}`")
}
