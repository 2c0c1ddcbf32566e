//! Runs a finding of `stress` again, for `squall replay`.

use crate::exec::Sandbox;
use crate::exec::stress::data;
use crate::model::{Case, Finding, Trial};
use crate::store::TargetFolder;
use crate::stress::StressWorker;
use crate::sys::Stop;
use crate::triage::Replayed;
use anyhow::Result;

/// Runs on the campaign's copy of the data. If the user gives a `command`, that runs instead, on the data as it is now.
/// The state that a power loss leaves is copied to the folder that `state` makes.
pub fn replay(
    folder: &TargetFolder,
    (case, finding): (&Case, &Finding),
    command: &[std::ffi::OsString],
    (tier, stop): (Sandbox, &Stop),
    state: Option<&mut dyn FnMut() -> Result<std::path::PathBuf>>,
) -> Result<Replayed> {
    let (mut stress, fresh) = (case.stress.as_deref().cloned().unwrap_or_default(), tempfile::tempdir()?);
    let mut copy = folder.data_folder().join(&stress.copy);
    if let [program, arguments @ ..] = command {
        stress.command[0] = program.clone().into();
        if !arguments.is_empty() {
            stress.command = command.iter().cloned().map(Into::into).collect();
        }
        let input = std::fs::read(copy.join(data::INPUT)).unwrap_or_default();
        copy = fresh.path().join(data::copy(&stress.data, &input, fresh.path(), &mut Vec::new())?);
    }
    let mut worker = StressWorker::start(&stress, &copy, tier, stop)?;
    let is_power = matches!(stress.trial, Trial::Power(_));
    let replayed = worker.replay(Case { stress: Some(stress.into()), ..case.clone() }, finding)?;
    if let Some(make) = state.filter(|_| is_power && replayed.same.is_some()) {
        worker.take_out(&make()?)?;
    }
    Ok(replayed)
}
