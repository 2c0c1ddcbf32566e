//! `squall corpus`

use super::Exit;
use super::options::{Confinement, Existing};
use super::text::{self, count, number};
use crate::campaign;
use crate::sys::Stop;
use anyhow::Result;
use serde_json::json;
use std::ffi::OsString;

const SHOWN_DIFFERENCES: usize = 10;

#[derive(clap::Subcommand)]
pub enum Corpus {
    /// Check that each input gives the same edges, output, files and exit status rewound as in a new process
    Audit(Audit),
}

#[derive(clap::Args)]
pub struct Audit {
    /// Targets of the campaign [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<OsString>,
    #[command(flatten)]
    campaign: Existing,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    confinement: Confinement,
}

impl Corpus {
    pub(super) fn run(self) -> Result<Exit> {
        match self {
            Self::Audit(command) => command.run(),
        }
    }
}

impl Audit {
    fn run(self) -> Result<Exit> {
        let (stop, sandbox) = (Stop::on_signals()?, self.confinement.choose()?);
        let (mut all, mut exit) = (Vec::new(), Exit::Clean);
        for folder in campaign::named(&self.campaign.open()?, &self.names)? {
            let bar = text::bar("Comparing", folder.corpus_size()?);
            let audit = campaign::audit(&folder, sandbox, &stop, &|| bar.inc(1))?;
            bar.finish_and_clear();
            if !audit.differences.is_empty() {
                exit = Exit::Findings;
            }
            if self.json {
                let mut value = json!(audit);
                value["target"] = folder.name().into();
                all.push(value);
                continue;
            }
            text::print(&format!(
                "{}: {} of {} ran in a reused process. {} behaved as in a new one, {} did not, and {} vary by themselves",
                folder.name(),
                number(audit.reused),
                count(audit.entries, "input"),
                number(audit.reused - audit.varying - audit.differences.len()),
                number(audit.differences.len()),
                number(audit.varying),
            ))?;
            for difference in audit.differences.iter().take(SHOWN_DIFFERENCES) {
                text::print(&format!("  other {}: {}", difference.what, difference.input))?;
            }
        }
        if self.json {
            text::print_json(&all)?;
        }
        Ok(exit)
    }
}
