//! `squall show`

use super::Exit;
use super::options::ExistingCampaign;
use crate::campaign::listing;
use crate::report::{finding, text};
use anyhow::Result;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  squall show 3fa9")]
pub struct Show {
    /// The finding's id, or a unique prefix of it
    id: String,
    #[command(flatten)]
    campaign: ExistingCampaign,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Show {
    pub(super) fn run(self) -> Result<Exit> {
        let all = listing::list(&self.campaign.open()?.targets()?)?;
        let listed = listing::get(&all, &self.id)?;
        let evidence = listed.folder.findings()?.evidence(&listed.finding.id)?;
        // The `Debug` form needs a run of the target. If that fails, the rest of the finding is still shown.
        let debug_form = listed
            .stress
            .is_none()
            .then(|| crate::campaign::debug_form(&listed.folder, &evidence.case.input).ok()?)
            .flatten();
        if self.json {
            let mut value = listed.json();
            value["output"] = String::from_utf8_lossy(&evidence.output).into();
            value["log"] = evidence.log.into();
            value["conversation"] = Some(evidence.conversation).filter(|text| !text.is_empty()).into();
            value["debug_form"] = debug_form.into();
            text::print_json(&value)?;
        } else {
            text::print(&finding::story(listed, &evidence, debug_form.as_deref(), &self.campaign.as_option()))?;
        }
        Ok(Exit::Clean)
    }
}
