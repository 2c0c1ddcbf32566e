//! Owns a supervisor, and with it the target's processes and their output.

use super::output::Output;
use crate::abi::INPUT_NAME;
use crate::exec::Launch;
use crate::exec::backend::Backend;
use crate::exec::delivery::{Delivery, terminal};
use crate::exec::sandbox::{self, WORK};
use crate::model::{Feed, Variant};
use crate::sys::process;
use crate::sys::shared::SharedMemory;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::Child;

/// This many bytes are kept from each end of a long output.
const KEPT_OUTPUT: usize = 32 << 10;
/// The same, for standard output that is to be compared with a reference's.
const KEPT_ANSWER: usize = 8 << 20;

pub struct Process {
    supervisor: Child,
    scratch: PathBuf,
    /// Standard error, and standard output too unless that is kept separately.
    output: Output,
    /// Standard output, if it is an answer or a terminal's screen.
    separate_output: Option<Output>,
    feed: Feed,
    pub delivery: Delivery,
}

impl Process {
    pub fn spawn(launch: &Launch, variant: Variant, backend: &dyn Backend, shared: &SharedMemory) -> Result<Self> {
        let (scratch, feed) = (launch.sandbox.scratch_folder()?, launch.spec.feed.clone());
        let (delivery, (output, writer)) = (Delivery::new(&feed, &scratch.join(WORK))?, Output::pipe(KEPT_OUTPUT)?);
        let (separate_output, standard_output) = match delivery.terminal() {
            Some(terminal) => {
                (Some(Output::of(terminal.keyboard.try_clone()?, KEPT_OUTPUT)), terminal.line.try_clone()?.into())
            }
            None if launch.answers => Output::pipe(KEPT_ANSWER).map(|(answer, writer)| (Some(answer), writer))?,
            None => (None, writer.try_clone()?),
        };
        let mut command = sandbox::supervisor_command();
        let program = launch.invocation(variant, backend, shared.pass_to(&mut command), &scratch)?;
        shared.paths.write(0, &launch.runtime_paths(variant, &program)?);
        command.arg(serde_json::to_string(&backend.server(program)?)?).stdout(standard_output).stderr(writer);
        let supervisor = command.spawn().context("cannot start the target's sandbox")?;
        Ok(Self { supervisor, scratch, output, separate_output, feed, delivery })
    }

    /// See [`Delivery::begin_turn`].
    pub fn begin_delivery(&mut self, input: &[u8], rewinds: bool, records: bool) -> Result<()> {
        self.delivery.begin_turn(&self.feed, input, self.supervisor.id() as i32, rewinds, records)
    }

    /// The server's exit status, once it has ended.
    pub fn exit_status(&mut self) -> Option<i32> {
        self.supervisor.try_wait().ok()?.map(|status| status.code().unwrap_or(128 + libc::SIGKILL))
    }

    pub fn server(&self) -> Option<i32> {
        // Without a PID namespace the supervisor also inherits orphans, but those come later in the list.
        process::children(self.supervisor.id() as i32).first().copied()
    }

    /// The process that runs inputs, which is the server's latest child that leads a group.
    pub fn runner(&self) -> Option<i32> {
        let mut leaders =
            process::children(self.server()?).into_iter().filter(|&pid| process::group_leader(pid) == Some(pid));
        leaders.next_back()
    }

    /// The engine's path for a file that the target knows by this path.
    pub fn reach(&self, path: &Path) -> PathBuf {
        let inside = self.scratch.join(WORK).join(path);
        Path::new(&format!("/proc/{}/root", self.supervisor.id())).join(inside.strip_prefix("/").unwrap_or(&inside))
    }

    /// Reads what the target has printed, so that it never waits for room. Returns how many bytes there were.
    pub fn collect_output(&mut self) -> usize {
        [&mut self.output].into_iter().chain(&mut self.separate_output).map(Output::collect).sum()
    }

    /// Returns all that the target has printed since the last call, and then its answer, if it gives answers.
    pub fn take_output_and_answer(&mut self) -> (Vec<u8>, Vec<u8>) {
        let (output, separate) =
            (self.output.take(), self.separate_output.as_mut().map(Output::take).unwrap_or_default());
        match self.delivery.terminal() {
            Some(_) => ([&output, terminal::plain_text(&separate).as_bytes()].concat(), Vec::new()),
            None => (output, self.without_input_path(separate)),
        }
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        self.take_output_and_answer().0
    }

    /// Puts `@@` in place of the input file's path, which differs between two programs whose answers are compared.
    fn without_input_path(&self, mut answer: Vec<u8>) -> Vec<u8> {
        let path = self.scratch.join(INPUT_NAME);
        let (path, mut replaced, mut from) = (path.as_os_str().as_encoded_bytes(), Vec::new(), 0);
        for at in memchr::memmem::find_iter(&answer, path) {
            replaced.extend([&answer[from..at], b"@@"].concat());
            from = at + path.len();
        }
        answer.splice(..from, replaced);
        answer
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Closing the supervisor's standard input makes it end every process below it. It cannot while it is suspended.
        drop(self.supervisor.stdin.take());
        if self.exit_status().is_none() {
            process::signal(self.supervisor.id() as i32, libc::SIGCONT);
        }
        let _ = self.supervisor.wait();
    }
}
