//! Owns a supervisor, and with it the target's processes and their output.

use super::Launch;
use super::output::Output;
use super::sandbox::{self, WORK};
use super::session::Peer;
use super::terminal::Terminal;
use crate::model::{Endpoint, Variant};
use crate::sys::process;
use crate::sys::shared::SharedMemory;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::process::Child;

/// Of a long output, this much is kept from each end.
const KEPT_OUTPUT: usize = 32 << 10;
const KEPT_ANSWER: usize = 8 << 20;

pub struct Process {
    supervisor: Child,
    scratch: PathBuf,
    output: Output,
    /// Standard output, where that is an answer or a screen.
    apart: Option<Output>,
    pub terminal: Option<Terminal>,
    /// From its first conversation over real sockets on.
    pub peer: Option<Peer>,
}

impl Process {
    pub fn spawn(launch: &Launch, variant: Variant, shared: &SharedMemory) -> Result<Self> {
        let (output, writer) = Output::pipe(KEPT_OUTPUT)?;
        let terminal =
            launch.spec.feed.terminal.then(Terminal::new).transpose().context("cannot open a pseudo-terminal")?;
        let (apart, standard_output) = match &terminal {
            Some(terminal) => {
                (Some(Output::of(terminal.keyboard.try_clone()?, KEPT_OUTPUT)), terminal.line.try_clone()?.into())
            }
            None if launch.answers => Output::pipe(KEPT_ANSWER).map(|(apart, writer)| (Some(apart), writer))?,
            None => (None, writer.try_clone()?),
        };
        let mut command = sandbox::supervisor_command();
        let (mut plan, paths) =
            launch.plan(variant, shared.pass_to(&mut command), &launch.sandbox.scratch_folder()?)?;
        if launch.is_foreign() {
            plan = super::external::stand_in(plan, launch, variant)?;
        }
        shared.paths.write(0, &paths);
        command.arg(serde_json::to_string(&plan)?).stdout(standard_output).stderr(writer);
        let supervisor = command.spawn().context("cannot start the target's sandbox")?;
        Ok(Self { supervisor, scratch: plan.scratch.to_path_buf(), output, apart, terminal, peer: None })
    }

    pub fn begin_conversation(&mut self, endpoint: &Endpoint, input: &[u8], is_recorded: bool) -> Result<()> {
        let new = || Peer::new(endpoint, self.supervisor.id() as i32, self.scratch.join(WORK));
        let peer = self.peer.take().map_or_else(new, Ok)?;
        self.peer.insert(peer).begin(input, is_recorded);
        Ok(())
    }

    /// The fork server's exit status, once it has ended.
    pub fn exit_status(&mut self) -> Option<i32> {
        self.supervisor.try_wait().ok()?.map(|status| status.code().unwrap_or(128 + libc::SIGKILL))
    }

    pub fn server(&self) -> Option<i32> {
        // Without a process list of its own, the supervisor also inherits orphans, which come later.
        process::children(self.supervisor.id() as i32).first().copied()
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
        Path::new(&format!("/proc/{}/root", self.supervisor.id())).join(inside.strip_prefix("/").unwrap_or(&inside))
    }

    /// Returns how much there was.
    pub fn collect_output(&mut self) -> usize {
        [&mut self.output].into_iter().chain(&mut self.apart).map(Output::collect).sum()
    }

    /// With the answer, if there is one, in which the input file's path is `@@` again.
    pub fn take_output_and_answer(&mut self) -> (Vec<u8>, Vec<u8>) {
        let (output, mut apart) = (self.output.take(), self.apart.as_mut().map(Output::take).unwrap_or_default());
        if self.terminal.is_some() {
            let moves = regex_lite::Regex::new(r"(\x1b\[[0-9;?]*[Hd]|\r|\n)+").expect("the pattern is valid");
            let others = regex_lite::Regex::new(r"\x1b(\[[0-9;?>]*[ -/]*[@-~]|[()].|.)").expect("the pattern is valid");
            let screen = String::from_utf8_lossy(&apart);
            return (
                [&output, others.replace_all(&moves.replace_all(&screen, "\n"), "").as_bytes()].concat(),
                Vec::new(),
            );
        }
        let stem = self.scratch.join(crate::abi::INPUT_NAME);
        let (stem, mut answer, mut from) = (stem.as_os_str().as_encoded_bytes(), Vec::new(), 0);
        for at in memchr::memmem::find_iter(&apart, stem) {
            answer.extend([&apart[from..at], b"@@"].concat());
            from = at + stem.len();
        }
        apart.splice(..from, answer);
        (output, apart)
    }

    pub fn take_output(&mut self) -> Vec<u8> {
        self.take_output_and_answer().0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Closing its standard input makes the supervisor end everything below it. Something may have suspended it.
        drop(self.supervisor.stdin.take());
        if self.exit_status().is_none() {
            process::signal(self.supervisor.id() as i32, libc::SIGCONT);
        }
        let _ = self.supervisor.wait();
    }
}
