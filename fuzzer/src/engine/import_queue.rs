//! Cases that come to a running search from outside it, and wait for a worker.

use super::origin::Origin;
use crate::exec::{Batch, MAX_BATCH_BYTES};
use crate::model::Case;
use std::collections::VecDeque;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const PER_BATCH: usize = 256;

pub enum Import {
    /// The user has added this file to the corpus.
    Added(PathBuf),
    /// This file is in the corpus, and there was no time to run it at the start.
    Backlog(PathBuf),
    /// Another fuzzer or node has found this case. It is kept if it adds coverage.
    Suggested(Case),
}

#[derive(Default)]
pub struct ImportQueue {
    without_faults: Mutex<VecDeque<Import>>,
    with_faults: Mutex<VecDeque<Import>>,
    unfinished: AtomicUsize,
}

impl Import {
    fn origin(&self) -> Origin {
        match self {
            Self::Added(_) => Origin::Corpus,
            Self::Backlog(_) => Origin::Backlog,
            Self::Suggested(_) => Origin::Suggested,
        }
    }
}

impl ImportQueue {
    fn queue(&self, has_faults: bool) -> &Mutex<VecDeque<Import>> {
        if has_faults { &self.with_faults } else { &self.without_faults }
    }

    /// The backlog waits behind everything else.
    pub fn add(&self, import: Import) {
        self.unfinished.fetch_add(1, Relaxed);
        let has_faults = matches!(&import, Import::Suggested(case) if !case.faults.is_empty());
        let mut queue = self.queue(has_faults).lock().unwrap();
        if let Import::Backlog(_) = import { queue.push_back(import) } else { queue.push_front(import) }
    }

    /// Whether every import has run, and has been handed over for saving if it was worth that.
    pub fn is_done(&self) -> bool {
        self.unfinished.load(Relaxed) == 0
    }

    /// Gives `run` one batch of imports that have the same origin, if any are waiting.
    pub(super) fn run_next(
        &self,
        has_faults: bool,
        max_len: usize,
        run: impl FnOnce(&mut Batch, Origin) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let queue = self.queue(has_faults);
        let front = queue.lock().unwrap().front().map(|import| (import.origin(), std::mem::discriminant(import)));
        let Some((origin, kind)) = front else { return Ok(()) };
        let next = || queue.lock().unwrap().pop_front_if(|next| std::mem::discriminant(next) == kind);
        let (mut batch, mut taken) = (Batch::default(), 0);
        while taken < PER_BATCH
            && batch.byte_len() < MAX_BATCH_BYTES
            && let Some(import) = next()
        {
            taken += 1;
            match import {
                // Pruning may have taken the file out of the corpus since it was queued.
                Import::Added(path) | Import::Backlog(path) => {
                    read_input(&path, max_len).iter().for_each(|input| batch.push(input))
                }
                Import::Suggested(case) => batch.push_case(&case, max_len),
            }
        }
        run(&mut batch, origin)?;
        self.unfinished.fetch_sub(taken, Relaxed);
        Ok(())
    }
}

/// Reads at most the first `max_len` bytes of a file.
pub(super) fn read_input(path: &Path, max_len: usize) -> std::io::Result<Vec<u8>> {
    let mut input = Vec::new();
    std::fs::File::open(path)?.take(max_len as u64).read_to_end(&mut input).map(|_| input)
}
