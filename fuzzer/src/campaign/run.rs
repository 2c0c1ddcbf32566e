//! One `squall run`, from its workers' start to their end.

use super::excuses::Excuses;
use super::neighbours::Neighbours;
use super::requests::carry_out;
use super::setup::{Prepared, Request};
use crate::engine::{self, Assignment, Budget, Exchange, Find};
use crate::model::{FaultProgress, Finding, Progress, Remark, name_of};
use crate::store::{Campaign, Corpus, FaultCorpus, TargetFolder};
use crate::sys::{Stop, Stopped, process};
use crate::target::{Launch, Sandbox};
use crate::triage::{Desk, Diagnoser, News};
use anyhow::{Result, ensure};
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(20);
/// Once it is time to stop, examining and minimising get this long.
const GRACE: Duration = Duration::from_secs(3);
const SYNC_INTERVAL: Duration = Duration::from_secs(2);
const MAX_NOTES: usize = 50;
/// By then, a search over faults that has reached no site is worth a note.
const NO_SITES_SECONDS: f64 = 10.0;
const MAX_REMARKS: usize = 500;

/// Whether a finding that has been seen in this run ends it, given whether it is new.
type Counts = dyn Fn(&Finding, bool) -> bool;

pub struct Plan {
    pub requests: Vec<Request>,
    /// Findings to mark as known: each id, or its start, with a note.
    pub known: BTreeMap<String, String>,
    /// An older build of the one target.
    pub baseline: Option<PathBuf>,
    /// The output folder of AFL++ instances that fuzz the one target too.
    pub neighbours: Option<PathBuf>,
    pub sandbox: Sandbox,
    pub workers: usize,
    pub time: Option<Duration>,
    pub runs: Option<u64>,
    pub until_finding: Option<Box<Counts>>,
    pub rng_seed: u64,
}

pub enum Event<'a> {
    Started(&'a Progress),
    /// Comes many times a second.
    Progress(&'a Progress),
    Ended(&'a Progress),
    Note(&'a str),
    Remark(&'a Remark),
    Finding(&'a Finding),
    Fixed(&'a Finding),
    /// The baseline has it too.
    Old(&'a Finding),
}

/// One target, and what its workers share.
struct Fuzzing {
    folder: TargetFolder,
    launch: Arc<Launch>,
    is_rebuilt: bool,
    dictionary: Vec<Vec<u8>>,
    words: Vec<Vec<u8>>,
    desk: Arc<Desk>,
    exchange: Exchange,
    workers: usize,
    /// When the first worker's target had started, and the folder was told of it.
    started: OnceLock<Instant>,
    starting: Mutex<()>,
    corpus_size: AtomicUsize,
}

/// The main thread's view of a [`Fuzzing`].
struct Watcher<'a> {
    fuzzing: &'a Fuzzing,
    news: Receiver<News>,
    before: Progress,
    now: Progress,
    /// The keys of those that have been logged.
    remarks: HashSet<String>,
    excuses: Excuses<'a>,
    is_announced: bool,
    logged: Instant,
}

/// Calls `tell` with each event, and the name of its target. Returns the folders of the targets that ran.
pub fn run(
    campaign: &Campaign,
    plan: &Plan,
    stop: &Stop,
    tell: &mut dyn FnMut(&str, Event),
) -> Result<Vec<TargetFolder>> {
    let mut notes = Vec::new();
    let prepared = plan.requests.iter().map(|request| request.prepare(campaign, plan.sandbox, &mut notes));
    let result = prepared.collect::<Result<Vec<_>>>().and_then(|prepared| {
        let prepared: Vec<_> = prepared.into_iter().flatten().collect();
        let names: HashSet<_> = prepared.iter().map(|target| target.folder.file_name()).collect();
        ensure!(
            names.len() == prepared.len(),
            "two targets have programs of the same name. Rename one, or run them apart with -C"
        );
        ensure!(
            plan.baseline.is_none() && plan.neighbours.is_none() || prepared.len() == 1,
            "--baseline and --sync are for one target, so name that one"
        );
        notes.iter().for_each(|note| tell("", Event::Note(note)));
        let folders = prepared.iter().map(|target| target.folder.clone()).collect();
        fuzz(prepared, plan, stop, tell).map(|()| folders)
    });
    campaign.remove_unused_builds();
    result
}

fn fuzz(prepared: Vec<Prepared>, plan: &Plan, stop: &Stop, tell: &mut dyn FnMut(&str, Event)) -> Result<()> {
    let (mut targets, mut channels) = (Vec::new(), Vec::new());
    let count = prepared.len();
    for (index, Prepared { folder, launch, is_rebuilt, seeds, dictionary, words }) in prepared.into_iter().enumerate() {
        let ((to_desk, news), (to_store, inputs)) = (mpsc::channel(), mpsc::channel());
        let workers = ((plan.workers + count - 1 - index) / count).max(1);
        let desk = Arc::new(Desk::new(Diagnoser::new(launch.build.clone()), folder.findings()?, to_desk));
        // A finding that comes at the very end is still compared.
        let excuses = Excuses::new(&plan.known, plan.baseline.as_deref(), &launch, &Stop::default())?;
        let remarks: HashSet<_> = folder.remarks().read()?.into_iter().map(|remark| remark.key).collect();
        channels.push((news, inputs, folder.progress()?, remarks, excuses));
        let exchange = match launch.spec.faults.is_on() {
            true => Exchange::new(seeds, folder.fault_cases()?, 2 * workers, to_store),
            false => Exchange::new(seeds, Vec::new(), workers, to_store),
        };
        let (started, starting, corpus_size) = Default::default();
        targets.push(Fuzzing {
            folder,
            launch,
            is_rebuilt,
            dictionary,
            words,
            desk,
            exchange,
            workers,
            started,
            starting,
            corpus_size,
        });
    }
    let (budget, workers_are_done) = (Budget::new(plan.runs), AtomicBool::new(false));
    // With a core for each worker, staying on it keeps the caches warm and harms nobody.
    let cores = Some(process::allowed_cores())
        .filter(|cores| cores.len() == targets.iter().map(|target| target.workers).sum::<usize>());
    let mut cores = cores.into_iter().flatten();
    let (rng_seed, neighbours) = (plan.rng_seed, plan.neighbours.as_deref());

    thread::scope(|scope| {
        let (mut workers, mut writers, mut watchers) = (Vec::new(), Vec::new(), Vec::new());
        let (budget, done) = (&budget, &workers_are_done);
        for (fuzzing, (news, inputs, before, remarks, excuses)) in targets.iter().zip(channels) {
            for index in 0..fuzzing.workers {
                let core = cores.next();
                workers.push(scope.spawn(move || {
                    core.into_iter().for_each(process::pin_to);
                    stopping_on_error(stop, || fuzzing.work(index, rng_seed, budget, stop))
                }));
            }
            writers.push(
                scope.spawn(move || stopping_on_error(stop, || fuzzing.write_corpus(&inputs, neighbours, done, stop))),
            );
            let now = Progress { sandbox: name_of(plan.sandbox), workers: fuzzing.workers, ..Progress::default() };
            watchers.push(Watcher {
                fuzzing,
                news,
                before,
                now,
                remarks,
                excuses,
                is_announced: false,
                logged: Instant::now(),
            });
        }

        let watched = stopping_on_error(stop, || {
            let mut stopping = None;
            while !workers.iter().all(|worker| worker.is_finished()) {
                thread::sleep(TICK);
                watchers.iter_mut().try_for_each(|watcher| watcher.update(plan, stop, false, tell))?;
                let elapsed = targets.iter().filter_map(|target| target.started.get()).map(Instant::elapsed).max();
                if elapsed.zip(plan.time).is_some_and(|(elapsed, time)| elapsed >= time) {
                    stop.soon();
                }
                if stop.is_requested() && stopping.get_or_insert_with(Instant::now).elapsed() >= GRACE {
                    stop.now();
                }
            }
            Ok(())
        });
        let join = |thread: thread::ScopedJoinHandle<_>| {
            thread.join().unwrap_or_else(|_| Err(anyhow::anyhow!("internal error")))
        };
        let mut results: Vec<_> = workers.into_iter().map(join).collect();
        workers_are_done.store(true, Relaxed);
        results.extend(writers.into_iter().map(join));
        results.extend(watchers.iter_mut().map(|watcher| watcher.update(plan, stop, true, tell)));
        results.into_iter().chain([watched]).collect()
    })
}

/// One thread's failure ends the campaign, and a stop that was asked for is no failure.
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

impl Fuzzing {
    fn work(&self, index: usize, rng_seed: u64, budget: &Budget, stop: &Stop) -> Result<()> {
        let assignment = Assignment {
            index,
            partner: self.launch.spec.faults.is_on().then_some(self.workers + index),
            rng_seed: rng_seed.wrapping_add((index as u64) << 32),
            launch: self.launch.clone(),
            desk: &self.desk,
            exchange: &self.exchange,
            budget,
            stop,
            dictionary: &self.dictionary,
            words: &self.words,
            recheck: self.is_rebuilt && index == 0,
        };
        engine::work(assignment, || {
            let _starting = self.starting.lock();
            if self.started.get().is_none() {
                if self.folder.tokens()? != self.dictionary {
                    self.folder.save_tokens(&self.dictionary)?;
                }
                self.folder.save_spec(&self.launch.spec)?;
                let _ = self.started.set(Instant::now());
            }
            Ok(())
        })
    }

    /// Saves what the workers find, off their threads.
    fn write_corpus(
        &self,
        inputs: &Receiver<Find>,
        neighbours: Option<&Path>,
        workers_are_done: &AtomicBool,
        stop: &Stop,
    ) -> Result<()> {
        let mut neighbours = neighbours.map(Neighbours::join).transpose()?;
        let look_around = |neighbours: &mut Neighbours| {
            neighbours
                .take(self.launch.spec.limits.max_len)
                .into_iter()
                .for_each(|input| self.exchange.suggest(input.into()))
        };
        if let Some(neighbours) = &mut neighbours {
            look_around(neighbours);
            self.folder.corpus_files()?.iter().flat_map(std::fs::read).try_for_each(|input| neighbours.give(&input))?;
        }
        let (mut corpus, mut faulted, mut synced) = (None::<Corpus>, None::<FaultCorpus>, Instant::now());
        loop {
            let is_last = workers_are_done.load(Relaxed);
            let first = if is_last { Err(RecvTimeoutError::Timeout) } else { inputs.recv_timeout(TICK) };
            if corpus.is_none() && self.started.get().is_some() {
                corpus = Some(self.folder.corpus()?);
            }
            if let Some(corpus) = &mut corpus {
                for Find(input, faults) in first.into_iter().chain(inputs.try_iter()) {
                    neighbours
                        .iter_mut()
                        .filter(|_| faults.is_empty())
                        .try_for_each(|neighbours| neighbours.give(&input))?;
                    match &mut faulted {
                        _ if faults.is_empty() => corpus.add(&input)?,
                        Some(faulted) => faulted.add(&input, faults)?,
                        None => faulted.insert(self.folder.fault_corpus()?).add(&input, faults)?,
                    }
                }
                self.corpus_size.store(corpus.len(), Relaxed);
                if is_last || synced.elapsed() > SYNC_INTERVAL {
                    // A slow disk must hold up neither new entries nor Ctrl-C.
                    let start = Instant::now();
                    for files in [corpus].into_iter().chain(faulted.as_mut().map(|faulted| &mut faulted.inputs)) {
                        files.sync(|| start.elapsed() < SYNC_INTERVAL / 8 || is_last && stop.check().is_ok())?;
                    }
                    neighbours.iter_mut().for_each(look_around);
                    synced = Instant::now();
                }
            }
            if is_last {
                return Ok(());
            }
        }
    }
}

impl Watcher<'_> {
    fn update(&mut self, plan: &Plan, stop: &Stop, is_last: bool, tell: &mut dyn FnMut(&str, Event)) -> Result<()> {
        let (name, tallies) = (self.fuzzing.folder.name(), self.fuzzing.exchange.tallies());
        let slowest = tallies
            .iter()
            .filter_map(|tally| Some((tally.mode?, tally.mode_reason.clone())))
            .max_by_key(|(_, reason)| reason.is_some());
        let (Some(started), Some((mode, mode_reason))) = (self.fuzzing.started.get(), slowest) else { return Ok(()) };
        if let Some(reason) = mode_reason.as_ref().filter(|_| self.is_announced && mode != self.now.mode) {
            tell(&name, Event::Note(&format!("{name} now runs in {} mode, because {reason}", name_of(mode))));
        }
        let seconds = started.elapsed().as_secs_f64();
        let executions: u64 = tallies.iter().map(|tally| tally.executions).sum();
        let twin_seconds: f64 = tallies.iter().map(|tally| tally.twin_seconds).sum();
        let best = tallies.iter().max_by_key(|tally| (tally.edges, tally.total_edges)).cloned().unwrap_or_default();
        // While a resumed corpus is being replayed, the count of edges is still catching up.
        let known_edges = if self.fuzzing.is_rebuilt { 0 } else { self.before.edges };
        let last_edge_seconds = match best.edges > self.now.edges.max(known_edges) {
            true => self.before.elapsed_seconds + seconds,
            false => self.now.last_edge_seconds.max(self.before.last_edge_seconds),
        };
        let ((reached, tried), workers) = (self.fuzzing.exchange.tried.counts(), self.fuzzing.workers);
        self.now = Progress {
            mode,
            mode_reason,
            executions: self.before.executions + executions,
            elapsed_seconds: self.before.elapsed_seconds + seconds,
            last_edge_seconds,
            worker_executions: (0..workers)
                .map(|first| tallies.iter().skip(first).step_by(workers).map(|tally| tally.executions).sum())
                .collect(),
            fault_sites: self.fuzzing.launch.spec.faults.is_on().then_some(FaultProgress { reached, tried }),
            corpus: self.fuzzing.corpus_size.load(Relaxed),
            edges: best.edges.max(known_edges),
            total_edges: best.total_edges,
            executions_per_second: executions as f64 / seconds,
            mean_length: tallies.iter().map(|tally| tally.input_bytes).sum::<u64>() as f64 / executions.max(1) as f64,
            cut_short: tallies.iter().map(|tally| tally.cut_short).sum(),
            stability: 1.0 - best.unstable_edges as f64 / best.edges.max(1) as f64,
            twin_share: twin_seconds / seconds / workers as f64,
            twin_speed: tallies.iter().map(|tally| tally.twin_runs).sum::<u64>() as f64 / twin_seconds.max(1e-9),
            ..std::mem::take(&mut self.now)
        };
        let is_first = !std::mem::replace(&mut self.is_announced, true);
        if is_first {
            tell(&name, Event::Started(&self.now));
        }
        if reached == 0 && !self.fuzzing.launch.spec.faults.kinds.is_empty() && (is_last || seconds > NO_SITES_SECONDS)
        {
            self.fuzzing.desk.note(
                "no call was reached that could be made to fail. Check --faults and its patterns. A harness's own calls are \
                 left alone unless --faults-only names it",
            );
        }
        for news in self.news.try_iter() {
            match news {
                News::Note(note) if self.now.notes.contains(&note) || self.now.notes.len() >= MAX_NOTES => {}
                News::Note(note) => {
                    tell(&name, Event::Note(&note));
                    self.now.notes.push(note);
                }
                News::Remark(remark) => {
                    if self.remarks.len() < MAX_REMARKS && self.remarks.insert(remark.key.clone()) {
                        self.fuzzing.folder.remarks().append(std::slice::from_ref(&remark), false)?;
                        tell(&name, Event::Remark(&remark));
                    }
                }
                News::Fixed(finding) => tell(&name, Event::Fixed(&finding)),
                News::Finding(finding) => tell(&name, Event::Finding(&finding)),
            }
        }
        let Fuzzing { folder, desk, exchange, .. } = self.fuzzing;
        self.excuses.update(desk)?.iter().for_each(|finding| tell(&name, Event::Old(finding)));
        let mut findings = desk.findings();
        carry_out(folder, &mut findings, |name| {
            let path = folder.corpus_folder().join(std::path::Path::new(name).file_name().unwrap_or_default());
            std::fs::read(path).into_iter().for_each(|input| exchange.offer(input.into()));
        })?;
        if let Some(counts) = &plan.until_finding
            && findings
                .seen_since_loading()
                .any(|finding| self.excuses.has_none_for(finding) && counts(finding, findings.is_new(&finding.id)))
        {
            stop.soon();
        }
        drop(findings);
        // The longer the campaign, the rarer its records.
        if is_first || is_last || self.logged.elapsed().as_secs_f64() > (seconds / 100.0).clamp(0.5, 5.0) {
            self.fuzzing.desk.findings().flush()?;
            self.fuzzing.folder.progress_log().append(std::slice::from_ref(&self.now), is_last)?;
            self.logged = Instant::now();
        }
        tell(&name, if is_last { Event::Ended(&self.now) } else { Event::Progress(&self.now) });
        Ok(())
    }
}
