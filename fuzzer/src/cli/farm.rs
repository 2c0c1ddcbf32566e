//! `squall farm`

use super::Exit;
use super::options::{DEFAULT_CAMPAIGN, ExistingCampaign};
use super::run::Run;
use super::settings::Settings;
use crate::campaign::farm::Mirror;
use crate::campaign::{self, Event, Extras, RunOptions, TargetChoice};
use crate::model::{Placed, content_name, name_of};
use crate::report::jobs::FarmJob;
use crate::report::text;
use crate::store::Campaign;
use crate::sync::Remote;
use crate::sys::Stop;
use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

/// The memory that a job requests for each worker.
const MEMORY_PER_CORE: u64 = 1 << 30;

#[derive(clap::Subcommand)]
pub enum Farm {
    /// Put the targets into a store, and start a job that fuzzes them on many nodes
    #[command(
        after_help = "Example:\n  squall farm submit --on slurm --nodes 20 --store s3://fuzz/xml -- ./xmllint @@"
    )]
    Submit(Box<Submit>),
    /// End the job that was submitted for a store
    #[command(after_help = "Example:\n  squall farm stop --store s3://fuzz/xml")]
    Stop {
        /// The store that the job was submitted with
        #[arg(long, value_name = "URL")]
        store: String,
        /// The scheduler [default: the one that the job was submitted to]
        #[arg(long)]
        on: Option<Scheduler>,
    },
    /// Download a farm into a local campaign, or update such a campaign
    #[command(after_help = "Example:\n  squall farm pull s3://fuzz/xml -C xml")]
    Pull {
        /// The farm's store: a folder, or s3://BUCKET/PREFIX
        #[arg(value_name = "URL")]
        store: String,
        /// The campaign folder
        #[arg(short = 'C', long, visible_short_alias = 'o', value_name = "DIR", default_value = DEFAULT_CAMPAIGN)]
        campaign: PathBuf,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scheduler {
    Slurm,
    Kubernetes,
}

#[derive(clap::Args)]
pub struct Submit {
    /// The scheduler
    #[arg(long)]
    on: Scheduler,
    /// How many nodes to start. Each gets the number of cores that -j gives, or one core
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: u32,
    /// Print the job, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// For Kubernetes: an image that has squall
    #[arg(long, default_value = concat!("squall:", env!("CARGO_PKG_VERSION")))]
    image: String,
    /// For Kubernetes: the Secret that has the store's credentials
    #[arg(long, value_name = "NAME", default_value = "squall-store")]
    secret: String,
    /// One more argument for sbatch or kubectl, such as --partition=long. May be repeated
    #[arg(long, value_name = "ARGUMENT", allow_hyphen_values = true)]
    pass: Vec<String>,
    #[command(flatten)]
    run: Run,
}

/// The job's name, which is derived from the store's URL. A store has only one job, so `stop` needs to read nothing
/// from the store except which scheduler has the job.
fn job_name(url: &str) -> String {
    format!("squall-{:.10}", content_name(url.split('?').next().unwrap_or(url).trim_end_matches('/').as_bytes()))
}

fn call(program: &str, arguments: &[&str], more: &[String], input: &str) -> Result<()> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input.as_bytes()).and_then(|()| file.rewind())?;
    let status = Command::new(program)
        .args(arguments)
        .args(more)
        .stdin(file)
        .status()
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed with {status}");
    Ok(())
}

impl Farm {
    pub(super) fn run(self) -> Result<Exit> {
        match self {
            Self::Submit(submit) => submit.run()?,
            Self::Stop { store, on: Some(on) } => stop(&Remote::address(&store)?, on)?,
            Self::Stop { store, on: None } => {
                let store = Remote::open(&store)?;
                let on = store
                    .get("scheduler")?
                    .and_then(|name| Scheduler::from_str(&String::from_utf8_lossy(&name), false).ok());
                stop(
                    &store.url,
                    on.with_context(|| {
                        format!("no job was submitted for {}. Name the scheduler with --on", store.url)
                    })?,
                )?;
            }
            Self::Pull { store, campaign: path } => {
                let (mut mirror, existed) = (Mirror::new(Remote::open(&store)?, true), path.exists());
                let campaign = Campaign::take(&path)?;
                mirror.refresh(&campaign).inspect_err(|_| campaign.remove_if_empty(existed))?;
                campaign.remove_unused_builds();
                text::say_notes(&mirror.notes);
                for folder in campaign.targets()? {
                    let (inputs, findings) = (folder.corpus_size()?, folder.findings()?.all().count());
                    text::print(&format!(
                        "{}: {}, {}",
                        folder.name(),
                        text::count(inputs, "input"),
                        text::count(findings, "finding")
                    ))?;
                }
                text::print(&format!(
                    "See them with: squall findings{}",
                    ExistingCampaign { campaign: path }.as_option()
                ))?;
            }
        }
        Ok(Exit::Clean)
    }
}

fn stop(url: &str, on: Scheduler) -> Result<()> {
    match on {
        Scheduler::Slurm => call("scancel", &["--me", "--name", &job_name(url)], &[], ""),
        Scheduler::Kubernetes => call("kubectl", &["delete", "job", &job_name(url)], &[], ""),
    }
}

impl Submit {
    fn run(mut self) -> Result<()> {
        let (settings, run) = (Settings::read()?, &mut self.run);
        run.apply(&settings);
        let url = Remote::address(
            run.store.as_deref().context("a farm needs --store: a shared folder, or s3://BUCKET/PREFIX")?,
        )?;
        ensure!(
            self.on == Scheduler::Slurm || url.starts_with("s3://"),
            "pods share no folder, so the store has to be s3://BUCKET/PREFIX"
        );
        for (is_given, flag) in [
            (run.baseline.is_some(), "--baseline"),
            (run.sync.is_some(), "--sync"),
            (run.fuzzing.rng_seed.is_some(), "--rng-seed"),
        ] {
            ensure!(!is_given, "{flag} is for one machine, and does not go with a farm");
        }
        let store = (!self.dry_run).then(|| Remote::open(&url)).transpose()?;
        store.iter().try_for_each(Remote::check_access)?;
        let names = self.ship(&settings, store.as_ref())?;
        let cores = self.run.fuzzing.destination.jobs.unwrap_or(1);
        let arguments = self.arguments(&url).into_iter().chain(names).collect();
        let job = FarmJob {
            name: job_name(&url),
            nodes: self.nodes,
            cores,
            memory: u64::from(cores) * MEMORY_PER_CORE,
            time: self.run.fuzzing.time,
            arguments,
        };
        let (program, arguments, text): (_, &[_], _) = match self.on {
            Scheduler::Slurm => ("sbatch", &[], job.for_slurm(&std::env::current_exe()?)),
            Scheduler::Kubernetes => {
                let manifest = job.for_kubernetes(&self.image, (!url.contains('?')).then_some(&self.secret));
                ("kubectl", &["create", "--filename=-"], serde_json::to_string_pretty(&manifest)?)
            }
        };
        let Some(store) = store else {
            let words =
                [program].into_iter().chain(arguments.iter().copied()).chain(self.pass.iter().map(String::as_str));
            text::say(&format!("This would go to: {}", Vec::from_iter(words.map(text::quoted)).join(" ")));
            return text::print_raw(format!("{}\n", text.trim_end()).as_bytes());
        };
        store.put("scheduler", name_of(self.on).into())?;
        call(program, arguments, &self.pass, &text)?;
        let url = text::quoted(&url);
        text::print(&format!(
            "Watch it with: squall watch --store {url}\nEnd it with:   squall farm stop --store {url}"
        ))
    }

    /// Runs the seeds locally to check that the targets start, and uploads the targets and their corpora to the store.
    /// Returns the targets' names.
    fn ship(&self, settings: &Settings, store: Option<&Remote>) -> Result<Vec<String>> {
        let (requests, scratch) = (self.run.requests(settings)?, tempfile::tempdir()?);
        let resumes = requests.iter().any(|request| matches!(request.targets, TargetChoice::Names(_)));
        let campaign = Campaign::take(if resumes { &self.run.fuzzing.destination.campaign } else { scratch.path() })?;
        let extras = Extras { store: store.cloned(), must_deliver: true, ..Extras::default() };
        let sandbox = self.run.fuzzing.sandbox.choose()?;
        let plan = RunOptions {
            requests,
            extras,
            sandbox,
            workers: 1,
            time: None,
            runs: Some(0),
            until_finding: None,
            rng_seed: 0,
        };
        let (stop, mut notes) = (Stop::on_signals()?, Vec::new());
        let folders = campaign::run(&campaign, &plan, &stop, &mut |_, event| {
            notes.extend(if let Event::Note(note) = event { Some(note.into()) } else { None })
        })?;
        stop.check()?;
        for folder in &folders {
            let links = folder
                .spec()?
                .placements
                .into_iter()
                .filter_map(|placement| if let Placed::Link(path) = placement.what { Some(path) } else { None });
            notes.extend(
                links.map(|path| format!("{} is not shipped, so each node needs it at that path", path.display())),
            );
        }
        text::say_notes(&notes);
        Ok(folders.iter().map(|folder| folder.name()).collect())
    }

    /// The arguments for each node's `squall run`. They carry the options that the store does not remember.
    fn arguments(&self, url: &str) -> Vec<String> {
        let (Run { fuzzing, .. }, time) = (&self.run, |time: Duration| humantime::format_duration(time).to_string());
        let values = [
            ("--store", Some(url.into())),
            // Findings must not change the exit status, because a scheduler would take a failure as a reason to restart
            // the node.
            ("--fail-on", Some("none".into())),
            ("--time", fuzzing.time.map(time)),
            ("--runs", fuzzing.runs.map(|runs| runs.to_string())),
            ("--until-plateau", self.run.until_plateau.map(time)),
            ("--on-finding", self.run.on_finding.clone()),
            ("--metrics", self.run.metrics.as_ref().map(|path| path.display().to_string())),
            ("--mode", self.run.mode.map(name_of)),
        ];
        let flags = ["run", "--as-job", "--no-dashboard"]
            .into_iter()
            .chain(fuzzing.until_finding.then_some("--until-finding"))
            .map(String::from);
        flags
            .chain(values.into_iter().filter_map(|(flag, value)| Some(format!("{flag}={}", value?))))
            .chain(fuzzing.sandbox.flag())
            .collect()
    }
}
