//! A worker's start: running the seeds, and noticing when the target makes nothing of its input.

use super::arrivals::read_input;
use super::intake::Origin;
use super::worker::Worker;
use crate::exec::{Batch, Capability, Detail, Ending, MAX_BATCH_BYTES, Options, Probe, Until};
use crate::model::Mode;
use anyhow::Result;
use std::sync::atomic::Ordering::Relaxed;

const SEEDS_PER_BATCH: usize = 32;
/// Where the search starts when nothing else has run to its end.
const MADE_UP_SEEDS: [&[u8]; 3] = [b"", b"\n", b"0123456789abcdefghijklmnopqrstuv"];
/// Lines of the target's output that a note quotes.
const QUOTED_LINES: usize = 6;

impl Worker<'_> {
    /// Workers share the seeds out, and pass on to each other those that add coverage.
    pub(super) fn run_seeds(&mut self) -> Result<()> {
        let (exchange, max_len) = (self.assignment.exchange, self.limits().max_len);
        let mut next = exchange.seeds.get(exchange.next_seed.fetch_add(1, Relaxed));
        while let Some(first) = next.filter(|_| !self.assignment.stop.is_requested()) {
            self.batch.clear();
            while let Some(seed) = next.filter(|seed| {
                seed.is_saved == first.is_saved
                    && self.batch.len() < SEEDS_PER_BATCH
                    && self.batch.byte_len() < MAX_BATCH_BYTES
            }) {
                match seed.contents.clone().map_or_else(|| read_input(&seed.path, max_len), Ok) {
                    Ok(input) => self.batch.push(&input),
                    Err(error) => self.assignment.recorder.note(format!("skipped {}: {error}", seed.path.display())),
                }
                next = exchange.seeds.get(exchange.next_seed.fetch_add(1, Relaxed));
            }
            self.run_batch(if first.is_saved { Origin::Corpus } else { Origin::Seed })?;
            if !first.is_saved {
                self.note_rejections()?;
            }
        }
        if self.assignment.index == 0 {
            self.note_unread_input()?;
            self.note_misplaced_options();
        }
        self.import_or_make_up()
    }

    /// For the worker that searches over faults: the corpus so far, and then the saved cases with faults.
    pub(super) fn run_fault_seeds(&mut self) -> Result<()> {
        self.import_or_make_up()?;
        let (exchange, stop) = (self.assignment.exchange, self.assignment.stop);
        let next = || exchange.fault_seeds.lock().unwrap().pop().filter(|_| !stop.is_requested());
        while let Some((path, faults)) = next() {
            if let Ok(input) = std::fs::read(path) {
                self.batch = Batch::from_iter([&input[..input.len().min(self.limits().max_len)]]);
                self.plan_last(&Vec::from_iter(faults.iter().map(crate::fault::encode)));
                self.run_batch(Origin::Corpus)?;
            }
        }
        Ok(())
    }

    fn import_or_make_up(&mut self) -> Result<()> {
        let max_len = self.limits().max_len;
        while self.import()? {}
        if self.pool.entries.is_empty() {
            // A harness with a mutator of its own expects only what libFuzzer would start it on.
            let count = if self.target.fast.has(Capability::CustomMutator) { 2 } else { MADE_UP_SEEDS.len() };
            self.batch = MADE_UP_SEEDS[..count].iter().map(|seed| &seed[..seed.len().min(max_len)]).collect();
            self.run_batch(Origin::MadeUp)?;
        }
        Ok(())
    }

    fn note_rejections(&mut self) -> Result<()> {
        let is_rejected = |ending| matches!(ending, Ending::Rejected | Ending::Exited(1..));
        let exchange = self.assignment.exchange;
        let mut verdicts = exchange.verdicts.lock().unwrap();
        verdicts.0 += self.results.outcomes.len();
        verdicts.1 += self.results.outcomes.iter().filter(|outcome| is_rejected(outcome.ending)).count();
        let total = exchange.seeds.iter().rev().take_while(|seed| !seed.is_saved).take(verdicts.0 + 1).count();
        // A client is right to fail when its server hangs up.
        if *verdicts != (total, total) || self.batch.is_empty() || self.target.launch.spec.feed.endpoint.is_some() {
            return Ok(());
        }
        let options = Options::within(self.limits().timeout()).detail(Detail::Evidence);
        let results = self.target.fast.run_inputs(self.batch.inputs().last(), &options)?;
        let how = match results.outcomes[0].ending {
            Ending::Exited(status) => format!("exit status {status}"),
            _ => "the harness returned -1".into(),
        };
        let output = String::from_utf8_lossy(&results.output);
        let quoted: String = output.lines().take(QUOTED_LINES).map(|line| format!("\n  | {line:.200}")).collect();
        self.assignment
            .recorder
            .note(format!("the target rejects every seed ({how}). Check the seeds and its arguments.{quoted}"));
        Ok(())
    }

    fn note_misplaced_options(&self) {
        let (launch, recorder) = (&self.target.launch, self.assignment.recorder);
        if self.target.mode() != Mode::Harness {
            return;
        }
        if launch.mode.is_some_and(|mode| mode != Mode::Exec) {
            recorder.note("--mode is for whole programs, and this is a harness");
        }
        if !launch.spec.arguments.is_empty() {
            recorder
                .note("a harness's arguments go only to LLVMFuzzerInitialize. Seeds (-i) and options go before `--`");
        }
    }

    /// A file system may not record reads, so the edges have to agree that the input made no difference.
    fn note_unread_input(&mut self) -> Result<()> {
        if self.target.mode() == Mode::Harness
            || self.pool.entries.len() > 1
            || !self.target.fast.has(Capability::ReadCheck)
            || !self.target.launch.spec.feed.is_plain()
        {
            return Ok(());
        }
        let options = Options::within(self.limits().timeout()).probe(Probe::InputRead).until(Until::Interrupted);
        let outcomes = self.target.fast.run_inputs(MADE_UP_SEEDS, &options)?.outcomes;
        if !outcomes.is_empty()
            && outcomes.iter().all(|outcome| !outcome.read_input() && outcome.pattern == outcomes[0].pattern)
        {
            self.assignment.recorder.note(match self.target.launch.reads_standard_input() {
                true => "the target never reads its input, which is on standard input. If it takes a file, put @@ in its arguments",
                false => "the target never reads its input, which is the file @@. Check its arguments, or leave @@ out if it reads standard input",
            });
        }
        Ok(())
    }
}
