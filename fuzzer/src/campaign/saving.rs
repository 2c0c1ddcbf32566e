//! Saves the workers' new corpus entries, on a separate thread so that no worker waits for the disk. Another thread
//! prunes the corpus when it grows large.

use super::afl_sync::AflSync;
use super::corpus::{cover, move_out};
use super::inputs::{self, Want};
use super::running_target::{RunningTarget, TICK};
use crate::engine::Import;
use crate::model::{Case, content_name};
use crate::store::FaultCorpus;
use crate::sync::Item;
use crate::sys::Stop;
use anyhow::Result;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

const SYNC_INTERVAL: Duration = Duration::from_secs(2);
/// A corpus is pruned when it has this many files or bytes, and has doubled since it was last pruned.
const LARGE: (usize, u64) = (16_384, 512 << 20);
const PRUNING_INTERVAL: Duration = Duration::from_secs(60);

impl RunningTarget {
    /// Saves new corpus entries until the workers are `done`. Each entry is sent to `farm` once it is saved.
    pub fn save_finds(
        &self,
        finds: &Receiver<Arc<Case>>,
        afl_sync: Option<&Path>,
        farm: &Sender<Item>,
        [done, stop]: [&Stop; 2],
    ) -> Result<()> {
        if !self.awaits_start(done) {
            return Ok(());
        }
        let (mut corpus, mut faulted, mut synced) = (self.folder.corpus()?, None::<FaultCorpus>, None::<Instant>);
        let mut afl_sync = afl_sync.map(AflSync::join).transpose()?;
        if let Some(afl_sync) = &mut afl_sync {
            self.folder.corpus_files()?.iter().flat_map(std::fs::read).try_for_each(|input| afl_sync.give(&input))?;
        }
        loop {
            let is_last = done.is_requested();
            for case in
                finds.recv_timeout(if is_last { Duration::ZERO } else { TICK }).into_iter().chain(finds.try_iter())
            {
                let Case { input, faults, .. } = &*case;
                afl_sync.iter_mut().filter(|_| faults.is_empty()).try_for_each(|afl_sync| afl_sync.give(input))?;
                match &mut faulted {
                    _ if faults.is_empty() => corpus.add(input)?,
                    Some(faulted) => faulted.add(&case)?,
                    None => faulted.insert(self.folder.fault_corpus()?).add(&case)?,
                }
                let _ = farm.send(Item::Case(content_name(input), faults.clone()));
            }
            if is_last || synced.is_none_or(|synced| synced.elapsed() > SYNC_INTERVAL) {
                // Syncing is limited in time, so that a slow disk delays neither new entries nor Ctrl-C.
                let start = Instant::now();
                for files in [&mut corpus].into_iter().chain(faulted.as_mut().map(|faulted| &mut faulted.inputs)) {
                    files.sync(|| start.elapsed() < SYNC_INTERVAL / 8 || is_last && stop.check().is_ok())?;
                }
                if self.is_pruned.swap(false, Relaxed) {
                    corpus = self.folder.corpus()?;
                }
                let theirs = afl_sync.iter_mut().flat_map(|afl_sync| afl_sync.take(self.launch.spec.limits.max_len));
                theirs
                    .for_each(|input| self.exchange.imports.add(Import::Suggested(Case { input, ..Case::default() })));
                synced = Some(Instant::now());
            }
            self.corpus_size.store(corpus.len(), Relaxed);
            if is_last {
                return Ok(());
            }
        }
    }

    /// Prunes the corpus whenever it is large, until the workers are `done`. An input is taken out if other inputs take
    /// each of its edges as often.
    pub fn prune(&self, done: &Stop) -> Result<()> {
        let (mut large, mut looked) = (LARGE, Instant::now());
        while self.launch.has_coverage() && done.sleep(Duration::from_secs(1)) {
            let is_due = self.corpus_size.load(Relaxed) >= large.0 || looked.elapsed() > PRUNING_INTERVAL;
            if !is_due || self.started.get().is_none() || !self.exchange.imports.is_done() {
                continue;
            }
            looked = Instant::now();
            // These steps can fail if the user removes files meanwhile. Pruning is then tried again later.
            let Ok(all) = inputs::list(&[self.folder.corpus_folder()], Want::Corpus, &mut Vec::new()) else { continue };
            if all.len() < large.0 && all.iter().map(|input| input.len).sum::<u64>() < large.1 {
                continue;
            }
            let Ok(cover) = cover(self.launch.clone(), &all, 0, done, &|_| {}) else { continue };
            let is_spare =
                |index: &usize| cover.kept.binary_search(index).is_err() && cover.failing.binary_search(index).is_err();
            let to = self.folder.superseded_folder();
            // The inputs from the previous pruning are deleted, if there are any.
            let _ = std::fs::remove_dir_all(&to);
            let spare = (0..all.len()).filter(is_spare).map(|index| &all[index]).take_while(|_| !done.is_requested());
            match move_out(&self.folder, spare, &to) {
                Ok(0) => {}
                Err(error) => self.recorder.note(format!("the corpus could not be pruned: {error:#}")),
                Ok(count) => self.recorder.note(format!(
                    "the corpus was pruned of {count} inputs that others supersede. They are in {} until the next time",
                    to.display()
                )),
            }
            self.is_pruned.store(true, Relaxed);
            let left = Vec::from_iter(all.iter().filter(|input| input.path.exists()).map(|input| input.len));
            large = (LARGE.0.max(2 * left.len()), LARGE.1.max(2 * left.iter().sum::<u64>()));
        }
        Ok(())
    }
}
