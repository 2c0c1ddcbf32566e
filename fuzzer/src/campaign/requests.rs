//! Changes a campaign whether or not it is running: through its inbox.

use crate::store::{Campaign, Findings, InboxRequest, TargetFolder};
use anyhow::Result;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(5);

/// Returns false if the process that holds the campaign has not got to it yet. It stays in the inbox until then.
pub fn submit(campaign: &Campaign, folder: &TargetFolder, request: &InboxRequest) -> Result<bool> {
    let (file, start) = (folder.inbox().post(request)?, Instant::now());
    while file.exists() && start.elapsed() < PATIENCE {
        match campaign.try_take()? {
            // A campaign reads its whole corpus when it starts.
            Some(_lock) => carry_out(folder, &mut folder.findings()?, |_| {})?,
            None => std::thread::sleep(Duration::from_millis(20)),
        }
    }
    Ok(!file.exists())
}

/// For the process that holds the lock. `import` gets the name of each file that has been added to the corpus.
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
