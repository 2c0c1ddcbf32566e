//! The proxy's main loop, which takes turns with the engine.

use super::afl::AflServer;
use super::scratch::Scratch;
use super::{Config, traced};
use crate::abi::{self, batch, phase};
use crate::sys::shared::SharedMemory;
use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::sync::atomic::Ordering::Relaxed;

/// The proxy's `main`. It returns only with an error.
pub fn serve(config: &OsStr) -> Result<std::convert::Infallible> {
    let mut config: Config = serde_json::from_slice(config.as_encoded_bytes())?;
    let shared = SharedMemory::inherit(config.program.shared_descriptor.context("there is no shared memory")?)?;
    let header = &shared.header;
    header.runtime_version.store(abi::VERSION, Relaxed);
    let (scratch, mut template) = (Scratch::new(&config.program.scratch), None);
    // The engine needs the number of edges before the first batch, and only AFL++'s fork server knows it.
    let mut afl = config.has_afl_server.then(|| AflServer::start(&mut config, &shared)).transpose()?;
    loop {
        header.phase.store(phase::IDLE, Relaxed);
        shared.give_back_and_wait();
        if config.has_afl_server && header.batch.load(Relaxed) & batch::CAPTURE == 0 {
            header.phase.store(phase::STARTING, Relaxed);
            let mut server = afl.take().map_or_else(|| AflServer::start(&mut config, &shared), Ok)?;
            afl = server.run_turn(&shared, &mut config.files, &scratch)?.then_some(server);
        } else {
            // The tracer kills every other process after its run, so AFL++'s fork server cannot outlive that.
            afl = None;
            traced::run_turn(&shared, &mut config, &scratch, &mut template)?;
        }
    }
}
