//! Checks that a reused process treats each corpus entry as a new process does.

use crate::abi::Hit;
use crate::exec::{Batch, Detail, Ending, Executor, Launch, Options, Results, Sandbox, Target};
use crate::model::Mode;
use crate::store::TargetFolder;
use crate::sys::Stop;
use crate::triage::TWIN_SLOWDOWN;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// The number of entries that run in one reused process. It limits the results held in memory, and still lets state
/// build up from run to run.
const ENTRIES_PER_PROCESS: usize = 512;
/// This many more new processes have to agree before a difference is blamed on the reused process.
const CONFIRMING_RUNS: usize = 8;

#[derive(Default, Serialize)]
pub struct Audit {
    pub entries: usize,
    /// The entries that ran in a reused process. The other entries cannot be rewound, and get a new process in any
    /// case.
    pub reused: usize,
    /// The entries whose behaviour also differs between two new processes.
    pub varying: usize,
    pub differences: Vec<Difference>,
}

#[derive(Serialize)]
pub struct Difference {
    pub input: String,
    pub what: &'static str,
}

#[derive(PartialEq)]
struct Behaviour {
    ending: Ending,
    hits: Vec<Hit>,
    output: Vec<u8>,
    files: u64,
}

impl Behaviour {
    /// Runs an input. Also returns whether the run fell back to a process of its own, in which case there is nothing to
    /// compare.
    fn of(executor: &mut dyn Executor, input: &[u8], timeout: Duration, fresh: bool) -> Result<(Self, bool)> {
        let (mut batch, mut results) = (Batch::from_iter([input]), Results::default());
        batch.want_hits(0);
        executor.run(&mut batch, &Options::within(timeout).fresh_if(fresh).detail(Detail::Output), &mut results)?;
        let (outcome, hits) = (results.outcomes[0], results.hits(0).into());
        Ok((
            Self { ending: outcome.ending, hits, output: results.output, files: results.files },
            outcome.was_forked && outcome.uneventful,
        ))
    }

    fn difference(&self, other: &Self) -> &'static str {
        match () {
            _ if self.ending != other.ending => "exit status",
            _ if self.output != other.output => "output",
            _ if self.files != other.files => "files",
            _ => "edges",
        }
    }
}

/// Audits a target's corpus, and calls `on_entry` once for each entry.
pub fn audit(folder: &TargetFolder, sandbox: Sandbox, stop: &Stop, on_entry: &dyn Fn()) -> Result<Audit> {
    let launch = Launch { mode: Some(Mode::Rewind), ..Launch::new(folder.spec()?, &folder.builds(), sandbox) };
    ensure!(
        launch.spec.feed.endpoint.is_none(),
        "{} holds conversations, which cannot be audited: a new process has real sockets",
        folder.name()
    );
    let timeout = launch.spec.limits.timeout() * TWIN_SLOWDOWN;
    let fast = &mut *Target::start_fast(Arc::new(launch), stop)?;
    let mut audit = Audit::default();
    let read = |path: &PathBuf| {
        crate::sys::read_file(path, crate::abi::MAX_INPUT as u64)
            .with_context(|| format!("cannot read {}", path.display()))
    };
    let files = folder.corpus_files()?;
    ensure!(!files.is_empty(), "the corpus of {} is empty, so there is nothing to compare", folder.name());
    for paths in files.chunks(ENTRIES_PER_PROCESS) {
        // One extra run comes first, so that every audited run follows another in the same process.
        Behaviour::of(fast, &read(&paths[0])?, timeout, false)?;
        let reused = paths.iter().map(|path| Behaviour::of(fast, &read(path)?, timeout, false));
        for (path, (reused, was_forked)) in paths.iter().zip(reused.collect::<Result<Vec<_>>>()?) {
            on_entry();
            audit.entries += 1;
            if was_forked {
                continue;
            }
            audit.reused += 1;
            let input = read(path)?;
            let mut fresh = || Behaviour::of(fast, &input, timeout, true).map(|(behaviour, _)| behaviour);
            let first = fresh()?;
            if first == reused {
                continue;
            }
            match (0..CONFIRMING_RUNS).map(|_| Ok(fresh()? == first)).collect::<Result<Vec<_>>>()?.contains(&false) {
                true => audit.varying += 1,
                false => audit
                    .differences
                    .push(Difference { input: path.display().to_string(), what: first.difference(&reused) }),
            }
        }
    }
    Ok(audit)
}
