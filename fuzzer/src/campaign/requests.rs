//! Changes a campaign through its inbox, which works whether or not the campaign is running.

use crate::store::{Campaign, Findings, InboxRequest, TargetFolder};
use anyhow::Result;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(5);

/// Posts a request, and carries it out here if no other process holds the lock. Returns false if the running campaign
/// has not carried it out within `PATIENCE`. The request then stays in the inbox.
pub fn submit(campaign: &Campaign, folder: &TargetFolder, request: &InboxRequest) -> Result<bool> {
    let (file, start) = (folder.inbox().post(request)?, Instant::now());
    while file.exists() && start.elapsed() < PATIENCE {
        match campaign.try_take()? {
            // Imported inputs need no action here, because a campaign reads its whole corpus when it starts.
            Some(_lock) => carry_out(folder, &mut folder.findings()?, |_| {})?,
            None => std::thread::sleep(Duration::from_millis(20)),
        }
    }
    Ok(!file.exists())
}

/// Carries out the requests in the inbox. The caller has to hold the lock. `import` is called with the name of each
/// file that has been added to the corpus.
pub(super) fn carry_out(folder: &TargetFolder, findings: &mut Findings, mut import: impl FnMut(&str)) -> Result<()> {
    folder.inbox().drain(|request| match request {
        InboxRequest::Mark { id, is_known, note } => findings.mark(&id, is_known, note),
        InboxRequest::Minimized { id, evidence } => findings.finish(&id, Some(*evidence), true),
        InboxRequest::Found(evidence) => findings.record(*evidence).and_then(|_| findings.flush()),
        InboxRequest::Imported(names) => {
            names.iter().for_each(|name| import(name));
            Ok(())
        }
    })
}
