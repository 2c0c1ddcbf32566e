//! `squall report`

use super::Exit;
use super::options::ExistingCampaign;
use crate::report::overview::{self, Format};
use crate::report::text::print_raw;
use crate::store::write_whole;
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  squall report --format html --to report.html\n  squall report --format sarif --to squall.sarif"
)]
pub struct Report {
    /// The report's format [default: from the extension of --to, or else markdown]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Write the report to this file instead of standard output
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
    #[command(flatten)]
    campaign: ExistingCampaign,
}

impl Report {
    pub(super) fn run(self) -> Result<Exit> {
        let by_name =
            match self.to.as_ref().and_then(|path| path.extension()?.to_str()).map(str::to_lowercase).as_deref() {
                Some("html" | "htm") => Format::Html,
                Some("sarif") => Format::Sarif,
                Some("xml") => Format::Junit,
                Some(other) if self.format.is_none() && !["md", "markdown", "txt"].contains(&other) => {
                    anyhow::bail!("no format ends in .{other}: name one with --format")
                }
                _ => Format::Markdown,
            };
        let text = overview::write(&self.campaign.open()?, self.format.unwrap_or(by_name), &self.campaign.as_option())?;
        match self.to {
            Some(path) => write_whole(&std::path::absolute(path)?, text.as_bytes(), 0o666, false)?,
            None => print_raw(text.as_bytes())?,
        }
        Ok(Exit::Clean)
    }
}
