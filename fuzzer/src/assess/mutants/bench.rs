//! Runs inputs on the build with all mutants, and tells whether one of them makes a difference.

use super::schema::FIRST_FLAG;
use crate::exec::{Advice, Detail, Ending, Executor, Launch, MAX_BATCH_BYTES, Options, Target, Until};
use crate::model::Mode;
use crate::sys::Stop;
use anyhow::Result;
use serde::Serialize;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::xxh3_64;

/// A mutant hangs if it takes this many times as long as the original did, and at least so long.
const SLOWDOWN: u32 = 20;
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_BATCH: usize = 256;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Crash,
    Hang,
    Status,
    Output,
}

/// An input, and what the original does with it.
pub struct Known {
    pub input: Vec<u8>,
    ending: Ending,
    /// A hash of all that it prints, writes and sends, unless that varies. 0 if there is nothing.
    output: Option<u64>,
    time: Duration,
}

pub struct Bench {
    executor: Box<dyn Executor>,
    limit: Duration,
    active: usize,
}

impl Bench {
    /// With `is_for_setup`, each process runs its constructors and its harness's set-up, for the mutants in those.
    pub fn start(launch: &Launch, is_for_setup: bool, stop: &Stop) -> Result<Self> {
        // Only over real sockets are the replies kept.
        let mode = is_for_setup.then_some(Mode::Exec).or(launch.spec.feed.endpoint.as_ref().map(|_| Mode::Fork));
        let executor = Target::start_twin(Arc::new(Launch { mode, ..launch.clone() }), stop)?;
        Ok(Self { executor, limit: launch.spec.limits.timeout() * SLOWDOWN, active: 0 })
    }

    fn switches(&mut self) -> Result<File> {
        self.executor.scratch_file("squall-switches")
    }

    /// The mutants that have been reached since this was last asked.
    pub fn take_reached(&mut self) -> Result<Vec<usize>> {
        let file = self.switches()?;
        let mut flags = vec![0; (file.metadata()?.len() as usize).saturating_sub(FIRST_FLAG)];
        file.read_exact_at(&mut flags, FIRST_FLAG as u64)?;
        let reached = Vec::from_iter(memchr::memchr_iter(1, &flags));
        flags.fill(0);
        file.write_all_at(&flags, FIRST_FLAG as u64)?;
        Ok(reached)
    }

    /// Starts a new process with this mutant, or with 0 for none.
    fn switch_to(&mut self, mutant: usize) -> Result<()> {
        self.executor.advise(Advice::EndProcess);
        self.active = mutant;
        Ok(self.switches()?.write_all_at(&(mutant as u32).to_le_bytes(), 0)?)
    }

    /// The ending of each input that ran, with an `Err` for one that a sanitizer stopped, and a hash of all their output.
    fn run(&mut self, inputs: &[&[u8]], timeout: Duration) -> Result<(Vec<Result<Ending, Cause>>, u64)> {
        let options = Options::within(timeout).detail(Detail::Output).until(Until::Incident);
        let results = match self.executor.run_inputs(inputs.iter().copied(), &options) {
            // The mutant has broken the set-up.
            Err(error) if self.active != 0 && !error.is::<crate::sys::Stopped>() => {
                return Ok((vec![Err(Cause::Crash)], 0));
            }
            results => results?,
        };
        let ending = |(slot, outcome): (usize, &crate::exec::Outcome)| match outcome.ending {
            Ending::TimedOut => Err(Cause::Hang),
            Ending::Crashed(_) | Ending::Killed(_) | Ending::OverMemory => Err(Cause::Crash),
            _ if !results.report(slot).is_empty() => Err(Cause::Crash),
            ending => Ok(ending),
        };
        let parts = [&results.answer, &results.output, results.conversation.as_bytes()];
        let output = if results.files == 0 && parts.iter().all(|part| part.is_empty()) {
            0
        } else {
            xxh3_64(&parts.join(&0)) ^ results.files
        };
        Ok((results.outcomes.iter().enumerate().map(ending).collect(), output))
    }

    /// With the mutants that it reaches. None if the original fails on it, or does not always end in the same way.
    pub fn learn(&mut self, input: Vec<u8>) -> Result<Option<(Known, Vec<usize>)>> {
        self.switch_to(0)?;
        self.take_reached()?;
        let first = self.run(&[&input], self.limit)?;
        let (reached, start) = (self.take_reached()?, Instant::now());
        let (second, time) = (self.run(&[&input], self.limit)?, start.elapsed());
        Ok(match first.0[..] {
            [Ok(ending)] if first.0 == second.0 => {
                Some((Known { input, ending, output: (first.1 == second.1).then_some(first.1), time }, reached))
            }
            _ => None,
        })
    }

    fn differs(&mut self, cases: &[&Known], patience: u32) -> Result<Option<(usize, Cause)>> {
        let timeout =
            (cases.iter().map(|case| case.time).max().unwrap_or_default() * SLOWDOWN).max(SHORTEST_TIMEOUT) * patience;
        let (endings, output) = self.run(&Vec::from_iter(cases.iter().map(|case| &*case.input)), timeout)?;
        let by_ending = endings.iter().zip(cases).position(|(ending, case)| *ending != Ok(case.ending));
        Ok(match by_ending {
            Some(index) => Some((index, endings[index].err().unwrap_or(Cause::Status))),
            None => cases[0].output.is_some_and(|known| known != output).then_some((cases.len() - 1, Cause::Output)),
        })
    }

    /// What kills it first, if anything does. Inputs that print nothing go in batches.
    pub fn test(&mut self, mutant: usize, cases: &[&Known]) -> Result<Option<Cause>> {
        self.switch_to(mutant)?;
        let (mut done, mut room) = (0, 1);
        while done < cases.len() {
            let mut bytes = 0;
            let fits = |case: &&&Known| {
                bytes += case.input.len();
                case.output == Some(0) && bytes < MAX_BATCH_BYTES
            };
            let batch = &cases[done..][..cases[done..].iter().take(room).take_while(fits).count().max(1)];
            let Some((index, cause)) = self.differs(batch, 1)? else {
                (done, room) = (done + batch.len(), MAX_BATCH.min(room * 4));
                continue;
            };
            if self.is_to_blame(mutant, cause, &cases[..=done + index], done)? {
                return Ok(Some(cause));
            }
            done += index + 1;
            self.switch_to(mutant)?;
        }
        Ok(None)
    }

    /// For a difference on the last of these cases, in a batch that started at `first`. A slow run may have been held up, and
    /// output may vary by itself, or with what the process ran before.
    fn is_to_blame(&mut self, mutant: usize, cause: Cause, cases: &[&Known], first: usize) -> Result<bool> {
        let mut differs = |mutant, cases: &[&Known]| -> Result<bool> {
            self.switch_to(mutant)?;
            cases.chunks(1).try_fold(false, |before, case| Ok(before | self.differs(case, 2)?.is_some()))
        };
        match cause {
            Cause::Crash => Ok(true),
            Cause::Hang => differs(mutant, &cases[cases.len() - 1..]),
            Cause::Status | Cause::Output => {
                Ok(!differs(0, &cases[first..])? && (differs(mutant, &cases[first..])? || !differs(0, cases)?))
            }
        }
    }

    /// Returns an input among these on which the mutant differs from the original, with how.
    pub fn hunt(&mut self, mutant: usize, inputs: Vec<Vec<u8>>, like: &Known) -> Result<Option<(Known, Cause)>> {
        let timeout = (like.time * SLOWDOWN).max(SHORTEST_TIMEOUT);
        let mut answers = |mutant| -> Result<Vec<_>> {
            self.switch_to(mutant)?;
            inputs.iter().map(|input| self.run(&[input], timeout)).collect()
        };
        let (own, mutated) = (answers(0)?, answers(mutant)?);
        for (input, _) in inputs
            .into_iter()
            .zip(own.iter().zip(&mutated))
            .filter(|(_, (own, mutated))| own != mutated && own.0[0].is_ok())
        {
            if let Some((known, _)) = self.learn(input)?
                && let Some(cause) = self.test(mutant, &[&known])?
            {
                return Ok(Some((known, cause)));
            }
        }
        Ok(None)
    }
}
