//! One target of a running campaign, with the state that its threads share.

use super::setup::Prepared;
use crate::engine::{self, Assignment, Budget, Exchange, Import};
use crate::exec::Launch;
use crate::model::{Case, NodeProgress, Progress};
use crate::store::TargetFolder;
use crate::sys::Stop;
use crate::triage::{News, Recorder};
use anyhow::Result;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

pub(super) const TICK: Duration = Duration::from_millis(20);

pub(super) struct RunningTarget {
    pub folder: TargetFolder,
    pub launch: Arc<Launch>,
    pub is_rebuilt: bool,
    pub is_given: bool,
    pub dictionary: Arc<[Vec<u8>]>,
    words: Arc<[Vec<u8>]>,
    pub recorder: Arc<Recorder>,
    pub exchange: Arc<Exchange>,
    /// The largest number of workers that the target may have.
    pub workers: usize,
    /// When the target first started. By then its options have been saved in its folder.
    pub started: OnceLock<Instant>,
    starting: Mutex<()>,
    pub corpus_size: AtomicUsize,
    /// Set when files have been taken out of the corpus folder, so that the saving thread lists the folder again.
    pub is_pruned: AtomicBool,
    /// The statistics and the findings' counts that earlier runs have left.
    pub before: Progress,
    pub counts_at_start: std::collections::BTreeMap<String, u64>,
    /// The latest statistics from the main thread. `node` has those from the thread that syncs with a farm, and the
    /// time of its last sync.
    pub progress: Mutex<Progress>,
    pub node: Mutex<Option<(NodeProgress, Option<Instant>)>>,
}

impl RunningTarget {
    /// Also returns the channels that carry the recorder's news and the workers' new corpus entries.
    pub fn new(prepared: Prepared, workers: usize) -> Result<(Self, Receiver<News>, Receiver<Arc<Case>>)> {
        let Prepared { folder, launch, is_rebuilt, is_given, seeds, backlog, dictionary, words } = prepared;
        let ((to_main, news), (to_store, finds)) = (mpsc::channel(), mpsc::channel());
        let recorder = Arc::new(Recorder::new(folder.findings()?, to_main));
        let corpus_size = AtomicUsize::new(seeds.iter().filter(|seed| seed.is_saved).count() + backlog.len());
        let fault_seeds = launch.spec.faults.is_on().then(|| folder.fault_cases()).transpose()?;
        let exchange = Arc::new(Exchange::new(seeds, fault_seeds, workers, to_store));
        backlog.into_iter().for_each(|path| exchange.imports.add(Import::Backlog(path)));
        let (started, starting, is_pruned, progress, node) = Default::default();
        let counts_at_start = recorder.findings().all().map(|finding| (finding.id.clone(), finding.count)).collect();
        let fuzzing = Self {
            before: folder.progress()?,
            counts_at_start,
            folder,
            launch,
            is_rebuilt,
            is_given,
            dictionary: dictionary.into(),
            words: words.into(),
            recorder,
            exchange,
            workers,
            started,
            starting,
            corpus_size,
            is_pruned,
            progress,
            node,
        };
        Ok((fuzzing, news, finds))
    }

    /// Waits until the target has started. Returns false if `done` is requested first.
    pub fn awaits_start(&self, done: &Stop) -> bool {
        while self.started.get().is_none() && done.sleep(TICK / 4) {}
        self.started.get().is_some()
    }

    pub fn work(&self, index: usize, rng_seed: u64, budget: &Arc<Budget>, stop: &Stop) -> Result<()> {
        let assignment = Assignment {
            index,
            rng_seed: rng_seed.wrapping_add((index as u64) << 32),
            recorder: self.recorder.clone(),
            exchange: self.exchange.clone(),
            budget: budget.clone(),
            stop: stop.clone(),
            dictionary: self.dictionary.clone(),
            words: self.words.clone(),
        };
        engine::work(&assignment, &self.launch, self.is_rebuilt && index == 0, || {
            let _starting = self.starting.lock();
            if self.started.get().is_none() {
                if self.folder.tokens()? != *self.dictionary {
                    self.folder.save_tokens(&self.dictionary)?;
                }
                self.folder.save_spec(&self.launch.spec)?;
                crate::store::remove_if_present(&self.folder.unchecked_mark())?;
                let _ = self.started.set(Instant::now());
            }
            Ok(())
        })
    }
}
