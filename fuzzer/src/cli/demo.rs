//! `squall demo`

use super::Exit;
use super::run::FuzzOptions;
use crate::campaign::{LimitOverrides, TargetChoice, TargetRequest};
use crate::model::{FaultKind, FaultSettings};
use crate::report::text;
use crate::toolchain::{self, Language};
use anyhow::Result;
use std::fs;
use std::time::Duration;

const SOURCE: &str = include_str!("../../../targets/demo/weather.c");
const SEED: &[u8] = include_bytes!("../../../corpus/weather/station.wx");
const DEFAULT_TIME: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  squall demo --time 1m\n\n\
    Without --time or --runs it fuzzes for 15 seconds. It is meant to find bugs, so it exits with 1.")]
pub struct Demo {
    #[command(flatten)]
    fuzzing: FuzzOptions,
}

impl Demo {
    pub(super) fn run(mut self) -> Result<Exit> {
        // The source goes into the cache folder and is kept, because the findings refer to it.
        let folder = toolchain::cache_folder("demo")?;
        let source = folder.join("weather.c");
        crate::store::write_durably(&source, SOURCE.as_bytes(), 0o666)?;
        let scratch = tempfile::tempdir()?;
        let (program, seed) = (scratch.path().join("weather"), scratch.path().join("station.wx"));
        fs::write(&seed, SEED)?;

        text::say(&format!("Building a parser for weather logs, with bugs planted in it: {}", source.display()));
        let flags = ["-O1", "-fsanitize=fuzzer", "-o"].map(Into::into);
        toolchain::drive(Language::C, [&flags[..], &[program.clone().into(), source.into()]].concat())?;
        if self.fuzzing.runs.is_none() {
            self.fuzzing.time.get_or_insert(DEFAULT_TIME);
        }
        let bounds = LimitOverrides { timeout_ms: Some(250), memory: Some(256 << 20), max_len: None };
        let faults = Some(FaultSettings { kinds: [FaultKind::Memory].into(), ..FaultSettings::default() });
        let request = TargetRequest {
            seeds: vec![seed],
            bounds,
            faults,
            ..TargetRequest::of(TargetChoice::Command(program, Vec::new()))
        };
        self.fuzzing.fuzz(vec![request], Default::default())
    }
}
