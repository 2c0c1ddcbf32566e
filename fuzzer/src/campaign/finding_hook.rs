//! Runs the user's `--on-finding` command once for each new bug.

use super::listing::Listed;
use super::running_target::{RunningTarget, TICK};
use crate::model::{Finding, State};
use crate::store::{self, TargetFolder};
use crate::sync::Remote;
use crate::sys::{Stop, process};
use anyhow::{Context, Result, bail, ensure};
use std::collections::{HashMap, HashSet};
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

/// The command is delayed by up to this long, so that it gets the finding's minimised input.
const MINIMIZING: Duration = Duration::from_secs(30);
const LIMIT: Duration = Duration::from_secs(60);
const QUOTED_BYTES: u64 = 300;

/// Queues a finding for the command. The queue is on the disk, so that a later run catches up if this run is killed.
/// The file holds a random token, with which this node claims the finding in a farm's store.
pub(super) fn queue(folder: &TargetFolder, id: &str) -> Result<()> {
    store::write_durably(&folder.unannounced_folder().join(id), &rand::random::<[u8; 16]>(), 0o666)
}

/// Runs the command on one finding. The command's output would spoil the dashboard, so it is captured and shown only if
/// the command fails.
fn run(command: &str, listed: &Listed, stop: &Stop) -> Result<()> {
    let (mut input, mut output) = (tempfile::tempfile()?, tempfile::tempfile()?);
    writeln!(input, "{}", listed.json()).and_then(|()| input.rewind())?;
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(input).stdout(output.try_clone()?).stderr(output.try_clone()?).process_group(0);
    let (mut child, start) = (shell.spawn().context("cannot run sh")?, Instant::now());
    while child.try_wait()?.is_none() {
        if start.elapsed() > LIMIT || stop.is_signalled() {
            process::signal(-(child.id() as i32), libc::SIGKILL);
            child.wait()?;
            bail!("it was stopped, by a signal or after a minute");
        }
        std::thread::sleep(TICK);
    }
    let (status, mut said) = (child.wait()?, Vec::new());
    output.rewind().and_then(|()| output.take(QUOTED_BYTES).read_to_end(&mut said))?;
    ensure!(status.success(), "{status}: {}", String::from_utf8_lossy(&said).trim_end());
    Ok(())
}

impl RunningTarget {
    /// Whether this node should run the command for a finding. In a farm, only the first node to claim the finding in
    /// the store does. While the store is down, every node does.
    fn is_mine(&self, finding: &Finding, store: &Remote) -> bool {
        let when = if finding.state == State::Regressed { &self.launch.spec.build } else { "first" };
        let token = std::fs::read(self.folder.unannounced_folder().join(&finding.id)).unwrap_or_default();
        store.within(&self.folder.name()).claim(&format!("announced/{}.{when}", finding.id), token).unwrap_or(true)
    }

    /// Runs the command for each queued finding. Returns after `done` is requested, which means that nothing more will
    /// be queued.
    pub fn run_finding_hook(&self, command: &str, store: Option<&Remote>, [done, stop]: [&Stop; 2]) -> Result<()> {
        let (folder, mut queued, mut failed) = (self.folder.unannounced_folder(), HashMap::new(), HashSet::new());
        loop {
            let is_last = !done.sleep(5 * TICK);
            for id in store::names(&folder)?.into_iter().take_while(|_| !stop.is_signalled()) {
                let (findings, since) =
                    (self.recorder.findings(), *queued.entry(id.clone()).or_insert_with(Instant::now));
                let Some(listed) =
                    findings.get(&id.to_string_lossy()).map(|finding| Listed::new(&self.folder, &findings, finding))
                else {
                    continue;
                };
                drop(findings);
                if failed.contains(&id) || !(listed.finding.minimized || is_last || since.elapsed() > MINIMIZING) {
                    continue;
                }
                let is_mine = store.is_none_or(|store| self.is_mine(&listed.finding, store));
                match if is_mine { run(command, &listed, stop) } else { Ok(()) } {
                    Err(_) if stop.is_signalled() => break,
                    Err(error) => {
                        self.recorder.note(format!(
                            "--on-finding failed for {}, which the next run tries again: {error:#}",
                            listed.finding.id
                        ));
                        failed.insert(id);
                    }
                    Ok(()) => {
                        queued.remove(&id);
                        std::fs::remove_file(folder.join(id))?;
                    }
                }
            }
            if is_last {
                return Ok(());
            }
        }
    }
}
