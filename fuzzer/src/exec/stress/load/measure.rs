//! Watches a server before, under and after a crowd.

use super::clients::{self, Served};
use crate::exec::stress::CommandRun;
use crate::model::{Crowd, Load};
use crate::sys::{Stop, process, resources};
use anyhow::{Result, bail, ensure};
use procfs::WithCurrentSystemInfo;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// How long the server may take to start, and to answer again after the crowd.
pub const SERVER_PATIENCE: Duration = Duration::from_secs(10);
/// How long the server may take to close the crowd's connections.
const SETTLING: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Serialize, Deserialize)]
pub struct LoadMeasurement {
    pub crowd: Crowd,
    pub connections: usize,
    #[serde(flatten)]
    pub served: Served,
    /// These two are measured before the crowd, at its height and after it.
    pub resident_bytes: [u64; 3],
    pub descriptors: [u64; 3],
    pub answers_again: bool,
}

/// Calls `run_server`, while another thread sends the crowd and then kills the server.
pub fn measure(load: &Load, crowd: Crowd, run_server: impl FnOnce() -> Result<CommandRun>) -> Result<CommandRun> {
    let ended = Stop::default();
    let (run, measurement) = std::thread::scope(|scope| {
        let visitor = scope.spawn(|| {
            let measurement = visit(load, crowd, &ended);
            while !ended.is_requested() {
                server().into_iter().for_each(|pid| process::signal(pid, libc::SIGKILL));
                ended.sleep(PAUSE);
            }
            measurement
        });
        let run = run_server();
        ended.now();
        (run, visitor.join().expect("a visit does not panic"))
    });
    let run = run?;
    if measurement.is_err() && !run.was_killed() {
        let complaint = run.complaint();
        bail!(
            "the server {} before it had answered. It has to stay in the foreground{}",
            complaint.how,
            complaint.quote()
        );
    }
    Ok(CommandRun { load: Some(measurement?), ..run })
}

fn server() -> Vec<i32> {
    process::descendants(std::process::id() as i32)
}

/// The resident bytes and the open descriptors of all of the server's processes.
fn holdings() -> [u64; 2] {
    let of = |process: procfs::process::Process| {
        Some([process.stat().ok()?.rss_bytes().get(), process.fd_count().ok()? as u64])
    };
    let all = server().into_iter().flat_map(procfs::process::Process::new).filter_map(of);
    all.fold([0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]])
}

fn visit(load: &Load, crowd: Crowd, ended: &Stop) -> Result<LoadMeasurement> {
    let within = |limit, happens: &mut dyn FnMut() -> bool| {
        let start = Instant::now();
        std::iter::repeat_with(happens)
            .take_while(|_| !ended.is_requested())
            .find(|&has| has || start.elapsed() > limit || !ended.sleep(PAUSE))
            == Some(true)
    };
    let mut address = None;
    within(SERVER_PATIENCE, &mut || {
        address = clients::listener(load.port);
        address.is_some()
    });
    let Some(address) = address else {
        bail!("the server did not listen on tcp:{} within {SERVER_PATIENCE:?}", load.port)
    };
    ensure!(
        within(SERVER_PATIENCE, &mut || clients::is_answered(address, &load.request)),
        "with no load at all, the server does not answer `{}`. Give it a --request that it does",
        load.request[..load.request.len().min(80)].escape_ascii()
    );
    let (connections, before) = (if crowd == Crowd::Calm { 0 } else { load.connections }, holdings());
    let (mut peak, gone) = (before, Stop::default());
    let served = std::thread::scope(|scope| {
        scope.spawn(|| {
            while gone.sleep(10 * PAUSE) {
                peak.iter_mut().zip(holdings()).for_each(|(peak, now)| *peak = now.max(*peak));
            }
        });
        // Raising the limit on open files does not affect the server, because it has started already.
        let served = resources::with_many_files(|| clients::send_crowd(address, &load.request, crowd, connections));
        gone.now();
        served
    })?;
    let answers_again = within(SERVER_PATIENCE, &mut || clients::is_answered(address, &load.request));
    within(SETTLING, &mut || holdings()[1] <= before[1]);
    let after = holdings();
    let [resident_bytes, descriptors] = [0, 1].map(|index| [before[index], peak[index], after[index]]);
    Ok(LoadMeasurement { crowd, connections, served, resident_bytes, descriptors, answers_again })
}
