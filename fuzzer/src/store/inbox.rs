//! Requests to change a target's findings or corpus, left for whichever process holds the campaign's lock.

use super::files::{names, read_json, write_json};
use crate::model::Evidence;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::SystemTime;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InboxRequest {
    Mark {
        id: String,
        is_known: bool,
        note: Option<String>,
    },
    Minimized {
        id: String,
        evidence: Box<Evidence>,
    },
    Found(Box<Evidence>),
    /// The names of files that have been added to the corpus folder, and should now be run.
    Imported(Vec<String>),
}

pub struct Inbox(pub(super) PathBuf);

impl Inbox {
    /// Adds a request to the inbox. Returns its file, which exists until the request has been carried out.
    pub fn post(&self, request: &InboxRequest) -> Result<PathBuf> {
        let time = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let path = self.0.join(format!("{time:020}-{}.json", std::process::id()));
        write_json(&path, request).map(|()| path)
    }

    /// Carries out and removes every request, oldest first. A damaged request is renamed and skipped.
    pub fn drain(&self, mut carry_out: impl FnMut(InboxRequest) -> Result<()>) -> Result<()> {
        let paths = names(&self.0)?.into_iter().map(|name| self.0.join(name));
        for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "json")) {
            match read_json(&path) {
                Ok(request) => carry_out(request).and_then(|()| Ok(std::fs::remove_file(&path)?))?,
                Err(error) if error.is::<serde_json::Error>() => {
                    std::fs::rename(&path, path.with_extension("damaged"))?
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
