//! Inputs that come to a running search from outside it.

use super::intake::Origin;
use super::worker::Worker;
use crate::exec::MAX_BATCH_BYTES;
use crate::model::Fault;
use anyhow::Result;
use std::collections::VecDeque;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const PER_BATCH: usize = 256;

pub enum Arrival {
    /// The user has added it to the corpus.
    Imported(PathBuf),
    /// It is in the corpus, and there was no time for it at the start.
    Backlog(PathBuf),
    /// From another fuzzer or node, to be kept if it adds coverage.
    Suggested(Vec<u8>, Vec<Fault>),
}

#[derive(Default)]
pub struct Arrivals {
    /// For the workers that search over faults, the second.
    queues: [Mutex<VecDeque<Arrival>>; 2],
    unfinished: AtomicUsize,
}

impl Arrival {
    fn origin(&self) -> Origin {
        match self {
            Self::Imported(_) => Origin::Corpus,
            Self::Backlog(_) => Origin::Backlog,
            Self::Suggested(..) => Origin::Suggested,
        }
    }
}

impl Arrivals {
    /// The backlog comes last.
    pub fn add(&self, arrival: Arrival) {
        self.unfinished.fetch_add(1, Relaxed);
        let has_faults = matches!(&arrival, Arrival::Suggested(_, faults) if !faults.is_empty());
        let mut queue = self.queues[usize::from(has_faults)].lock().unwrap();
        if let Arrival::Backlog(_) = arrival { queue.push_back(arrival) } else { queue.push_front(arrival) }
    }

    /// Whether every one has run, and been handed over for saving if it was worth that.
    pub fn are_done(&self) -> bool {
        self.unfinished.load(Relaxed) == 0
    }
}

pub(super) fn read_input(path: &Path, max_len: usize) -> std::io::Result<Vec<u8>> {
    let mut input = Vec::new();
    std::fs::File::open(path)?.take(max_len as u64).read_to_end(&mut input).map(|_| input)
}

impl Worker<'_> {
    /// Runs one batch of them, if there are any.
    pub(super) fn take_arrivals(&mut self) -> Result<()> {
        let (arrivals, max_len) = (&self.assignment.exchange.arrivals, self.limits().max_len);
        let queue = &arrivals.queues[usize::from(self.faults.is_some())];
        let Some(origin) = queue.lock().unwrap().front().map(Arrival::origin) else { return Ok(()) };
        let (next, mut taken) = (|| queue.lock().unwrap().pop_front_if(|next| next.origin() == origin), 0);
        self.batch.clear();
        while taken < PER_BATCH
            && self.batch.byte_len() < MAX_BATCH_BYTES
            && let Some(arrival) = next()
        {
            taken += 1;
            match arrival {
                Arrival::Imported(path) | Arrival::Backlog(path) => {
                    read_input(&path, max_len).iter().for_each(|input| self.batch.push(input))
                }
                Arrival::Suggested(input, faults) => {
                    self.batch.push(&input[..input.len().min(max_len)]);
                    self.plan_last(&Vec::from_iter(
                        faults.iter().take(crate::abi::faults::MAX_FAULTS).map(crate::fault::encode),
                    ));
                }
            }
        }
        self.run_batch(origin)?;
        arrivals.unfinished.fetch_sub(taken, Relaxed);
        Ok(())
    }
}
