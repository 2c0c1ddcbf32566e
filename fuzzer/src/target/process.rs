//! Owns a keeper, and with it the target's processes and their output.

use super::Launch;
use super::sandbox::{self, WORK};
use crate::model::Variant;
use crate::sys::process;
use crate::sys::shared::SharedMemory;
use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::io::{PipeReader, Read};
use std::path::{Path, PathBuf};
use std::process::Child;

/// Of a long output, this much is kept from each end.
const KEPT_OUTPUT: usize = 32 << 10;
const PIPE_SIZE: usize = 1 << 20;

pub struct Process {
    keeper: Child,
    scratch: PathBuf,
    pipe: PipeReader,
    output: Vec<u8>,
    skipped: usize,
}

impl Process {
    pub fn spawn(launch: &Launch, variant: Variant, shared: &SharedMemory) -> Result<Self> {
        let (pipe, writer) = std::io::pipe()?;
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let _ = fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(PIPE_SIZE as i32 / 4));
        let mut command = sandbox::keeper_command();
        let (mut plan, paths) =
            launch.plan(variant, shared.pass_to(&mut command), &launch.sandbox.scratch_folder()?)?;
        if launch.is_foreign() {
            plan = super::foreign::stand_in(plan, launch)?;
        }
        shared.paths.write(0, &paths);
        command.arg(serde_json::to_string(&plan)?).stdout(writer.try_clone()?).stderr(writer);
        let keeper = command.spawn().context("cannot start the target's sandbox")?;
        Ok(Self { keeper, scratch: plan.scratch.to_path_buf(), pipe, output: Vec::new(), skipped: 0 })
    }

    /// The fork server's exit status, once it has ended.
    pub fn exit_status(&mut self) -> Option<i32> {
        self.keeper.try_wait().ok()?.map(|status| status.code().unwrap_or(128 + libc::SIGKILL))
    }

    pub fn server(&self) -> Option<i32> {
        // Without a process list of its own, the keeper also inherits orphans, which come later.
        process::children(self.keeper.id() as i32).first().copied()
    }

    /// The process that runs inputs: the server's latest child that leads a group.
    pub fn runner(&self) -> Option<i32> {
        let mut leaders =
            process::children(self.server()?).into_iter().filter(|&pid| process::group_leader(pid) == Some(pid));
        leaders.next_back()
    }

    /// Where the engine finds a file that the target knows by this path.
    pub fn reach(&self, path: &Path) -> PathBuf {
        let inside = self.scratch.join(WORK).join(path);
        Path::new(&format!("/proc/{}/root", self.keeper.id())).join(inside.strip_prefix("/").unwrap_or(&inside))
    }

    pub fn collect_output(&mut self) {
        let _ = (&mut self.pipe).take(PIPE_SIZE as u64).read_to_end(&mut self.output);
        let excess = self.output.len().saturating_sub(2 * KEPT_OUTPUT);
        if excess > 0 {
            self.output.drain(KEPT_OUTPUT..KEPT_OUTPUT + excess);
            self.skipped += excess;
        }
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        self.collect_output();
        if self.skipped > 0 {
            let gap = format!("\n[{} bytes left out]\n", std::mem::take(&mut self.skipped));
            self.output.splice(KEPT_OUTPUT..KEPT_OUTPUT, gap.bytes());
        }
        std::mem::take(&mut self.output)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Closing its standard input makes the keeper end everything below it. Something may have suspended it.
        drop(self.keeper.stdin.take());
        if self.exit_status().is_none() {
            process::signal(self.keeper.id() as i32, libc::SIGCONT);
        }
        let _ = self.keeper.wait();
    }
}
