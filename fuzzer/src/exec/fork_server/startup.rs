//! Starts a target's executors, and makes the trial runs that decide how they are set up.

use super::client::ForkServer;
use crate::abi::WARM_UP_INPUT;
use crate::exec::{Advice, Capability, Detail, Executor, Launch, Options};
use crate::model::Variant;
use crate::sys::Stop;
use anyhow::{Result, ensure};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A harness's first call may take this long, in case the call includes its set-up.
const FIRST_CALL_LIMIT: Duration = Duration::from_secs(10);
/// A first call that is quicker than this is not worth making in advance.
const SLOW_FIRST_CALL: Duration = Duration::from_millis(100);

pub fn start_one(launch: &Arc<Launch>, variant: Variant, stop: &Stop) -> Result<Box<dyn Executor>> {
    let mut executor = ForkServer::new(launch, variant, stop)?;
    executor.start()?;
    Ok(Box::new(executor))
}

/// Returns the fast variant and then the twin.
pub fn start_both(launch: &Arc<Launch>, stop: &Stop) -> Result<[Box<dyn Executor>; 2]> {
    Ok(start_variants(launch, stop)?.map(|executor| Box::new(executor) as _))
}

/// Like [`start_both`], but for the search over faults.
///
/// A fault finds its call in the twin only if a new runner makes the same calls as an old one. So each new runner of a
/// harness first makes one call, in which the harness does whatever it does only once.
pub fn start_both_for_faults(launch: &Arc<Launch>, stop: &Stop) -> Result<[Box<dyn Executor>; 2]> {
    let [mut fast, mut twin] = start_variants(launch, stop)?;
    ensure!(
        fast.has(Capability::Faults),
        "faults cannot be injected into {}, because it is linked statically. Rebuild it, without -static",
        launch.spec.origin.display()
    );
    let options = Options::within(launch.spec.limits.timeout()).fresh();
    let is_harmless = |executor: &mut dyn Executor| -> Result<bool> {
        Ok(executor.run_inputs([WARM_UP_INPUT], &options)?.incidents.is_empty() && !executor.has_left_files())
    };
    let warms_up = fast.has(Capability::Persistent) && is_harmless(&mut fast)? && is_harmless(&mut twin)?;
    Ok([fast, twin].map(|mut executor| {
        (executor.runner.warms_up, executor.faults.stays_armed) = (warms_up, true);
        Box::new(executor) as _
    }))
}

fn start_variants(launch: &Arc<Launch>, stop: &Stop) -> Result<[ForkServer; 2]> {
    let mut fast = ForkServer::new(launch, Variant::Fast, stop)?;
    let mut twin = ForkServer::new(launch, Variant::Twin, stop)?;
    // The twin is slow to start, so it does that while the fast variant is tried out.
    twin.server.spawn()?;
    fast.start()?;
    if fast.has(Capability::Persistent) {
        if sets_up_on_first_call(launch, &mut fast)? {
            twin.server.spawn_warm()?;
            fast.server.spawn_warm()?;
            fast.start()?;
        }
        fast.runner.retire();
    }
    check_session(launch, &mut fast)?;
    brief_twin(launch, &mut fast, &mut twin)?;
    twin.start()?;
    Ok([fast, twin])
}

/// Some harnesses set themselves up on their first call. That call is then made once, before any runner is forked.
fn sets_up_on_first_call(launch: &Launch, fast: &mut dyn Executor) -> Result<bool> {
    let timeout = FIRST_CALL_LIMIT.max(launch.spec.limits.timeout());
    let mut time = || -> Result<Option<Duration>> {
        let start = Instant::now();
        let results = fast.run_inputs([WARM_UP_INPUT], &Options::within(timeout))?;
        Ok(results.incidents.is_empty().then(|| start.elapsed()))
    };
    let Some(first) = time()?.filter(|&first| first > SLOW_FIRST_CALL) else { return Ok(false) };
    Ok(time()?.is_some_and(|second| second < first / 10))
}

/// Fails if the target is meant to listen or to connect, and does not do so for an empty input.
fn check_session(launch: &Launch, fast: &mut ForkServer) -> Result<()> {
    if launch.spec.feed.endpoint.is_none() {
        return Ok(());
    }
    let options = Options::within(launch.spec.limits.timeout()).detail(Detail::Evidence);
    let results = (fast as &mut dyn Executor).run_inputs([&[][..]], &options)?;
    // A run that took the server down with it has left no session to ask.
    let session = fast.server.process().ok().and_then(|process| process.delivery.session());
    session.map_or(Ok(()), |session| session.check_connected(&launch.spec, &results))
}

/// Tells the twin what the fast variant has shown: whether the target leaves files, and which plug-ins it loads. The
/// plug-ins are copied into the build, so that the twin loads their twins. Returns whether there were any plug-ins.
pub fn brief_twin(launch: &Launch, fast: &mut dyn Executor, twin: &mut dyn Executor) -> Result<bool> {
    let (discoveries, mut has_new) = (fast.take_discoveries(), false);
    if let Some(advice) = discoveries.file_handling {
        twin.advise(advice);
    }
    for (name, path) in discoveries.plugins {
        if launch.build.add_plugin(&name, &path)? {
            twin.advise(Advice::Reload);
            has_new = true;
        }
    }
    Ok(has_new)
}
