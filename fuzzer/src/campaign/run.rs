//! Runs one `squall run`: starts its threads, decides when they stop, and waits for them.

use super::core_allocator::{CoreAllocator, SLICE};
use super::metrics;
use super::running_target::{RunningTarget, TICK};
use super::setup::{Prepared, TargetRequest};
use super::watcher::Watcher;
use crate::engine::Budget;
use crate::exec::Sandbox;
use crate::model::{Finding, Progress, Remark};
use crate::store::{self, Campaign, TargetFolder};
use crate::sync::Remote;
use crate::sys::{Stop, Stopped, resources};
use anyhow::{Result, ensure};
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

/// After a stop is requested, confirming and minimising get this long to finish. After a signal, the last upload to a
/// farm's store gets this long too.
const GRACE: Duration = Duration::from_secs(3);
const METRICS_INTERVAL: Duration = Duration::from_secs(2);

/// Decides whether a finding that was seen in this run ends the run. The second argument says whether the finding is
/// new.
type Counts = dyn Fn(&Finding, bool) -> bool;

pub struct RunOptions {
    pub requests: Vec<TargetRequest>,
    pub extras: Extras,
    pub sandbox: Sandbox,
    pub workers: usize,
    pub time: Option<Duration>,
    pub runs: Option<u64>,
    pub until_finding: Option<Box<Counts>>,
    pub rng_seed: u64,
}

#[derive(Default)]
pub struct Extras {
    /// The findings to mark as known: each id, or a prefix of it, with a note.
    pub known: BTreeMap<String, String>,
    /// An older build of the target, for a run with only one target.
    pub baseline: Option<PathBuf>,
    /// The output folder of the AFL++ instances to exchange inputs with, for a run with only one target.
    pub afl_sync: Option<PathBuf>,
    pub until_plateau: Option<Duration>,
    /// The shell command to run for each new bug.
    pub on_finding: Option<String>,
    /// The file for the metrics, if not `metrics.prom` in the campaign folder.
    pub metrics: Option<PathBuf>,
    pub store: Option<Remote>,
    /// Whether it is an error if the last results cannot be uploaded to the store.
    pub must_deliver: bool,
}

pub enum Event<'a> {
    Started(&'a Progress),
    /// The latest statistics. This event comes many times a second.
    Progress(&'a Progress),
    Ended(&'a Progress),
    Note(&'a str),
    Remark(&'a Remark),
    Finding(&'a Finding),
    Fixed(&'a Finding),
    /// A finding that the baseline has too.
    Old(&'a Finding),
}

/// Fuzzes the requested targets, and returns their folders. `tell` is called with each event and the name of its
/// target.
pub fn run(
    campaign: &Campaign,
    options: &RunOptions,
    stop: &Stop,
    tell: &mut dyn FnMut(&str, Event),
) -> Result<Vec<TargetFolder>> {
    let mut notes = Vec::new();
    campaign.repair(&mut notes)?;
    notes.drain(..).for_each(|note| tell("", Event::Note(&note)));
    let prepared = options.requests.iter().map(|request| request.prepare(campaign, options.sandbox, &mut notes));
    let result = prepared.collect::<Result<Vec<_>>>().and_then(|prepared| {
        let prepared: Vec<_> = prepared.into_iter().flatten().collect();
        let names: HashSet<_> = prepared.iter().map(|target| target.folder.file_name()).collect();
        ensure!(
            names.len() == prepared.len(),
            "two targets have programs of the same name. Rename one, or run them apart with -C"
        );
        ensure!(
            options.extras.baseline.is_none() && options.extras.afl_sync.is_none() || prepared.len() == 1,
            "--baseline and --sync are for one target, so name that one"
        );
        notes.iter().for_each(|note| tell("", Event::Note(note)));
        let folders = prepared.iter().map(|target| target.folder.clone()).collect();
        fuzz(campaign, prepared, options, stop, tell).map(|()| folders)
    });
    campaign.remove_unused_builds();
    result
}

fn fuzz(
    campaign: &Campaign,
    prepared: Vec<Prepared>,
    options: &RunOptions,
    stop: &Stop,
    tell: &mut dyn FnMut(&str, Event),
) -> Result<()> {
    let (count, extras, rng_seed) = (prepared.len(), &options.extras, options.rng_seed);
    // With `--runs` the result has to be repeatable, so the cores are divided evenly and never reallocated.
    let mut allocator = (count > 1 && options.runs.is_none()).then(|| CoreAllocator::new(options.workers, count));
    let (mut targets, mut channels) = (Vec::new(), Vec::new());
    for (index, prepared) in prepared.into_iter().enumerate() {
        let even = ((options.workers + count - 1 - index) / count).max(1);
        let (target, news, finds) =
            RunningTarget::new(prepared, if allocator.is_some() { options.workers } else { even })?;
        target.exchange.cores.store(even, Relaxed);
        targets.push(target);
        channels.push((news, finds));
    }
    let (news, finds): (Vec<_>, Vec<_>) = channels.into_iter().unzip();
    let mut watchers = targets
        .iter()
        .zip(news)
        .map(|(target, news)| Watcher::new(target, news, options))
        .collect::<Result<Vec<_>>>()?;
    // If there is exactly one core for each worker, each worker is pinned to its core, which keeps the caches warm.
    let all_workers: usize = targets.iter().map(|target| target.workers).sum();
    let mut cores = Some(resources::allowed_cores())
        .filter(|cores| cores.len() == all_workers && allocator.is_none())
        .into_iter()
        .flatten();
    // The three phases of shutting down, in order: the workers have ended, their inputs are saved, and their findings
    // have been reported.
    let (budget, [searched, saved, told]) = (&std::sync::Arc::new(Budget::new(options.runs)), &<[Stop; 3]>::default());
    let write_metrics = || {
        let path = extras.metrics.clone().unwrap_or_else(|| campaign.path().join("metrics.prom"));
        let has_started = targets.iter().any(|target| target.started.get().is_some());
        if has_started {
            store::write_whole(&std::path::absolute(path)?, metrics::text(&targets).as_bytes(), 0o666, false)
        } else {
            Ok(())
        }
    };

    thread::scope(|scope| {
        let (mut savers, mut syncers, mut hooks, mut results) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (target, finds) in targets.iter().zip(finds) {
            let (to_farm, items) = mpsc::channel();
            let save = move || target.save_finds(&finds, extras.afl_sync.as_deref(), &to_farm, [searched, stop]);
            savers.push(scope.spawn(move || stopping_on_error(stop, save)));
            savers.extend(
                options.runs.is_none().then(|| scope.spawn(move || stopping_on_error(stop, || target.prune(searched)))),
            );
            let sync =
                |remote| move || stopping_on_error(stop, || target.sync(remote, &items, saved, extras.must_deliver));
            syncers.extend(extras.store.as_ref().map(|remote| scope.spawn(sync(remote))));
            let hook = |command| {
                move || {
                    stopping_on_error(stop, || target.run_finding_hook(command, extras.store.as_ref(), [told, stop]))
                }
            };
            hooks.extend(extras.on_finding.as_deref().map(|command| scope.spawn(hook(command))));
        }
        let mut workers = BTreeMap::<(usize, usize), ScopedJoinHandle<Result<()>>>::new();
        let watched = stopping_on_error(stop, || {
            let (mut stopping, mut allocated, mut measured, mut is_first) =
                (None, Instant::now(), Instant::now(), true);
            while is_first || !workers.is_empty() {
                let may_start = std::mem::take(&mut is_first) || allocator.is_some() && !stop.is_requested();
                for (number, target) in targets.iter().enumerate().filter(|_| may_start) {
                    for index in 0..target.exchange.cores.load(Relaxed) {
                        workers.entry((number, index)).or_insert_with(|| {
                            let core = cores.next();
                            scope.spawn(move || {
                                core.into_iter().for_each(resources::pin_to);
                                stopping_on_error(stop, || target.work(index, rng_seed, budget, stop))
                            })
                        });
                    }
                }
                thread::sleep(TICK);
                results.extend(
                    workers
                        .extract_if(.., |_, worker| worker.is_finished())
                        .map(|(_, worker)| join(worker))
                        .filter(Result::is_err),
                );
                watchers.iter_mut().try_for_each(|watcher| watcher.update(options, stop, false, tell))?;
                let have_started = targets.iter().all(|target| target.started.get().is_some());
                if let Some(allocator) = allocator.as_mut().filter(|_| have_started && allocated.elapsed() >= SLICE) {
                    let cores = allocator.allocate(targets.iter().map(|target| target.progress.lock().unwrap().edges));
                    targets.iter().zip(cores).for_each(|(target, cores)| target.exchange.cores.store(cores, Relaxed));
                    allocated = Instant::now();
                }
                if measured.elapsed() >= METRICS_INTERVAL {
                    measured = Instant::now();
                    write_metrics()?;
                }
                let elapsed = targets.iter().filter_map(|target| target.started.get()).map(Instant::elapsed).max();
                let is_flat = |limit: Duration| {
                    watchers.iter().all(|watcher| watcher.quiet_seconds() >= Some(limit.as_secs_f64()))
                };
                let plateau = extras.until_plateau.filter(|&limit| is_flat(limit) && !stop.is_requested());
                if let Some(limit) = plateau.map(humantime::format_duration) {
                    tell("", Event::Note(&format!("no new edge has come for {limit}, so the run ends")));
                }
                if elapsed.zip(options.time).is_some_and(|(elapsed, time)| elapsed >= time) || plateau.is_some() {
                    stop.soon();
                }
                if stop.is_requested() && stopping.get_or_insert_with(Instant::now).elapsed() >= GRACE {
                    stop.now();
                }
            }
            Ok(())
        });
        results.extend(workers.into_values().map(join));
        searched.now();
        results.extend(savers.into_iter().map(join));
        saved.now();
        let start = Instant::now();
        while let Some(remote) = extras.store.as_ref().filter(|_| !syncers.iter().all(ScopedJoinHandle::is_finished)) {
            thread::sleep(TICK);
            if stop.is_signalled() && start.elapsed() > GRACE {
                remote.give_up();
            }
        }
        results.extend(syncers.into_iter().map(join));
        results.extend(watchers.iter_mut().map(|watcher| watcher.update(options, stop, true, tell)));
        told.now();
        results.extend(hooks.into_iter().map(join));
        watchers.iter().for_each(|watcher| watcher.tell_last_notes(tell));
        results.into_iter().chain([watched, write_metrics()]).collect()
    })
}

fn join(thread: ScopedJoinHandle<Result<()>>) -> Result<()> {
    thread.join().unwrap_or_else(|_| Err(anyhow::anyhow!("internal error")))
}

/// Runs a thread's work, and stops the whole campaign if the work fails or panics. A requested stop is not a failure.
fn stopping_on_error(stop: &Stop, work: impl FnOnce() -> Result<()>) -> Result<()> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
        Ok(Ok(())) => Ok(()),
        Ok(Err(error)) if error.is::<Stopped>() => Ok(()),
        failed => {
            stop.now();
            failed.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }
    }
}
