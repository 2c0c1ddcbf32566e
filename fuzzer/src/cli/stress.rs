//! `squall stress`

use super::options::{self, Destination, ExistingCampaign, FailOn};
use super::{Exit, findings, progress};
use crate::campaign::listing;
use crate::campaign::stress::{self, Event, StressSettings};
use crate::exec::Sandbox;
use crate::exec::stress::data;
use crate::fault::check_pattern;
use crate::model::{Address, FaultKind, FaultSettings, Link, Load, PowerModel, Word};
use crate::report::{self, text};
use crate::store::Campaign;
use crate::stress::configurations::{Configurations, Strategy};
use crate::stress::{Sweep, links};
use crate::sys::Stop;
use anyhow::{Context, Result, ensure};
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const AFTER_HELP: &str = "\
Examples:
  squall stress -- xz notes.txt
  squall stress --faults power --check ./intact.sh -- sqlite3 shop.db <orders.sql
  squall stress --serve tcp:8080 -- python3 -m http.server 8080
  squall stress --faults none --vary level=1,5,9 -- xz -k -{level} notes.txt

The command runs in the sandbox, on a private copy of the data. Your own files never change.";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum FaultChoice {
    /// Allocations
    Memory,
    /// Opening, reading, writing, syncing, closing and renaming files
    Disk,
    /// Connections, transfers and name lookups, and poor links
    Network,
    /// What the disk could hold after a power loss
    Power,
    /// Kills, a dying battery, suspend, a starved CPU and a failed fork
    Process,
    All,
    None,
}

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Stress {
    /// What goes wrong, such as disk,power
    #[arg(long, value_name = "KINDS", value_delimiter = ',', ignore_case = true, default_value = "all")]
    faults: Vec<FaultChoice>,
    /// The folder with the files that the command works on, of up to 512 MiB
    #[arg(long, value_name = "DIR", default_value = ".")]
    data: PathBuf,
    /// Run this in sh on what is left, with what the command had printed on its standard input. Failure is a finding
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// What a power loss may take
    #[arg(long, value_name = "M", ignore_case = true, default_value = "journal")]
    power_model: PowerModel,
    /// 3g, 2g, tunnel, handover, or such as latency=200ms,bandwidth=64K,reset=10K,outage=1s+5s. May be repeated [default: each profile]
    #[arg(long, value_name = "LINK", value_parser = link)]
    link: Vec<Link>,
    /// A run that takes longer is a finding
    #[arg(long, value_name = "T", value_parser = options::duration)]
    deadline: Option<Duration>,
    /// Fill {NAME} in the command with each of these values. May be repeated
    #[arg(long, value_name = "NAME=VALUES", allow_hyphen_values = true)]
    vary: Vec<String>,
    /// each-choice, base-choice, pairwise, 3-wise and so on, or all
    #[arg(long, value_name = "HOW", value_parser = strategy, default_value = "pairwise")]
    combine: Strategy,
    /// Never run these values together, such as level=9,threads=4. May be repeated
    #[arg(long, value_name = "VALUES")]
    exclude: Vec<String>,
    /// The command is a server that listens on tcp:PORT. It gets crowds of connections, in place of faults
    #[arg(long, value_name = "ADDRESS", value_parser = port, conflicts_with_all = ["faults", "check", "link", "deadline", "vary", "timeout"])]
    serve: Option<u16>,
    /// What each of its clients sends, up to 1 MiB [default: GET / HTTP/1.0]
    #[arg(long, value_name = "FILE", requires = "serve")]
    request: Option<PathBuf>,
    /// How many there are in a crowd
    #[arg(long, value_name = "N", default_value = "500", requires = "serve", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    connections: u16,
    /// The command's exit status when all is well
    #[arg(long, value_name = "N", default_value = "0")]
    status: u8,
    /// Stop after this long, with what has been tried
    #[arg(long, value_name = "T", value_parser = options::duration)]
    time: Option<Duration>,
    /// The time that one run may take [default: 1m without a fault; with one, 1s and ten times what it took without]
    #[arg(long, value_name = "T", value_parser = options::duration)]
    timeout: Option<Duration>,
    /// Chooses the moments of process faults
    #[arg(long, value_name = "N", default_value = "0")]
    rng_seed: u64,
    /// Fail only calls made under this function or source file, or on path:NAME. * is any text. May be repeated
    #[arg(long, value_name = "PATTERN", value_parser = check_pattern)]
    faults_only: Vec<String>,
    /// Never fail those. May be repeated
    #[arg(long, value_name = "PATTERN", value_parser = check_pattern)]
    faults_skip: Vec<String>,
    /// Print JSON: each site with what came of it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    destination: Destination,
    /// Which findings make the exit status 1
    #[arg(long, value_name = "WHICH", default_value = "open")]
    fail_on: FailOn,
    /// Use this tier of the sandbox, and not the best that works here
    #[arg(long, value_name = "TIER", env = "SQUALL_SANDBOX")]
    sandbox: Option<Sandbox>,
    /// The command and its arguments. For a pipeline: sh -c '...'
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn port(text: &str) -> Result<u16, String> {
    match Address::parse(text)? {
        Address::Tcp(port) => Ok(port),
        _ => Err("a crowd is of connections, so this takes tcp:PORT".into()),
    }
}

fn strategy(text: &str) -> Result<Strategy, String> {
    match &*text.to_lowercase() {
        "each-choice" => Ok(Strategy::Wise(1)),
        "base-choice" => Ok(Strategy::BaseChoice),
        "pairwise" => Ok(Strategy::Wise(2)),
        "all" => Ok(Strategy::Wise(usize::MAX)),
        text if let Some(Ok(count @ 1..)) = text.strip_suffix("-wise").map(str::parse) => Ok(Strategy::Wise(count)),
        _ => Err("expected each-choice, base-choice, pairwise, all, or such as 3-wise".into()),
    }
}

/// Parses the name of a profile, a list of conditions, or a profile followed by the conditions in which the link
/// differs from it.
fn link(text: &str) -> Result<Link, String> {
    let time =
        |text: &str| if text == "0" { Ok(0) } else { options::duration(text).map(|time| time.as_millis() as u64) };
    let mut link = Link::default();
    for part in text.split(',').map(|part| part.trim().to_lowercase()) {
        match part.split_once('=') {
            Some(("latency", value)) => link.latency_ms = time(value)?,
            Some(("bandwidth", value)) => link.bandwidth = Some(options::budget(value.trim_end_matches("/s"))?),
            Some(("reset", value)) => link.reset = Some(options::budget(value)?),
            Some(("outage", value)) => {
                let (start, len) = value.split_once('+').unwrap_or(("0", value));
                link.outage_ms = Some((time(start)?, time(len)?));
            }
            _ if let Some(profile) = links::profiles().into_iter().find(|profile| profile.name == part) => {
                link = profile
            }
            _ => {
                return Err(format!(
                    "`{part}` is none of 3g, 2g, tunnel, handover, latency=T, bandwidth=SIZE, reset=SIZE and outage=T+T"
                ));
            }
        }
    }
    Ok(Link { name: text.into(), ..link })
}

/// Reads Squall's own standard input, if that is a file, or a pipe with something in it. Each run gets all of it.
fn standard_input() -> Result<Vec<u8>> {
    let stream = std::fs::File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut watched = [nix::poll::PollFd::new(stream.as_fd(), nix::poll::PollFlags::POLLIN)];
    let kind = stream.metadata()?.file_type();
    if kind.is_file() || kind.is_fifo() && nix::poll::poll(&mut watched, 500u16)? > 0 {
        return crate::sys::read_at_most(&stream, data::MAX_BYTES).context("cannot read standard input");
    }
    Ok(Vec::new())
}

impl Stress {
    /// Returns the folder in which the command starts. That is the current folder, if it is inside the data or one of
    /// the command's words leads from it to the data. Otherwise it is the data's folder, and the words that name files
    /// in the current folder are made absolute.
    fn place(&mut self, data: &Path) -> Result<PathBuf> {
        let here = std::env::current_dir()?.canonicalize()?;
        let texts = self.command.iter().map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let mut words = texts.split(|character: char| character.is_whitespace() || "=<>;|&()'\"".contains(character));
        let leads_there = |word: &str| {
            let mut starts =
                Path::new(word).ancestors().filter(|start| start.is_relative() && !start.as_os_str().is_empty());
            starts.any(|start| start.canonicalize().is_ok_and(|start| start == data))
        };
        if here.starts_with(data) || words.any(leads_there) {
            return Ok(here);
        }
        let is_here = |word: &Path, index| {
            word.is_relative() && word.is_file() && !data.join(word).exists() && (index > 0 || word.iter().count() > 1)
        };
        for (_, word) in self.command.iter_mut().enumerate().filter(|(index, word)| is_here(word.as_ref(), *index)) {
            *word = std::path::absolute(&word)?.into();
        }
        if let Some(check) = &mut self.check {
            let moved = |(index, word): (usize, &str)| {
                if is_here(word.as_ref(), index) { text::quoted(here.join(word)) } else { word.into() }
            };
            *check = Vec::from_iter(check.split(' ').enumerate().map(moved)).join(" ");
        }
        Ok(data.into())
    }

    fn load(&self, port: u16) -> Result<Load> {
        const MAX_REQUEST: u64 = 1 << 20;
        let mut request = b"GET / HTTP/1.0\r\n\r\n".to_vec();
        if let Some(path) = &self.request {
            request = crate::sys::read_file(path, MAX_REQUEST)
                .with_context(|| format!("cannot read the request {}", path.display()))?;
            ensure!(!request.is_empty(), "the request {} is empty", path.display());
        }
        Ok(Load { port, request, connections: self.connections.into() })
    }

    fn settings(&mut self) -> Result<StressSettings> {
        use FaultKind::*;
        let kinds = [
            (FaultChoice::Memory, Memory),
            (FaultChoice::Disk, Disk),
            (FaultChoice::Network, Network),
            (FaultChoice::Power, Power),
            (FaultChoice::Process, Process),
        ];
        let kinds = kinds
            .into_iter()
            .filter(|(choice, _)| self.faults.contains(choice) || self.faults.contains(&FaultChoice::All));
        let faults = FaultSettings {
            kinds: kinds.map(|(_, kind)| kind).filter(|_| self.serve.is_none()).collect(),
            only: self.faults_only.clone(),
            skip: self.faults_skip.clone(),
            ..FaultSettings::default()
        };
        ensure!(
            faults.kinds.is_empty() || !self.faults.contains(&FaultChoice::None),
            "--faults none cannot go with other kinds"
        );
        ensure!(self.link.is_empty() || faults.kinds.contains(&Network), "--link needs network among the --faults");
        let data = self.data.canonicalize().ok().filter(|data| data.is_dir());
        let data = data.with_context(|| format!("--data names {}, which is no folder", self.data.display()))?;
        let (folder, configurations) = (self.place(&data)?, Configurations::read(&self.vary, &self.exclude)?);
        for mark in configurations.names().map(|name| format!("{{{name}}}")) {
            let is_used = self.command.iter().any(|word| word.to_string_lossy().contains(&mark));
            ensure!(is_used, "--vary fills {mark}, but the command has none");
        }
        let milliseconds = |time: Option<Duration>| time.map(|time| time.as_millis() as u64);
        let stress = crate::model::Stress {
            command: self.command.iter().cloned().map(Word).collect(),
            data: data.into(),
            folder: folder.into(),
            check: self.check.clone(),
            status: self.status.into(),
            timeout_ms: milliseconds(self.timeout),
            deadline_ms: milliseconds(self.deadline),
            faults,
            load: self.serve.map(|port| self.load(port)).transpose()?,
            ..Default::default()
        };
        let sandbox = Sandbox::choose(self.sandbox)?;
        Ok(StressSettings {
            stress,
            rows: configurations.rows(self.combine)?,
            configurations,
            input: standard_input()?,
            sweep: Sweep { rng_seed: self.rng_seed, links: self.link.clone() },
            model: self.power_model,
            sandbox,
            // Two servers would slow each other.
            workers: if self.serve.is_some() { 1 } else { self.destination.workers() },
        })
    }

    pub(super) fn run(mut self) -> Result<Exit> {
        let settings = self.settings()?;
        let (stop, path, kinds, configurations) = (
            Stop::on_signals()?,
            &self.destination.campaign,
            settings.stress.faults.kinds.clone(),
            settings.rows.len(),
        );
        if let Some((time, stop)) = self.time.zip(Some(stop.clone())) {
            std::thread::spawn(move || stop.sleep(time).then(|| stop.now()));
        }
        let (folder_existed, campaign, bar) = (path.exists(), Campaign::take(path)?, text::bar("Copying", 0));
        let result = stress::stress(&campaign, settings, &stop, &|event| match event {
            Event::Begun(what, steps) => {
                bar.reset();
                bar.set_length(steps as u64);
                bar.set_message(what);
            }
            Event::Step => bar.inc(1),
            Event::Finding(finding) => bar.suspend(|| text::say(&progress::news(finding))),
            Event::Fixed(finding) => bar.suspend(|| text::say(&progress::fix(finding))),
        });
        bar.finish_and_clear();
        campaign.remove_if_empty(folder_existed);
        let (folder, summary) = result?;
        let mut listed = listing::list(&[folder])?;
        listed.retain(|listed| summary.seen.contains(&listed.finding.id));
        match self.json {
            true => text::print_json(&report::stress::json(&summary, &listed, configurations)),
            false => {
                let table = report::stress::table(&summary, &kinds, configurations);
                text::print(&format!(
                    "{table}\n\n{}",
                    findings::summary(&listed, &ExistingCampaign { campaign: path.clone() })
                ))
            }
        }?;
        Ok(findings::exit(&listed, &summary.new, self.fail_on))
    }
}
