//! A target and its reference, each asked for its answer to one input.

use super::{Advice, Batch, Detail, Ending, Executor, Launch, Options, Results, Target};
use crate::model::Mode;
use crate::sys::Stop;
use anyhow::{Context, Result};
use std::sync::Arc;
use std::time::Duration;

pub struct Pair {
    /// The target and then the reference, each with its timeout.
    sides: [(Box<dyn Executor>, Duration); 2],
    /// How many inputs the pair has been asked about.
    pub runs: u64,
}

/// What one of the two programs did with an input.
#[derive(Clone)]
pub struct Response {
    /// The exit status. For a harness it is 1 if the harness rejected the input, and otherwise 0.
    pub status: u8,
    pub output: Vec<u8>,
    /// What the program wrote to standard error.
    pub complaint: Vec<u8>,
    /// The edges that the run took, in order. A program without counters has none.
    pub edges: Vec<usize>,
}

impl Pair {
    pub(super) fn start(own: &Launch, reference: &Arc<Launch>, stop: &Stop) -> Result<Self> {
        let start = |launch: Arc<Launch>| -> Result<_> {
            Ok((Target::start_fast(launch.clone(), stop)?, launch.spec.limits.timeout()))
        };
        let own = start(Arc::new(Launch { answers: true, ..own.clone() }))?;
        Ok(Self { sides: [own, start(reference.clone()).context("cannot start the reference")?], runs: 0 })
    }

    /// Whether neither program needs a process for each input.
    pub fn is_quick(&self) -> bool {
        self.sides.iter().all(|(executor, _)| matches!(executor.mode(), Mode::Harness | Mode::Rewind))
    }

    /// Runs the input on both programs. Returns None if either does not run to its end. `fresh` gives each a new process.
    pub fn ask(&mut self, input: &[u8], fresh: bool) -> Result<Option<[Response; 2]>> {
        self.runs += 1;
        let mut answers = Vec::new();
        for (executor, timeout) in &mut self.sides {
            let (mut batch, mut results) = (Batch::from_iter([input]), Results::default());
            batch.want_hits(0);
            executor.advise(Advice::RestartEachRun(fresh));
            executor.run(
                &mut batch,
                &Options::within(*timeout).detail(Detail::Output).fresh_if(fresh),
                &mut results,
            )?;
            let status = match results.outcomes[0].ending {
                Ending::Returned => 0,
                Ending::Rejected => 1,
                Ending::Exited(status) => status,
                _ => return Ok(None),
            };
            let mut edges = Vec::from_iter(results.hits(0).iter().map(|hit| hit.edge()));
            edges.sort_unstable();
            answers.push(Response { status, edges, output: results.answer, complaint: results.output });
        }
        Ok(answers.try_into().ok())
    }
}
