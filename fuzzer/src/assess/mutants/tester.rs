//! Runs inputs on the build that holds all the mutants, and tells whether the active mutant changes the result.

use super::schema::FIRST_FLAG;
use super::verdict::Cause;
use crate::exec::{Advice, Detail, Ending, Executor, Launch, MAX_BATCH_BYTES, Options, Target, Until};
use crate::model::Mode;
use crate::sys::Stop;
use anyhow::Result;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::xxh3_64;

/// A mutant hangs if it takes `SLOWDOWN` times as long as the original did, and at least `SHORTEST_TIMEOUT`.
const SLOWDOWN: u32 = 20;
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_BATCH: usize = 256;

/// An input, and what the original program does with it.
pub struct Baseline {
    pub input: Vec<u8>,
    ending: Ending,
    /// A hash of everything that the run prints, writes and sends. It is 0 if there is no output, and `None` if the
    /// output varies from run to run.
    output: Option<u64>,
    time: Duration,
}

pub struct Tester {
    executor: Box<dyn Executor>,
    limit: Duration,
    active: usize,
}

impl Tester {
    /// With `is_for_setup`, every process starts from the beginning, so that mutants in constructors and in a harness's
    /// set-up take effect.
    pub fn start(launch: &Launch, is_for_setup: bool, stop: &Stop) -> Result<Self> {
        // A server's replies are captured only over real sockets, which it has when it is forked.
        let mode = is_for_setup.then_some(Mode::Exec).or(launch.spec.feed.endpoint.as_ref().map(|_| Mode::Fork));
        let executor = Target::start_twin(Arc::new(Launch { mode, ..launch.clone() }), stop)?;
        Ok(Self { executor, limit: launch.spec.limits.timeout() * SLOWDOWN, active: 0 })
    }

    fn switches(&mut self) -> Result<File> {
        self.executor.scratch_file("squall-switches")
    }

    /// Returns the mutants that have been reached since the last call.
    pub fn take_reached(&mut self) -> Result<Vec<usize>> {
        let file = self.switches()?;
        let mut flags = vec![0; (file.metadata()?.len() as usize).saturating_sub(FIRST_FLAG)];
        file.read_exact_at(&mut flags, FIRST_FLAG as u64)?;
        let reached = Vec::from_iter(memchr::memchr_iter(1, &flags));
        flags.fill(0);
        file.write_all_at(&flags, FIRST_FLAG as u64)?;
        Ok(reached)
    }

    /// Activates a mutant, or none if `mutant` is 0. The next run is in a new process.
    fn switch_to(&mut self, mutant: usize) -> Result<()> {
        self.executor.advise(Advice::EndProcess);
        self.active = mutant;
        Ok(self.switches()?.write_all_at(&(mutant as u32).to_le_bytes(), 0)?)
    }

    /// Runs the inputs until one fails. Returns how each run ended, with an `Err` for a crash, a hang or a sanitizer's
    /// report, and a hash of the output of all the runs.
    fn run(&mut self, inputs: &[&[u8]], timeout: Duration) -> Result<(Vec<Result<Ending, Cause>>, u64)> {
        let options = Options::within(timeout).detail(Detail::Output).until(Until::Incident);
        let results = match self.executor.run_inputs(inputs.iter().copied(), &options) {
            // The target cannot start, so the mutant has broken its set-up.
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

    /// Runs an input twice with no mutant, and also returns the mutants that it reaches. Returns `None` if the original
    /// fails on the input, or ends differently in the two runs.
    pub fn record_baseline(&mut self, input: Vec<u8>) -> Result<Option<(Baseline, Vec<usize>)>> {
        self.switch_to(0)?;
        self.take_reached()?;
        let first = self.run(&[&input], self.limit)?;
        let (reached, start) = (self.take_reached()?, Instant::now());
        let (second, time) = (self.run(&[&input], self.limit)?, start.elapsed());
        Ok(match first.0[..] {
            [Ok(ending)] if first.0 == second.0 => {
                Some((Baseline { input, ending, output: (first.1 == second.1).then_some(first.1), time }, reached))
            }
            _ => None,
        })
    }

    /// Returns the index of the first case that differs from its baseline, and how it differs. The timeout is multiplied
    /// by `patience`.
    fn differs(&mut self, cases: &[&Baseline], patience: u32) -> Result<Option<(usize, Cause)>> {
        let timeout =
            (cases.iter().map(|case| case.time).max().unwrap_or_default() * SLOWDOWN).max(SHORTEST_TIMEOUT) * patience;
        let (endings, output) = self.run(&Vec::from_iter(cases.iter().map(|case| &*case.input)), timeout)?;
        let by_ending = endings.iter().zip(cases).position(|(ending, case)| *ending != Ok(case.ending));
        Ok(match by_ending {
            Some(index) => Some((index, endings[index].err().unwrap_or(Cause::Status))),
            None => {
                cases[0].output.is_some_and(|baseline| baseline != output).then_some((cases.len() - 1, Cause::Output))
            }
        })
    }

    /// Returns how the first case that kills the mutant does so, if any case does. Output is hashed for a whole batch,
    /// so only cases without output share a batch.
    pub fn test(&mut self, mutant: usize, cases: &[&Baseline]) -> Result<Option<Cause>> {
        self.switch_to(mutant)?;
        let (mut done, mut room) = (0, 1);
        while done < cases.len() {
            let mut bytes = 0;
            let fits = |case: &&&Baseline| {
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

    /// Checks that the mutant caused the difference on the last of `cases`, which ran in a batch that started at `first`.
    /// A slow run may only have been held up, and output may vary by itself or depend on the process's earlier runs.
    fn is_to_blame(&mut self, mutant: usize, cause: Cause, cases: &[&Baseline], first: usize) -> Result<bool> {
        let mut differs = |mutant, cases: &[&Baseline]| -> Result<bool> {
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

    /// Returns the first of the inputs that kills the mutant, and how it does so. `like` is a similar input, whose time
    /// sets the timeout.
    pub fn find_killing_input(
        &mut self,
        mutant: usize,
        inputs: Vec<Vec<u8>>,
        like: &Baseline,
    ) -> Result<Option<(Baseline, Cause)>> {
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
            if let Some((baseline, _)) = self.record_baseline(input)?
                && let Some(cause) = self.test(mutant, &[&baseline])?
            {
                return Ok(Some((baseline, cause)));
            }
        }
        Ok(None)
    }
}
