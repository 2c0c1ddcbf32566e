//! The options and the progress bar that `coverage` and `mutants` share.

use super::corpus::OneTarget;
use super::options::SandboxOptions;
use crate::assess::Assessment;
use crate::report::text;
use crate::store::Campaign;
use crate::sys::{Stop, resources};
use anyhow::Result;

#[derive(clap::Args)]
pub struct Assessing {
    #[command(flatten)]
    one_target: OneTarget,
    /// Only the source files with this text in their paths. May be repeated
    #[arg(long, value_name = "TEXT")]
    pub only: Vec<String>,
    /// Exit with 1 if the result is below this percentage: line coverage for `coverage`, and the score for `mutants`
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_under: Option<f64>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// How many workers [default: one for each usable core]
    #[arg(short = 'j', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    #[command(flatten)]
    sandbox: SandboxOptions,
}

fn percent(text: &str) -> Result<f64, String> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|value| (0.0..=100.0).contains(value))
        .ok_or_else(|| "expected a number from 0 to 100".into())
}

impl Assessing {
    /// Calls `work` on the chosen target, with a progress bar that is cleared before this returns.
    pub fn with_job<T>(&self, work: impl FnOnce(&Campaign, &Assessment) -> Result<T>) -> Result<T> {
        let ((campaign, folder), bar) = (self.one_target.open()?, text::bar("Reading", 0));
        let tell = |what: &'static str, done: usize, total: usize| {
            if done == 0 {
                bar.reset();
            }
            bar.set_message(what);
            bar.set_length(total as u64);
            bar.set_position(done as u64);
        };
        resources::allow_many_files();
        let (workers, stop) = (self.jobs.map_or_else(resources::usable_cores, usize::from), &Stop::on_signals()?);
        let result = work(
            &campaign,
            &Assessment {
                folder: &folder,
                only: &self.only,
                sandbox: self.sandbox.choose()?,
                workers,
                stop,
                show_progress: &tell,
            },
        );
        bar.finish_and_clear();
        result
    }

    pub fn exit(&self, what: &str, percent: Option<f64>) -> super::Exit {
        let Some(least) = self.fail_under.filter(|&least| percent.unwrap_or(0.0) < least) else {
            return super::Exit::Clean;
        };
        text::say(&format!("{what} is {:.2}%, which is under {least}%.", percent.unwrap_or(0.0)));
        super::Exit::Findings
    }
}
