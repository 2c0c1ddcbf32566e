//! `squall export`

use super::Exit;
use super::options::ExistingCampaign;
use crate::campaign::listing;
use crate::report::{self, text};
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  squall export 3fa9 --to reports")]
pub struct Export {
    /// The findings' ids, or unique prefixes of them
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// The folder in which each finding gets a folder of its own
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    #[command(flatten)]
    campaign: ExistingCampaign,
}

impl Export {
    pub(super) fn run(self) -> Result<Exit> {
        let all = listing::list(&self.campaign.open()?.targets()?)?;
        for listed in self.ids.iter().map(|id| listing::get(&all, id)).collect::<Result<Vec<_>>>()? {
            let evidence = listed.folder.findings()?.evidence(&listed.finding.id)?;
            text::print(&report::export(listed, &evidence, &self.to)?.display().to_string())?;
        }
        Ok(Exit::Clean)
    }
}
