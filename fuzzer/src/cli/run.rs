//! `squall run`

use super::faults::Faults;
use super::options::{self, Cargo, Destination, ExistingCampaign, FailOn, FeedOptions, LimitOptions, SandboxOptions};
use super::progress::Display;
use super::settings::Settings;
use super::{Exit, findings};
use crate::campaign::{self, Extras, RunOptions, TargetRequest, listing};
use crate::dashboard;
use crate::model::Finding;
use crate::report::text;
use crate::store::Campaign;
use crate::store::full_disk::{self, WaitPolicy};
use crate::sync::Remote;
use crate::sys::{Stop, resources};
use anyhow::Result;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

const AFTER_HELP: &str = "\
Examples:
  squall run -i seeds -- ./harness              a libFuzzer harness
  squall run -i seeds -- ./convert @@.png out   a program that reads a file
  squall run -- ./tool @@@                      a program, by fuzzing its arguments
  squall run --serve tcp:8080 -- ./httpd -f     a server
  squall run --faults memory -- ./harness       a harness, with failing allocations too
  squall run --time 10m                         resume the campaign

The timeout, the memory and length limits, the dictionary and the grammar are remembered for each target. So are the \
faults, --env, --terminal, --serve, --connect, --against and --also, for a run that names no command.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Run {
    /// A seed, or a folder of them at any depth. May be repeated
    #[arg(short = 'i', long = "seeds", value_name = "SEEDS")]
    pub seeds: Vec<PathBuf>,
    /// An AFL or libFuzzer dictionary. May be repeated
    #[arg(long = "dict", short = 'x', value_name = "FILE")]
    pub dictionaries: Vec<PathBuf>,
    /// Also generate inputs from this grammar, which is in Nautilus's JSON format
    #[arg(long, value_name = "FILE")]
    pub grammar: Option<PathBuf>,
    #[command(flatten)]
    pub feed: FeedOptions,
    /// A program that should give the same output and exit status, such as './other @@'
    #[arg(long, value_name = "COMMAND")]
    pub against: Option<String>,
    /// Another build on which to check each new input, such as one with MSan or TSan. May be repeated
    #[arg(long, value_name = "BINARY")]
    pub also: Vec<PathBuf>,
    #[command(flatten)]
    pub limits: LimitOptions,
    /// The longest input, at most 64M [default: 1M]
    #[arg(long, value_name = "SIZE", value_parser = options::max_len)]
    pub max_len: Option<usize>,
    /// How to run a whole program [default: the fastest that is safe for it]
    #[arg(long)]
    pub mode: Option<crate::model::Mode>,
    /// An older build of the target. A finding that the older build has too does not fail the run
    #[arg(long, value_name = "BINARY")]
    pub baseline: Option<PathBuf>,
    /// Exchange inputs with the AFL++ instances that have this output folder
    #[arg(long, value_name = "DIR")]
    pub sync: Option<PathBuf>,
    /// Stop once no target has found a new edge for this long
    #[arg(long, value_name = "T", value_parser = options::duration)]
    pub until_plateau: Option<Duration>,
    /// A shell command to run once for each new bug, with its JSON on standard input
    #[arg(long, value_name = "COMMAND")]
    pub on_finding: Option<String>,
    /// Where to write Prometheus's metrics [default: metrics.prom in the campaign folder]
    #[arg(long, value_name = "FILE")]
    pub metrics: Option<PathBuf>,
    /// Share with other nodes through this folder, or s3://BUCKET/PREFIX. If no target is given, the store's targets
    /// are fuzzed
    #[arg(long, value_name = "URL")]
    pub store: Option<String>,
    /// For use under a job scheduler: exit with an error if a signal ends the run, or if the last results cannot be
    /// uploaded to the store
    #[arg(long, requires = "store")]
    pub as_job: bool,
    #[command(flatten)]
    pub fuzzing: FuzzOptions,
    /// Targets of squall.toml, a Cargo project or the campaign [default: all of squall.toml's, or else the campaign's]
    #[arg(value_name = "NAME", conflicts_with = "command")]
    pub names: Vec<OsString>,
    /// The target and its arguments. @@ stands for the input file; without it the input is standard input.
    /// @@@ stands for arguments, from the input's first line
    #[arg(last = true, value_name = "TARGET")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub faults: Faults,
    #[command(flatten)]
    pub cargo: Cargo,
}

/// The options that `run` and `demo` share.
#[derive(clap::Args)]
pub struct FuzzOptions {
    #[command(flatten)]
    pub destination: Destination,
    /// Stop after this long, such as 30s or 8h
    #[arg(long, value_name = "T", value_parser = options::duration)]
    pub time: Option<Duration>,
    /// Stop after this many inputs. The seeds and the corpus always run
    #[arg(long, value_name = "N")]
    pub runs: Option<u64>,
    /// Stop at the first finding that would fail the run
    #[arg(long)]
    pub until_finding: bool,
    /// With -j 1 and --runs, the same seed gives the same corpus [default: random]
    #[arg(long, value_name = "N")]
    pub rng_seed: Option<u64>,
    /// Which findings make the exit status 1 [default: open]
    #[arg(long, value_name = "WHICH")]
    pub fail_on: Option<FailOn>,
    /// Print plain lines instead of the dashboard, even on a terminal
    #[arg(long)]
    pub no_dashboard: bool,
    #[command(flatten)]
    pub sandbox: SandboxOptions,
}

impl Run {
    /// Takes from `squall.toml` each option that the flags have not set.
    pub(super) fn apply(&mut self, settings: &Settings) {
        let fuzzing = &mut self.fuzzing;
        fuzzing.time = fuzzing.time.or(settings.time.filter(|_| fuzzing.runs.is_none()));
        fuzzing.destination.jobs = fuzzing.destination.jobs.or(settings.jobs.map(Into::into));
        fuzzing.fail_on = fuzzing.fail_on.or(settings.fail_on.map(|which| which.0));
        self.until_plateau = self.until_plateau.or(settings.until_plateau);
        self.on_finding = self.on_finding.take().or(settings.on_finding.clone());
    }

    pub(super) fn run(mut self) -> Result<Exit> {
        let (settings, store) = (
            if self.as_job { Settings::default() } else { Settings::read()? },
            self.store.as_deref().map(Remote::open).transpose()?,
        );
        store.iter().try_for_each(Remote::check_access)?;
        self.apply(&settings);
        anyhow::ensure!(!self.metrics.as_deref().is_some_and(Path::is_dir), "--metrics takes a file, and not a folder");
        let (path, has_own) =
            (&self.fuzzing.destination.campaign, !self.command.is_empty() || !settings.targets.is_empty());
        if let Some(store) = store
            .as_ref()
            .filter(|_| !has_own && (self.as_job || self.names.is_empty() || !Path::new("Cargo.toml").exists()))
        {
            campaign::farm::fetch_targets(store, path, &self.names)?;
        }
        let requests = self.requests(&settings)?;
        let Self { baseline, until_plateau, on_finding, metrics, .. } = self;
        let extras = Extras {
            known: settings.known,
            baseline,
            afl_sync: self.sync,
            until_plateau,
            on_finding,
            metrics,
            store,
            must_deliver: self.as_job,
        };
        self.fuzzing.fuzz(requests, extras)
    }
}

impl FuzzOptions {
    pub(super) fn fuzz(self, requests: Vec<TargetRequest>, extras: Extras) -> Result<Exit> {
        let (stop, fail_on) = (Stop::on_signals()?, self.fail_on.unwrap_or(FailOn::Open));
        resources::allow_many_files();
        let stops_for = if let FailOn::None = fail_on { FailOn::Open } else { fail_on };
        let plan = RunOptions {
            requests,
            extras,
            sandbox: self.sandbox.choose()?,
            workers: self.destination.workers(),
            time: self.time,
            runs: self.runs,
            until_finding: self.until_finding.then(|| {
                Box::new(move |finding: &Finding, is_new| {
                    stops_for.counts(finding.diagnosis.kind, finding.state, is_new)
                }) as _
            }),
            rng_seed: self.rng_seed.unwrap_or_else(|| rand::random::<u32>().into()),
        };
        let existing = ExistingCampaign { campaign: self.destination.campaign };
        let (folder_existed, campaign) = (existing.campaign.exists(), Campaign::take(&existing.campaign)?);
        let monitor = (!self.no_dashboard && dashboard::has_terminal()).then(|| existing.open()).transpose()?;
        let monitor = monitor.map(|campaign| dashboard::Monitor::new(campaign, existing.as_option()));
        let tell = if monitor.is_some() { |_: &str| {} } else { |note: &str| text::say_notes(&[note.into()]) };
        full_disk::wait_when_full(WaitPolicy {
            stop: stop.clone(),
            until: self.time.map(|time| std::time::Instant::now() + time),
            tell,
        });
        let mut display = Display::new(plan.rng_seed, monitor, stop.clone());
        let result = campaign::run(&campaign, &plan, &stop, &mut |target, event| display.show(target, event));
        let (new, old) = display.finish();
        campaign.remove_if_empty(folder_existed);

        let mut listed = listing::list(&result?)?;
        anyhow::ensure!(!plan.extras.must_deliver || !stop.is_signalled(), "a signal ended the job before its time");
        listed.retain(|listed| listed.finding.is_live());
        listed.sort_by_key(|listed| old.contains(&listed.finding.id));
        text::print(&findings::summary(&listed, &existing))?;
        if !old.is_empty() {
            text::print(&format!(
                "The baseline has these too, so they do not count: {}",
                Vec::from_iter(old.iter().cloned()).join(", ")
            ))?;
        }
        listed.retain(|listed| !old.contains(&listed.finding.id) || matches!(fail_on, FailOn::All));
        Ok(findings::exit(&listed, &new, fail_on))
    }
}
