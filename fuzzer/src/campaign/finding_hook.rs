//! Runs the user's command once for each new bug.

use super::fuzzing::{Fuzzing, TICK};
use super::listing::Listed;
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

/// Minimising replaces a finding's input, so the command waits this long for that.
const MINIMIZING: Duration = Duration::from_secs(30);
const LIMIT: Duration = Duration::from_secs(60);
const QUOTED_BYTES: u64 = 300;

/// It is on the disk, so a later run makes up for one that is killed first. Its contents tell it from another node's.
pub(super) fn queue(folder: &TargetFolder, id: &str) -> Result<()> {
    store::write_durably(&folder.unannounced_folder().join(id), &rand::random::<[u8; 16]>(), 0o666)
}

/// Its output would draw on the dashboard, so that is kept for the error.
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

impl Fuzzing {
    /// Of the nodes that have found it, the first to say so in the store tells. While that is down, each does.
    fn is_mine(&self, finding: &Finding, store: &Remote) -> bool {
        let when = if finding.state == State::Regressed { &self.launch.spec.build } else { "first" };
        let token = std::fs::read(self.folder.unannounced_folder().join(&finding.id)).unwrap_or_default();
        store.within(&self.folder.name()).claim(&format!("announced/{}.{when}", finding.id), token).unwrap_or(true)
    }

    /// Until nothing more can be queued, which is when it is `done`.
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
