//! Emulates libFuzzer's command line. When a harness is started directly with libFuzzer's arguments, its runtime starts
//! Squall, which ends up here.

use super::options::SandboxOptions;
use super::progress::Display;
use crate::campaign::inputs::{self, Input, Want};
use crate::campaign::listing::{self, Listed};
use crate::campaign::{self, LimitOverrides, RunOptions, TargetChoice, TargetRequest, corpus};
use crate::exec::{self, Launch, Sandbox};
use crate::model::{Finding, Kind, Limits, Recipe, content_name};
use crate::report::{finding, text};
use crate::store::{Campaign, write_durably};
use crate::sys::{Stop, elf};
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// These flags are ignored without a note, because they change only what libFuzzer prints or how it searches.
#[rustfmt::skip]
const HARMLESS: [&str; 14] = [
    "print_final_stats", "print_pcs", "print_funcs", "print_corpus_stats", "verbosity", "close_fd_mask", "use_value_profile",
    "len_control", "reduce_inputs", "shrink", "entropic", "reload", "report_slow_units", "malloc_limit_mb",
];

const HELP: &str = "\
Squall built this harness. Given files, it replays them. Given folders, it is fuzzed as libFuzzer would, with these flags:
  -runs -max_total_time -max_len -dict -timeout -rss_limit_mb -seed -fork -jobs -workers -merge -detect_leaks
  -artifact_prefix -exact_artifact_path -ignore_crashes -error_exitcode -timeout_exitcode
`squall run -- HARNESS` does more, and keeps a campaign.";

#[derive(Default)]
struct Flags {
    values: HashMap<String, OsString>,
    bounds: LimitOverrides,
    folders: Vec<PathBuf>,
    /// The arguments that start with two dashes. As in libFuzzer, they are passed on to the harness.
    arguments: Vec<OsString>,
}

impl Flags {
    fn parse(words: &[OsString]) -> Result<Self> {
        let mut flags = Self::default();
        for word in words {
            match word.as_bytes() {
                [b'-', b'-', ..] => flags.arguments.push(word.clone()),
                [b'-', flag @ ..] => {
                    let (name, value) = flag.split_at(memchr::memchr(b'=', flag).unwrap_or(flag.len()));
                    let (name, value) =
                        (String::from_utf8_lossy(name), OsStr::from_bytes(value.get(1..).unwrap_or_default()));
                    if !flags.bounds.take_libfuzzer_option(&name, &value.to_string_lossy())?
                        && !HARMLESS.contains(&&*name)
                    {
                        flags.values.insert(name.into(), value.into());
                    }
                }
                _ => flags.folders.push(word.into()),
            }
        }
        Ok(flags)
    }

    fn take_number(&mut self, name: &str) -> Result<Option<i64>> {
        let parse =
            |value: OsString| value.to_string_lossy().parse().with_context(|| format!("-{name} has to be a number"));
        self.values.remove(name).map(parse).transpose()
    }

    /// Takes a flag for which libFuzzer treats zero or a negative number as not set.
    fn take_positive(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(self.take_number(name)?.filter(|&number| number > 0).map(|number| number as u64))
    }
}

/// Whether libFuzzer would stop at undefined behaviour, given the harness's build flags and `UBSAN_OPTIONS`.
fn halts_on_undefined_behaviour(harness: &Path) -> Result<bool> {
    let options = std::env::var("UBSAN_OPTIONS").unwrap_or_default();
    let recipes = Recipe::all(elf::section(&elf::map(harness)?, Recipe::SECTION).unwrap_or_default());
    Ok(recipes.iter().any(|recipe| recipe.halts)
        || ["1", "true"].iter().any(|yes| options.contains(&format!("halt_on_error={yes}"))))
}

/// Returns the exit status that libFuzzer would give.
pub(super) fn main(harness: &Path, words: &[OsString]) -> Result<u8> {
    let (mut flags, stop, sandbox) =
        (Flags::parse(words)?, Stop::on_signals()?, SandboxOptions::from_environment()?.choose()?);
    if flags.take_positive("help")?.is_some() {
        text::say(HELP);
        return Ok(0);
    }
    let scratch = tempfile::Builder::new().prefix("squall-").tempdir()?;
    if flags.take_positive("merge")?.or(flags.take_positive("set_cover_merge")?).is_some() {
        return merge(harness, &flags, scratch.path(), sandbox, &stop).map(|()| 0);
    }
    let reports_leaks = flags.take_number("detect_leaks")? != Some(0);
    let goes_on = flags.take_positive("ignore_crashes")?.is_some();
    let halts = halts_on_undefined_behaviour(harness)?;
    let counts = move |finding: &Finding| match finding.diagnosis.kind {
        Kind::Undefined => halts,
        kind => kind != Kind::Leak || reports_leaks,
    };
    let workers = [flags.take_positive("fork")?, flags.take_positive("workers")?, flags.take_positive("jobs")?];
    let plan = RunOptions {
        sandbox,
        workers: workers.into_iter().flatten().next().map_or(1, |count| count.min(1024) as usize),
        time: flags.take_positive("max_total_time")?.map(Duration::from_secs),
        runs: flags.take_number("runs")?.and_then(|runs| runs.try_into().ok()),
        until_finding: (!goes_on).then(|| Box::new(move |finding: &Finding, _| counts(finding)) as _),
        rng_seed: flags.take_positive("seed")?.unwrap_or_else(|| rand::random::<u32>().into()),
        extras: Default::default(),
        requests: vec![TargetRequest {
            seeds: flags.folders.clone(),
            dictionaries: flags.values.remove("dict").into_iter().map(Into::into).collect(),
            bounds: flags.bounds,
            ..TargetRequest::of(TargetChoice::Command(harness.into(), flags.arguments.clone()))
        }],
    };
    let (prefix, exact) =
        (flags.values.remove("artifact_prefix").unwrap_or("./".into()), flags.values.remove("exact_artifact_path"));
    let statuses =
        [flags.take_number("error_exitcode")?.unwrap_or(77), flags.take_number("timeout_exitcode")?.unwrap_or(70)];
    flags.values.keys().for_each(|name| text::say(&format!("Note: -{name} is ignored")));

    let campaign = Campaign::take(scratch.path())?;
    let mut display = Display::new(plan.rng_seed, None, stop.clone());
    let folders = campaign::run(&campaign, &plan, &stop, &mut |target, event| display.show(target, event))?;
    if let (Some(to), Some(folder)) = (flags.folders.first(), folders.first()) {
        add_new(list(&[folder.corpus_folder()])?.iter(), to)?;
    }
    let mut status = 0;
    for Listed { folder, finding, .. } in listing::list(&folders)?.iter().rev().filter(|listed| counts(&listed.finding))
    {
        let evidence = folder.findings()?.evidence(&finding.id)?;
        let (kind, code) = match finding.diagnosis.kind {
            Kind::Hang => ("timeout", statuses[1]),
            Kind::OutOfMemory => ("oom", 71),
            Kind::Leak => ("leak", statuses[0]),
            // Under libFuzzer, a sanitizer that reports an error ends the process itself, with status 1.
            _ => (
                "crash",
                if evidence.log.contains("Sanitizer") || finding.diagnosis.message.contains("SEGV") {
                    1
                } else {
                    statuses[0]
                },
            ),
        };
        let name =
            OsString::from_iter([prefix.clone(), format!("{kind}-{}", content_name(&evidence.case.input)).into()]);
        let path = PathBuf::from(exact.clone().unwrap_or(name));
        write_durably(&std::path::absolute(&path)?, &evidence.case.input, 0o666)?;
        text::say(&format!(
            "{}\n{}\nTest unit written to {}",
            evidence.log.trim_end(),
            finding::what_happened(&finding.diagnosis),
            path.display()
        ));
        status = code as u8;
    }
    Ok(if goes_on { 0 } else { status })
}

fn list(folders: &[PathBuf]) -> Result<Vec<Input>> {
    let mut notes = Vec::new();
    inputs::list(folders, Want::Corpus, &mut notes).inspect(|_| text::say_notes(&notes))
}

/// Copies inputs into a folder, except those whose contents the folder already has under any name.
fn add_new<'a>(inputs: impl Iterator<Item = &'a Input>, to: &Path) -> Result<()> {
    let names = list(&[to.into()])?.into_iter().filter_map(|input| Some(content_name(&input.read().ok()?)));
    let names: std::collections::HashSet<_> = names.collect();
    corpus::copy(
        inputs.filter(|input| input.read().is_ok_and(|contents| !names.contains(&content_name(&contents)))),
        to,
    )
}

/// Implements `-merge=1`: adds to the first folder those inputs from the other folders that increase its coverage.
fn merge(harness: &Path, flags: &Flags, scratch: &Path, sandbox: Sandbox, stop: &Stop) -> Result<()> {
    ensure!(flags.folders.len() >= 2, "-merge=1 takes the folder to add to, and then at least one more");
    let spec = exec::install(harness, &flags.arguments, flags.bounds.over(Limits::default()), scratch, false)?;
    let mut inputs = list(&flags.folders[..1])?;
    let held = inputs.len();
    inputs.extend(list(&flags.folders[1..])?);
    let cover = corpus::cover(Arc::new(Launch::new(spec, scratch, sandbox)), &inputs, held, stop, &|_| {})?;
    add_new(cover.kept.iter().map(|&index| &inputs[index]), &flags.folders[0])?;
    text::say(&format!("Added {} to {}", text::count(cover.kept.len(), "new file"), flags.folders[0].display()));
    Ok(())
}
