//! `squall run`

use super::faults::Faults;
use super::options::{self, Cargo, Confinement, Destination, Existing, FailOn, Limits};
use super::progress::Display;
use super::{Exit, findings};
use crate::campaign::{self, Bounds, Plan, Request, Requested, listing};
use crate::dashboard;
use crate::model::Finding;
use crate::report::text;
use crate::store::Campaign;
use crate::sys::{Stop, process};
use crate::toolchain::CargoProject;
use anyhow::{Result, bail};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

const AFTER_HELP: &str = "\
Examples:
  squall run -i seeds -- ./harness              a libFuzzer harness
  squall run -i seeds -- ./convert @@.png out   a program that reads a file
  squall run --faults memory -- ./harness       its error handling too
  squall run --time 10m                         resume

The timeout, the memory and length limits and the dictionary are remembered for each target. So are the faults, for
a run that names no command.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Run {
    /// A seed, or a folder of them at any depth. May be repeated
    #[arg(short = 'i', long = "seeds", value_name = "SEEDS")]
    pub seeds: Vec<PathBuf>,
    /// An AFL or libFuzzer dictionary. May be repeated
    #[arg(long = "dict", short = 'x', value_name = "FILE")]
    pub dictionaries: Vec<PathBuf>,
    #[command(flatten)]
    pub limits: Limits,
    /// The longest input, at most 64M [default: 1M]
    #[arg(long, value_name = "SIZE", value_parser = options::max_len)]
    pub max_len: Option<usize>,
    /// How to run a whole program [default: the fastest that is safe for it]
    #[arg(long)]
    pub mode: Option<crate::model::Mode>,
    #[command(flatten)]
    pub session: Session,
    /// Targets of the campaign to resume, or one of a Cargo project's to build and fuzz [default: all]
    #[arg(value_name = "NAME", conflicts_with = "command")]
    pub names: Vec<OsString>,
    /// The target and its arguments. @@ stands for the input file; without it the input is standard input
    #[arg(last = true, value_name = "TARGET")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub faults: Faults,
    #[command(flatten)]
    pub cargo: Cargo,
}

/// What `run` and `demo` have in common.
#[derive(clap::Args)]
pub struct Session {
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
    /// Which findings make the exit status 1
    #[arg(long, value_name = "WHICH", default_value = "open")]
    pub fail_on: FailOn,
    /// Print plain lines on a terminal too
    #[arg(long)]
    pub no_dashboard: bool,
    #[command(flatten)]
    pub confinement: Confinement,
}

impl Run {
    pub(super) fn run(mut self) -> Result<Exit> {
        let session = self.session;
        if let [name] = &self.names[..]
            && let Some(project) = CargoProject::with_program(name)?
        {
            self.seeds.extend(project.corpus(name));
            self.command.extend(project.build(Some(name), &self.cargo.options())?.pop().map(|built| built.path.into()));
            self.command.extend(campaign::arguments_of(&session.destination.campaign, name));
        }
        let targets = match self.command.split_first() {
            Some((program, arguments)) => Requested::Command(program.into(), arguments.into()),
            None if Campaign::is_in(&session.destination.campaign) => Requested::Names(self.names),
            None => match self.names.first().filter(|name| Path::new(name).exists()) {
                Some(name) => bail!("a target goes after `--`: squall run -- {}", text::quoted(name)),
                None => bail!(
                    "{} holds no campaign to resume. Name a target: squall run -- TARGET [ARGS]",
                    session.destination.campaign.display()
                ),
            },
        };
        let bounds = Bounds { max_len: self.max_len, ..self.limits.bounds() };
        let mut request = Request {
            seeds: self.seeds,
            dictionaries: self.dictionaries,
            bounds,
            mode: self.mode,
            faults: self.faults.settings()?,
            ..Request::of(targets)
        };
        let mut notes = Vec::new();
        let _seeds = self.command.first().map(|program| request.add_companions_of(program.as_ref(), &mut notes)).transpose()?;
        text::say_notes(&notes);
        session.fuzz(request)
    }
}

impl Session {
    pub(super) fn fuzz(self, request: Request) -> Result<Exit> {
        let (stop, fail_on) = (Stop::on_signals()?, self.fail_on);
        process::allow_many_files();
        let stops_for = if let FailOn::None = fail_on { FailOn::Open } else { fail_on };
        let plan = Plan {
            request,
            sandbox: self.confinement.choose()?,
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
        let existing = Existing { campaign: self.destination.campaign };
        let (folder_existed, campaign) = (existing.campaign.exists(), Campaign::take(&existing.campaign)?);
        let feed = (!self.no_dashboard && dashboard::has_terminal()).then(|| existing.open()).transpose()?;
        let feed = feed.map(|campaign| dashboard::Feed::new(campaign, existing.as_option()));
        let mut display = Display::new(plan.rng_seed, feed, stop.clone());
        let result = campaign::run(&campaign, &plan, &stop, &mut |target, event| display.show(target, event));
        let new = display.finish();
        campaign.remove_if_empty(folder_existed);

        let mut listed = listing::list(&result?)?;
        listed.retain(|listed| listed.finding.is_live());
        // The exit status must not depend on whether anyone read this.
        let _ = text::print(&findings::summary(&listed, &existing));
        Ok(findings::exit(&listed, &new, fail_on))
    }
}
