//! What one server process's sessions need from the engine. In a rewound run the runtime simulates the sockets, and the
//! engine has nothing to do. In any other run a [`Peer`] talks to the target over real sockets.

use super::Peer;
use crate::abi::Shared;
use crate::exec::{Delivered, Ending, Results};
use crate::model::{Endpoint, TargetSpec};
use anyhow::{Result, bail};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

pub struct Session {
    endpoint: Endpoint,
    working_folder: PathBuf,
    /// This is made for the first run over real sockets.
    peer: Option<Peer>,
    /// The current turn is over real sockets.
    is_on_sockets: bool,
    /// The simulated sockets were not enough for the next input, so it has to run again over real ones.
    needs_sockets: bool,
}

impl Session {
    pub fn new(endpoint: &Endpoint, working_folder: &Path) -> Self {
        let (endpoint, working_folder) = (endpoint.clone(), working_folder.into());
        Self { endpoint, working_folder, peer: None, is_on_sockets: false, needs_sockets: false }
    }

    pub fn needs_sockets(&self) -> bool {
        self.needs_sockets
    }

    pub fn is_on_sockets(&self) -> bool {
        self.is_on_sockets
    }

    fn active_peer(&self) -> Option<&Peer> {
        self.peer.as_ref().filter(|_| self.is_on_sockets)
    }

    pub fn is_delayed(&self) -> bool {
        self.active_peer().is_some_and(Peer::is_delayed)
    }

    pub fn awaits_connection(&self) -> bool {
        self.active_peer().is_some_and(|peer| !peer.has_connected())
    }

    /// Begins a run over real sockets.
    pub fn begin(&mut self, input: &[u8], insider: i32, records: bool) -> Result<()> {
        let new = || Peer::new(&self.endpoint, insider, self.working_folder.clone());
        let peer = self.peer.take().map_or_else(new, Ok)?;
        self.peer.insert(peer).begin(input, records);
        self.is_on_sockets = true;
        Ok(())
    }

    pub fn step(&mut self, runner: i32, shared: &Shared) -> Delivered {
        let Some(peer) = &mut self.peer else { return Delivered::Nothing };
        // The comparisons of the target's set-up would fill the log before the first message has been sent.
        if !peer.has_spoken() {
            shared.header.comparison_count.store(0, Relaxed);
        }
        peer.step(runner, |transition| shared.counters.set(transition, 1))
    }

    pub fn end_turn(&mut self, has_escaped: bool, results: &mut Results) {
        self.needs_sockets = has_escaped;
        if let (true, Some(peer)) = (std::mem::take(&mut self.is_on_sockets), &mut self.peer) {
            results.conversation = peer.take_transcript();
        }
    }

    /// Fails with an explanation unless the target listened or connected in the last run, whose results these are.
    pub fn check_connected(&self, spec: &TargetSpec, results: &Results) -> Result<()> {
        let (endpoint, ending) = (&self.endpoint, results.outcomes[0].ending);
        // A server that goes into the background may be reached just before its first process exits.
        let has_left = !endpoint.is_client && ending == Ending::Exited(0) && !endpoint.is_datagram();
        if self.peer.as_ref().is_none_or(|peer| peer.has_connected() && (!has_left || peer.has_hung_up())) {
            return Ok(());
        }
        let what =
            format!("{} {}", if endpoint.is_client { "call 127.0.0.1 on" } else { "listen on" }, endpoint.address);
        let why = match ending {
            Ending::Exited(0) if !endpoint.is_client => {
                "it exited. A server has to be told to stay in the foreground".into()
            }
            Ending::Exited(status) if !endpoint.is_client && nix::unistd::geteuid().is_root() => {
                format!(
                    "it exited with status {status}. If it tries to give up being root, run Squall as an ordinary user"
                )
            }
            Ending::Exited(status) => format!("it exited with status {status}"),
            Ending::Returned | Ending::TimedOut => {
                format!("it had not after {:?}. Check the address, or give a longer --timeout", spec.limits.timeout())
            }
            _ => format!("it crashed\n{}", results.report(0)),
        };
        let output = String::from_utf8_lossy(&results.output);
        bail!("{} does not {what}: {why}\n{}", spec.origin.display(), output.trim_end())
    }
}
