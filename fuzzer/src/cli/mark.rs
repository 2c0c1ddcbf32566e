//! `squall mark`

use super::Exit;
use super::options::ExistingCampaign;
use crate::campaign::{self, listing};
use crate::report::text;
use crate::store::InboxRequest;
use anyhow::{Result, ensure};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  squall mark 3fa9 known --note 'reported upstream'")]
pub struct Mark {
    /// The finding's id, or a unique prefix of it
    id: String,
    #[arg(ignore_case = true)]
    /// The new state. A known finding does not make the exit status 1
    state: State,
    /// A note to keep with the finding. An empty note removes the existing one
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    #[command(flatten)]
    campaign: ExistingCampaign,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum State {
    /// The finding no longer makes the exit status 1
    Known,
    Open,
}

impl Mark {
    pub(super) fn run(self) -> Result<Exit> {
        let campaign = self.campaign.open()?;
        let all = listing::list(&campaign.targets()?)?;
        let listing::Listed { folder, finding, .. } = listing::get(&all, &self.id)?;
        ensure!(finding.is_live(), "{} is fixed. It comes back by itself if it fails again", finding.id);
        let is_known = self.state == State::Known;
        let is_done = campaign::submit(
            &campaign,
            folder,
            &InboxRequest::Mark { id: finding.id.clone(), is_known, note: self.note },
        )?;
        let when = if is_done { "is now" } else { "will soon be marked by the running squall as" };
        text::print(&format!(
            "{} {when} {}: {}",
            finding.id,
            if is_known { "known" } else { "open" },
            finding.diagnosis.title
        ))?;
        Ok(Exit::Clean)
    }
}
